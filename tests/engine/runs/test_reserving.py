"""A reservation checks the pin by itself, whatever the gate has let through."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest

from engine.core.sizes import Size
from engine.ledger.effects import Meter, Refusal, lower_effects
from engine.ledger.holds import record_decision
from engine.planning.allowances import Allowance
from engine.planning.gate import SpendLimit
from engine.store.frozen import load
from engine.store.pins import VerifiedPin, verified_pin
from tests.support.engine import wait_for
from tests.support.flows import FETCH, charge, customers, flow

EXACT = Allowance(size=Size(2, {"USD": 10_000}), largest={"USD": 5000}, items=((0, 1),), amounts={1: 5000})
CEILING = SpendLimit({"USD": 10_000})
FITS, OVER = None, Refusal("pin")


@pytest.fixture
def reserve(engine):
    """Gives the answers for two charges of $50 in turn, under a changed pin. Nothing is saved."""
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(2)))
    step, sealed = run.steps.get(), verified_pin(run)

    def answers(limit=CEILING, pinned=True, before_expiry=timedelta(seconds=1), **allowed):
        pin = VerifiedPin(sealed.document | {"allowances": {step.node: replace(EXACT, **allowed).to_json()}})
        meter = Meter(run, step, pin if pinned else None)
        meter.now = pin.expires_at - before_expiry
        found = [meter.reserve(effect, limit) for effect in load(step.effects.order_by("index"))]
        assert (meter.count, meter.spend["USD"]) == (found.count(FITS), 5000 * found.count(FITS))
        return found

    return answers


def test_what_fits_exactly_is_reserved_and_one_more_by_any_measure_is_not(reserve):
    assert reserve() == reserve(SpendLimit(), largest=None, items=None, amounts={}) == [FITS, FITS]
    assert reserve(size=Size(1, {"USD": 10_000})) == [FITS, OVER]
    assert reserve(size=Size(2, {"USD": 9_999})) == [FITS, OVER]
    assert reserve(size=Size(2, {"EUR": 10_000})) == [OVER, OVER]
    assert reserve(largest={"USD": 4_999}) == [OVER, OVER]
    assert reserve(items=((1, 1),)) == [OVER, FITS]
    assert reserve(amounts={0: 4_999}) == [OVER, FITS]
    assert reserve(SpendLimit({"USD": 10_000}, {"USD": 1})) == [FITS, OVER]


def test_nothing_is_reserved_without_a_pin_or_from_the_moment_that_it_expires(reserve):
    assert reserve(pinned=False) == reserve(before_expiry=timedelta()) == [OVER, OVER]


def test_an_effect_that_has_left_cannot_be_lowered(engine):
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1))
    [sent] = load(run.effects)
    assert not lower_effects(run, run.steps.get(), [(sent, sent)])


def test_a_decision_is_in_the_chain_of_events(engine):
    run = engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(1))
    record_decision(engine.hold(run), by="approver", decision="reject", grant_digest=None, via="api")
    made = {"hold": str(engine.hold(run).id), "by": "approver", "decision": "reject", "grant": "", "via": "api"}
    assert run.events.get(kind="decision.made").data == made


def test_a_result_too_large_for_a_shared_statement_is_kept_whole(engine, provider):
    provider.rows = ["x" * 1_100_000]
    assert engine.work(engine.submit(flow(FETCH))).effects.get().result["rows"] == provider.rows


def test_a_charge_schedules_no_check_for_a_bounce_and_leaves_no_sender_behind(engine):
    before = set(threading.enumerate())
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    assert (run.state, run.steps.get().bounce_check_at) == ("succeeded", None)
    wait_for(lambda: not any(thread.name == "planpin-sender" for thread in set(threading.enumerate()) - before))
