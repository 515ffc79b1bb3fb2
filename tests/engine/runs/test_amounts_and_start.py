"""An approver can lower an amount and set a start time. The pin binds both, for the run's whole life."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.actions.custom.action import CustomHttpAction
from engine.actions.lowering import with_amount
from engine.actions.protocol import BadArgument
from engine.actions.stripe.payments import Charge
from engine.commands import grant
from engine.core.errors import Invalid
from engine.core.sizes import Money
from engine.ledger.effects import Meter
from engine.planning.gate import SpendLimit
from engine.sealing.replay import Unsound
from engine.store.frozen import load
from engine.store.pins import VerifiedPin, verified_pin
from tests.support.flows import FETCH, charge, customers, dunning, flow, hook, stage, usd

KNOWN = flow(charge("{{ctx.rows}}"))
LESS = {"charge": {"1": 1250}}


def paid(provider):
    return sorted((made["customer"], made["amount"]) for made in provider.charges)


def declining(*unlucky):
    return lambda number, params: "decline" if params.get("customer") in unlucky else None


def in_days(days):
    return timezone.now().replace(microsecond=0) + timedelta(days=days)


def test_the_lower_amount_is_pinned_sent_and_undone(engine, provider):
    run = engine.approve(engine.submit(KNOWN, rows=customers(3)), amend=LESS)
    assert (run.state, paid(provider)) == ("succeeded", [("cus_0", 5000), ("cus_1", 1250), ("cus_2", 5000)])
    allowance = run.pins.get().document["allowances"]["charge"]
    assert (allowance["spend"], allowance["amounts"]) == ({"USD": 11_250}, {"1": 1250})
    assert engine.verify(run).spent == {"USD": 11_250}
    assert engine.hold(engine.undo(run)).document["requested"] == usd(3, 11_250)


@pytest.mark.parametrize("declined", ["cus_1", "cus_2"], ids=["the lowered item", "its neighbour"])
def test_retries_send_the_lower_amount_once(engine, provider, declined):
    provider.rows, provider.fault = customers(3), declining(declined)
    run = engine.approve(engine.run(flow(FETCH, charge(bound=1))), "overrun", amend=LESS)
    run = engine.retry(run)
    provider.rows, provider.fault = customers(3)[::-1], declining()
    run = engine.retry(run)
    assert (run.state, paid(provider)) == ("succeeded", [("cus_0", 5000), ("cus_1", 1250), ("cus_2", 5000)])
    assert run.effects.get(writes=True, index=1, superseded=False).original["amount"] == 5000
    assert engine.verify(run).spent == {"USD": 11_250}


def test_of_two_equal_rows_only_the_lowered_one_stays_lower(engine, provider):
    provider.fault = declining("cus_0")
    run = engine.approve(engine.submit(KNOWN, rows=customers(1) * 2), amend=LESS)
    provider.fault = declining()
    engine.retry(run)
    assert paid(provider) == [("cus_0", 1250), ("cus_0", 5000)]


def test_a_limit_counts_lower_amounts_and_a_later_approval_keeps_them(engine, provider):
    run = engine.submit(KNOWN, rows=customers(4))
    canary = {"charge": {"limit": {"spend": {"USD": 6250}}, "rest": "ask"}}
    run = engine.approve(run, parts=canary, amend={"charge": {"1": 1250, "3": 900}})
    assert len(provider.charges) == 2 and engine.hold(run).document["requested"] == usd(2, 5900)
    run = engine.approve(run, "checkpoint", amend={"charge": {"3": 800}})
    assert run.pins.last().document["allowances"]["charge"]["amounts"] == {"1": 1250, "3": 800}
    assert run.effects.get(index=3).original["amount"] == 5000 and run.spent == {"USD": 12_050}


def test_the_digest_names_the_amounts_however_they_are_worded(engine):
    hold = engine.hold(engine.submit(KNOWN, rows=customers(3)))

    def digest(**terms):
        return api.preview(hold, api.Terms.from_json(terms)).digest

    without_it = {"charge": {"exclude": [1]}}
    assert digest() == digest(amend={"charge": {"1": 5000}})
    assert digest(parts=without_it) == digest(parts=without_it, amend=LESS)
    others = [digest(amend={"charge": {"2": 1250}}), digest(not_before="2030-01-31T09:00:00Z")]
    assert len({digest(), digest(amend=LESS), *others}) == 4
    assert digest(not_before="2030-01-31T10:00:00+01:00") == others[1]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"amend": {"charge": {"1": 5001}}}, "not raised, as from \\$50.00 to \\$50.01"),
        ({"amend": {"charge": {"1": 0}}}, "exclude the item"),
        ({"amend": {"charge": {"1": "12.50"}}}, "whole number of minor units"),
        ({"amend": {"charge": {"01": 5}}}, "not an item's index"),
        ({"amend": {"charge": {"7": 5}}}, "not among those that are waiting"),
        ({"amend": {"charge": dict.fromkeys(map(str, range(1001)), 5)}}, "1,000 amounts at most"),
        ({"amend": {"hook": {"0": 5}}}, "has no price"),
        ({"amend": {"other": {"0": 5}}}, "no such node"),
        ({"not_before": "2030-01-31T09:00:00"}, "with its zone"),
        ({"not_before": "9999-12-31T23:59:59Z"}, "with its zone"),
        ({"not_before": 5}, "with its zone"),
    ],
)
def test_terms_that_cannot_be_kept_are_refused(engine, terms, cause):
    run = engine.submit(flow(charge("{{ctx.rows}}"), hook()), rows=customers(3))
    with pytest.raises(Invalid, match=cause):
        engine.grant(run, **terms)


def test_the_pin_refuses_the_original_amount_even_where_the_total_has_room(engine, provider, monkeypatch):
    monkeypatch.setattr(grant, "apply_amounts", lambda *given: None)
    run = engine.grant(engine.submit(KNOWN, rows=customers(3)), amend=LESS)
    step = run.steps.get()
    meter = Meter(run, step, verified_pin(run))
    assert [meter.reserve(effect, SpendLimit()) for effect in load(step.effects.all())][:2] == [None, ("pin", None)]


@pytest.mark.parametrize(
    ("before", "after"),
    [({"amount": "$50.00"}, {"amount": "12.50"}), ({"amount_cents": "5000"}, {"amount_cents": "1250"})],
)
def test_only_the_priced_argument_changes_and_keeps_its_unit(before, after):
    others = {"customer": "cus_5000", "metadata": {"amount_cents": 5000}}
    assert with_amount(Charge(), others | before, Money(1250, "USD")) == others | after


def test_an_amount_that_is_a_sum_of_lines_is_not_guessed_at():
    price = {"argument": "lines.*.sum", "unit": "major", "currency": "USD"}
    arguments = {"type": "object", "properties": {"lines": {"type": "array"}}}
    action = CustomHttpAction("books.bill", {"method": "POST", "path": "/b", "arguments": arguments, "price": price})
    assert with_amount(action, {"lines": [{"sum": 50}]}, Money(1250, "USD")) == {"lines": [{"sum": 12.5}]}
    with pytest.raises(BadArgument):
        with_amount(action, {"lines": [{"sum": 30}, {"sum": 20}]}, Money(1250, "USD"))


def test_a_run_starts_at_its_start_time_with_fresh_reads_and_a_live_pin(engine, provider):
    start = in_days(30)
    run = engine.approve(engine.submit(flow(FETCH, charge(bound=5))), not_before=start.isoformat())
    assert (run.state, run.due_at, api.wait_of(run).until) == ("running", start, start)
    api.pause(run.id, by="author")
    engine.work()
    api.resume(run.id, by="author")
    provider.rows = customers(2)
    assert engine.work(run).due_at == start and provider.charges == []
    with time_machine.travel(start, tick=True):
        run = engine.work(run)
        assert (run.state, len(provider.charges), engine.verify(run).succeeded) == ("succeeded", 2, 2)


def test_a_run_that_waits_for_its_start_time_can_be_cancelled(engine, provider):
    run = engine.approve(engine.submit(KNOWN, rows=customers(2)), not_before=in_days(1).isoformat())
    api.cancel(run.id, by="author")
    assert engine.work(run).state == "cancelled" and provider.charges == []


def test_no_write_is_reserved_early_and_a_receipt_would_show_one(engine, monkeypatch):
    run = engine.grant(engine.submit(KNOWN, rows=customers(1)), not_before=in_days(1).isoformat())
    step = run.steps.get()
    assert Meter(run, step, verified_pin(run)).reserve(load(step.effects.all())[0], SpendLimit()).by == "pin"
    monkeypatch.setattr(VerifiedPin, "is_early", lambda *given: False)
    with pytest.raises(Unsound, match="before the start time"):
        engine.verify(engine.work(run))


PER_ROW = charge("{{ctx.rows}}", args={"amount_cents": "{{ctx.item.cents}}"})
QUOTE = hook(body={"text": "We took {{ctx.item.cents}}."})
TOTAL = {"id": "total", "type": "transform", "input_from": "{{ctx.rows}}"}
TOTAL["code"] = 'output = [sum([row["cents"] for row in input])]'


def lowering(engine, *nodes):
    rows = [row | {"cents": 5000 + n} for n, row in enumerate(customers(3))]
    run = engine.submit(flow(*nodes), rows=rows, others=customers(1, cents=7))
    return engine.approve(run, amend={"dun/charge" if nodes[0]["id"] == "dun" else "charge": {"1": 1250}})


@pytest.mark.parametrize(
    "nodes",
    [
        [PER_ROW, QUOTE],
        [dunning(nodes=[stage(PER_ROW), stage(QUOTE)])],
        [
            PER_ROW,
            hook("{{nodes.charge.outcomes}}", for_each_max_size=3, body={"text": "We took {{ctx.item.item.cents}}."}),
        ],
    ],
    ids=["fan-out", "each", "outcomes"],
)
def test_a_write_that_would_tell_the_amount_from_before_it_was_lowered_is_asked_about(engine, provider, nodes):
    run = lowering(engine, *nodes)
    assert "lowered" in engine.hold(run, "checkpoint").document["reason"] and provider.hooks == []
    assert engine.approve(run, exclude=[1]).ended
    assert sorted(body["text"] for body in provider.hooks) == ["We took 5000.", "We took 5002."]


def test_a_total_of_the_amounts_from_before_they_were_lowered_is_asked_about_once(engine, provider):
    run = lowering(engine, PER_ROW, TOTAL, hook("{{nodes.total.output}}", body={"sum": "{{ctx.item}}"}))
    assert (engine.approve(run, "checkpoint").state, provider.hooks) == ("succeeded", [{"sum": 15_003}])


@pytest.mark.parametrize("declined", ["cus_0", "cus_1"])
def test_a_fallback_takes_no_more_than_the_lowered_amount_unasked(engine, provider, declined):
    backup = stage(PER_ROW, id="backup", if_refused="charge", args=PER_ROW["args"] | {"payment_method": "pm_backup"})
    refused = {"customer": declined, "payment_method": "pm_card_visa"}.items()
    provider.fault = lambda number, params: "decline" if refused <= params.items() else None
    run = lowering(engine, dunning(nodes=[stage(PER_ROW), backup]))
    if declined == "cus_1":
        run = engine.approve(run, "checkpoint", amend={"dun/backup": {"1": 1250}})
    assert (run.state, run.spent) == ("succeeded", {"USD": 11_252})


@pytest.mark.parametrize(
    "later",
    [
        hook(),
        QUOTE | {"for_each": "{{ctx.others}}"},
        hook("{{nodes.charge.items}}", for_each_max_size=3, body={"n": "{{ctx.item.amount_cents}}"}),
    ],
    ids=["another field", "another list", "the results"],
)
def test_a_write_that_does_not_quote_a_lowered_amount_goes_unasked(engine, later):
    assert lowering(engine, PER_ROW, later).state == "succeeded"
