from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.models import Hold, PolicyRule
from tests.support.engine import names
from tests.support.flows import FETCH, charge, customers, flow, usd


@pytest.fixture
def held(engine, provider):
    provider.rows = customers(10)
    return engine.run(flow(FETCH, charge(bound=1)))


@pytest.mark.parametrize(
    ("terms", "sent"),
    [
        ({"limit": {"count": 3}}, names(3)),
        ({"limit": {"spend": {"USD": 24_999}}}, names(4)),
        ({"exclude": [0, 9]}, names(9)[1:]),
        ({"exclude": [1], "limit": {"count": 2}}, ["cus_0", "cus_2"]),
        ({"limit": {"spend": {"EUR": 10**6}}}, []),
    ],
)
def test_a_part_is_sent_and_the_rest_skipped(engine, held, terms, sent):
    run = engine.approve(held, "overrun", **terms)
    assert (engine.charged(), run.state, run.tally["skipped"]) == (sent, "partial", 10 - len(sent))


def test_a_canary_then_the_rest_sends_each_once(engine, provider, held):
    run = engine.approve(held, limit={"count": 3}, exclude=[1], rest="ask")
    assert engine.charged() == ["cus_0", "cus_2", "cus_3"]
    assert engine.hold(run, "checkpoint").document["requested"] == usd(6, 30_000)
    run = engine.approve(run, limit={"count": 2}, rest="ask")
    assert engine.charged() == ["cus_0", *names(6)[2:]]
    run = engine.approve(run, "checkpoint")
    assert (engine.charged(), provider.calls, run.state, run.pins.count()) == (
        ["cus_0", *names(10)[2:]],
        9,
        "partial",
        4,
    )


def test_rejecting_after_a_canary_ends_partial(engine, held):
    run = engine.approve(held, limit={"count": 1}, rest="ask")
    api.refuse(engine.hold(run), by="approver", comment="Wrong list.")
    run = engine.work(run)
    assert (run.state, run.error, engine.charged()) == ("partial", "Rejected by approver: Wrong list.", names(1))


def test_a_known_list_can_be_granted_in_part_on_its_plan(engine):
    run = engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(5))
    run = engine.approve(run, parts={"charge": {"limit": {"count": 2}, "rest": "ask"}})
    assert (engine.charged(), engine.hold(run).kind) == (names(2), "checkpoint")


def test_a_node_may_ask_for_a_checkpoint_of_its_own(engine, provider):
    run = engine.run(flow(charge("{{ctx.rows}}", approval="require_human")), rows=customers(2))
    assert (engine.hold(run).kind, provider.calls) == ("checkpoint", 0)
    assert engine.approve(run).state == "succeeded"


def test_the_same_set_has_the_same_digest_however_it_is_worded(engine, held):
    def digest(**terms):
        return api.preview(engine.hold(held), api.Terms.from_json(terms)).digest

    assert digest(limit={"count": 8}) == digest(exclude=[8, 9]) == digest(limit={"spend": {"USD": 40_001}})
    assert digest() == digest(limit={"count": 99}) != digest(exclude=[0, 1])


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"exclude": [10]}, "not among those"),
        ({"limit": {"count": 0}, "rest": "ask"}, "no item"),
        ({"limit": {"cuont": 1}}, "cuont"),
        ({"limit": {"count": True}}, "whole number"),
        ({"limit": {"spend": {"DOLLARS": 1}}}, "DOLLARS"),
        ({"exclude": 0}, "list of item indexes"),
        ({"rest": "later"}, "skip"),
        ({"ceilings": {"charge": {"count": 1}}}, "only to a plan"),
    ],
)
def test_terms_that_make_no_sense_are_refused_by_name(engine, held, terms, said):
    with pytest.raises(Invalid, match=said):
        engine.grant(held, **terms)
    assert engine.hold(held).kind == "overrun"


def test_an_amendment_goes_through_policy_at_the_runs_total(engine, held):
    PolicyRule.objects.create(name="Large", when="count > 5", quorum=2)
    with pytest.raises(Conflict, match="2 people"):
        engine.grant(held, by=["approver", "approver"])
    run = engine.approve(held, limit={"count": 5}, rest="ask")
    with pytest.raises(Conflict, match="2 people"):
        engine.grant(run, limit={"count": 1})
    assert engine.approve(run, by=["approver", "second"]).state == "succeeded"


def test_policy_can_block_an_amendment_and_leave_a_part_open(engine, held):
    PolicyRule.objects.create(name="Never", when="count > 5", decision="block")
    with pytest.raises(Invalid, match="Never"):
        engine.grant(held)
    assert engine.approve(held, limit={"count": 5}).spent == {"USD": 25_000}


def test_a_closed_hold_cannot_be_granted(engine, provider, held):
    hold = engine.hold(held)
    granted = api.preview(hold, api.Terms())
    api.refuse(Hold.objects.get(pk=hold.pk), by="second")
    with pytest.raises(Conflict, match="rejected by second"):
        api.grant(hold, granted, approvers=[api.Approver("approver", timezone.now(), "api")])
    assert (engine.work(held).pins.count(), provider.calls) == (1, 0)


def test_an_altered_request_cannot_be_approved(engine, held):
    hold = engine.hold(held)
    hold.document["requested"] = usd(99, 10**7)
    hold.save()
    with pytest.raises(Conflict, match="seal is broken"):
        engine.grant(held)


def test_an_expired_pin_stops_new_writes_and_still_follows_what_was_sent(engine, provider):
    engine.connect("stripe", "stripe", concurrency=1, rate=1000)
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(6)))
    with time_machine.travel(timezone.now(), tick=True) as clock:

        def expire(number, params):
            if number == 2:
                clock.shift(timedelta(days=4))
                return "pending"
            return None

        provider.fault = expire
        run = engine.work(run)
        assert "expired" in engine.hold(run, "drift").document["reason"]
        assert (provider.calls, run.tally["settling"]) == (2, 1)
        provider.settle(provider.payments[1]["id"], "succeeded")
        run = engine.work_ahead(run, 86_400)
        assert (run.state, run.spent, provider.calls) == ("held", {"USD": 10_000}, 2)
        assert engine.approve(run).state == "succeeded"
    assert engine.charged() == names(6)
