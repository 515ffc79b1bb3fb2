"""The state that each answer gives an effect, at the edges. Nothing is sent or saved."""

from datetime import timedelta

import pytest

from engine import api
from engine.actions.protocol import Failed, RateLimited, Settling, Succeeded, Unknown
from engine.core.sizes import Money
from engine.ledger.effects import Meter
from engine.ledger.states import IllegalTransition
from engine.models.effects import Kind
from engine.planning.gate import SpendLimit
from engine.store.frozen import load
from engine.store.keys import master_key
from engine.store.pins import verified_pin
from engine.worker.dispatch.results import LONGEST_SETTLING, Results
from engine.worker.dispatch.retry_policy import History
from engine.worker.dispatch.senders import Dispatch, Operation
from engine.workflow.nodes import Retry
from tests.support.flows import charge, customers, flow, hook

WINDOW, TIMEOUT = timedelta(seconds=10), timedelta(seconds=30)


class Write:
    """One reserved write, whose sender may take until `send_by` to let it leave."""

    def __init__(self, engine, node):
        run = engine.grant(engine.submit(flow(node), rows=customers(1)))
        step = run.steps.get()
        [self.effect], self.meter = load(step.effects.all()), Meter(run, step, verified_pin(run))
        self.send_by = self.effect.send_by = self.meter.now + WINDOW
        assert self.meter.reserve(self.effect, SpendLimit()) is None
        self.results = Results(self.meter, master_key(), api.catalog().get(self.effect.action), Retry(), 30)

    def answer(self, outcome, operation=Operation.SEND, *, at=None, resend=False, **facts):
        """Returns the effect's state and reason, and how many writes are still metered."""
        self.meter.now = at or self.meter.now
        facts = {"started_at": self.meter.now.timestamp(), "outcome": outcome} | facts
        self.results.record(Dispatch(self.effect, operation, **facts), may_resend_later=resend)
        return self.effect.state, self.effect.reason, self.meter.count


CHECKING, ASKING = ("unknown", "checking", 1), ("unknown", "needs_person", 1)


@pytest.fixture
def write(engine):
    return Write(engine, charge("{{ctx.rows}}"))


@pytest.mark.parametrize(("in_doubt", "then"), [(False, ("pending", "", 0)), (True, CHECKING)])
def test_a_call_that_never_left_frees_its_reservation_unless_an_earlier_one_did(write, in_doubt, then):
    assert write.answer(None, started_at=None, in_doubt=in_doubt) == then


def test_a_lookup_that_never_left_changes_nothing(write):
    write.answer(Settling({}))
    assert write.answer(None, Operation.FOLLOW, started_at=None) == ("settling", "", 1)


@pytest.mark.parametrize("in_doubt", [False, True])
def test_an_answer_shortens_the_wait_for_a_late_call_only_if_no_earlier_sender_is_missing(write, in_doubt):
    assert write.answer(Unknown("lost"), in_doubt=in_doubt) == CHECKING
    assert write.effect.send_by == (write.send_by if in_doubt else write.meter.now)


@pytest.mark.parametrize(("found", "then"), [(Failed("not there"), ("failed", "", 0)), (None, ASKING)])
def test_a_lookup_counts_only_if_it_began_after_the_call_could_last_arrive(write, found, then):
    write.answer(Unknown("lost"), in_doubt=True)
    quiet = write.send_by + TIMEOUT
    assert write.answer(found, Operation.LOOK_UP, at=quiet - timedelta(seconds=1)) == CHECKING
    assert write.answer(found, Operation.LOOK_UP, at=quiet) == then


@pytest.mark.parametrize(("resend", "then"), [(True, CHECKING), (False, ASKING)])
def test_nobody_is_asked_about_a_write_that_can_still_be_resent_under_its_key(write, resend, then):
    write.answer(Unknown("lost"))
    assert write.answer(None, Operation.LOOK_UP, at=write.send_by + TIMEOUT, resend=resend) == then


@pytest.mark.parametrize(("cause", "then"), [(Kind.CRASH, CHECKING), (Kind.LOST_ANSWER, ASKING)])
def test_with_no_lookup_a_person_is_asked_at_once_unless_a_frozen_worker_could_still_send(engine, cause, then):
    write = Write(engine, hook())
    write.answer(Unknown("lost"), in_doubt=True)
    assert write.answer(None, Operation.LOOK_UP, history=History.of([(cause, write.meter.now)])) == then


@pytest.mark.parametrize("found", [Failed("not there"), None])
def test_a_doubt_that_ends_badly_counts_once_toward_the_breaker(write, found):
    write.answer(Unknown("lost"))
    assert write.meter.step.recent == ""
    history = History.of([(Kind.LOST_ANSWER, write.meter.now)])
    write.answer(found, Operation.LOOK_UP, at=write.send_by + TIMEOUT, history=history)
    assert write.meter.step.recent == "x"


def test_a_success_counts_toward_the_breaker(write):
    write.answer(Succeeded({}))
    assert write.meter.step.recent == "."


def test_a_final_state_is_never_left(write):
    assert write.answer(Failed("declined")) == ("failed", "", 0)
    with pytest.raises(IllegalTransition):
        write.answer(Succeeded({}))


@pytest.mark.parametrize(("booked", "metered"), [(9000, 9000), (1, 1), (0, 0), (-9000, 0)])
def test_the_providers_figure_is_metered_but_never_makes_room_beyond_the_price(write, booked, metered):
    write.answer(Succeeded({}, Money(booked, "USD")))
    assert (write.meter.count, write.meter.spend["USD"]) == (1, metered)


def test_a_write_that_never_settles_is_put_to_a_person(write):
    write.answer(Settling({}))
    last = write.meter.now + LONGEST_SETTLING
    assert write.answer(None, Operation.FOLLOW, at=last) == ("settling", "", 1)
    assert write.answer(None, Operation.FOLLOW, at=last + timedelta(seconds=1)) == ASKING


def test_a_settling_write_that_its_provider_cannot_account_for_is_put_to_a_person(write):
    write.answer(Settling({}))
    assert write.answer(Unknown("gone"), Operation.FOLLOW) == ASKING


@pytest.mark.parametrize(("only_this_call", "pause_s"), [(False, 7), (True, 0)])
def test_a_rate_limit_pauses_the_connection_unless_it_is_the_calls_own(write, only_this_call, pause_s):
    assert write.answer(RateLimited("busy", 7, only_this_call)) == ("pending", "", 0)
    assert write.results.pause_s == pause_s
