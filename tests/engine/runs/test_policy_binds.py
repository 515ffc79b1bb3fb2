"""Rules and ceilings bind on what a run really sends, also where its plan could not know that."""

from datetime import timedelta

import pytest
from django.utils import timezone

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.models import Installation, PolicyRule
from engine.sealing.verifier import read_public_keys, verify
from engine.store import keys
from tests.support.autonomy import Model, agent, says
from tests.support.flows import FETCH, charge, customers, flow, hook

TWO = ("first", "second")
FETCHED = {"over": "{{nodes.fetch.rows}}", "for_each_max_size": 5}


def two_people(when):
    PolicyRule.objects.create(name="large", when=when, quorum=2)


def quorum(engine, run):
    return engine.hold(run).document["verdict"]["quorum"]


def verified(run):
    return verify([line.encode() for line in api.receipt_lines(run)], read_public_keys(api.public_keys_pem().encode()))


def test_a_rule_converts_at_the_rates_that_the_pin_records(engine):
    Installation.objects.update_or_create(id=1, defaults={"rates": {"EUR": "1.10"}})
    two_people("total > 10000")
    euros = flow(charge("{{ctx.rows}}"), currency="EUR")
    assert quorum(engine, engine.submit(euros, rows=customers(2))) == 2
    run = engine.run(euros, rows=customers(1))
    assert run.pins.get().document["rates"] == {"base_currency": "USD", "rates": {"EUR": "1.10"}}
    assert verified(run).spent == {"EUR": 5000}


def test_the_largest_amount_of_a_fetched_list_is_judged_when_it_is_known(engine):
    two_people("largest > 5000")
    fetched = flow(FETCH, charge(args={"amount_cents": "{{ctx.item.cents}}"}))
    for cents, needed in ((5000, 1), (5001, 2)):
        engine.provider.rows = customers(3, cents=cents)
        assert quorum(engine, engine.run(fetched)) == needed


def test_a_rule_approves_by_name_only_a_version_that_a_person_has_approved(engine):
    PolicyRule.objects.create(name="fees", when='workflow == "fees"', decision="auto_approve")

    def submit(cents, name="fees"):
        document = flow(charge("{{ctx.rows}}", args={"amount_cents": cents}))
        return api.submit(document, {"rows": customers(1)}, submitter="author", name=name)

    engine.approve(submit(100, name="other"))
    api.refuse(engine.hold(submit(100)), by="approver")
    engine.approve(submit(100), "plan")
    assert submit(100).pins.get().document["rule"] == "fees"
    assert "approved it once" in engine.hold(submit(900_000), "plan").document["reason"]


def test_no_ceiling_can_be_typed_for_money_with_no_price(engine):
    run = engine.submit(flow(FETCH, hook(**FETCHED, body={"amount": "{{ctx.item.due}}"})))
    with pytest.raises(Invalid, match="once its list is known"):
        engine.grant(run, ceilings={"hook": {"count": 5, "spend": {"USD": 100}}})


def test_unpriced_money_that_only_the_list_shows_holds_for_the_rules_people(engine):
    two_people("spend.USD > 100000")
    engine.provider.rows = [{"note": "none"}, {"payout": {"amount": "88000.00"}}]
    run = engine.run(flow(FETCH, hook(**FETCHED, body="{{ctx.item}}")))
    assert "no price (amount)" in engine.hold(run).document["reason"] and not engine.provider.hooks
    with pytest.raises(Conflict, match="2 people"):
        engine.grant(run)
    run = engine.approve(run, by=TWO)
    assert (verified(run).state, len(engine.provider.hooks)) == ("succeeded", 2)


def test_a_connection_that_moves_no_money_stays_within_its_bound(engine):
    engine.connect("crm", "http", options={"moves_money": False})
    engine.provider.rows = [{"price": 5}]
    assert engine.run(flow(FETCH, hook(**FETCHED, body="{{ctx.item}}"))).state == "succeeded"


def test_each_of_an_agents_unpriced_calls_needs_the_rules_people(engine):
    two_people("total > 100000")
    engine.connect("llm", "openai", "/v1")
    engine.connect("http", "http")
    bodies = ({"note": "hello"}, {"amount": 5}, {"amount": 6})
    calls = [says(None, ("http_POST", {"path": "/hook", "body": body})) for body in bodies]
    Model(engine.provider).replies = [*calls, says("Done.")]
    run = engine.run(flow(agent(tools=["http.POST"])))
    for sent in (1, 2):
        assert (len(engine.provider.hooks), quorum(engine, run)) == (sent, 2)
        run = engine.approve(run, by=TWO)
    assert (verified(run).state, len(engine.provider.hooks)) == ("succeeded", 3)


def test_a_ceiling_that_names_its_currency_allows_no_other(engine):
    node = charge(bound=5, args={"amount_cents": 5000, "currency": "{{ctx.item.currency}}"})
    engine.provider.rows = [*customers(1, currency="USD"), {"customer": "cus_euro", "currency": "EUR"}]
    run = engine.run(flow(FETCH, node, capabilities={"max_spend_cents": {"USD": 5000}}))
    with pytest.raises(Invalid, match=r"leaves €0\.00"):
        engine.grant(run)
    assert verified(engine.approve(run, exclude=[1])).spent == {"USD": 5000}


def test_a_pin_from_before_rates_still_covers_its_bound(engine, monkeypatch):
    engine.provider.rows = [{"amount": 5}]
    sign = keys.sign
    monkeypatch.setattr(keys, "sign", lambda pin: sign({name: pin[name] for name in pin if name != "rates"}))
    assert verified(engine.run(flow(FETCH, hook(**FETCHED, body="{{ctx.item}}")))).state == "succeeded"


def standing(engine, node):
    size, until = Size(10, {"USD": 50_000}), timezone.now() + timedelta(days=1)
    terms = {"ceilings": {node["id"]: size}, "budget": size + size, "period": "day", "expires_at": until}
    return api.request_standing(flow(FETCH, node), name="nightly", requester="author", submitters=["author"], **terms)


@pytest.mark.parametrize(("when", "needed"), [("largest > 5000", 1), ("largest >= 5000", 2), ("total > 99999", 2)])
def test_a_standing_approval_is_judged_by_its_amounts_and_its_periods_total(engine, when, needed):
    two_people(when)
    assert api.standing_verdict(standing(engine, charge())).quorum == needed


def test_no_standing_approval_can_be_requested_for_money_with_no_price(engine):
    with pytest.raises(Invalid, match="has no price"):
        standing(engine, hook(**FETCHED, body={"amount": 5}))
