"""Lost answers, refusals and failures, judged by what the provider did."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.core.errors import Invalid
from engine.models import Attempt, Connection, Effect
from tests.support.engine import in_another_thread, names
from tests.support.flows import FETCH, charge, customers, flow, hook

pytestmark = pytest.mark.usefixtures("no_naps")


def charging(engine, count, **more):
    return engine.work_ahead(engine.grant(engine.submit(flow(charge("{{ctx.rows}}", **more)), rows=customers(count))))


def in_turn(*faults, customer="cus_1"):
    """These faults for one customer's calls, one after the other, and the last for ever."""
    left = list(faults)
    return lambda number, params: (left.pop(0) if left[1:] else left[0]) if params.get("customer") == customer else None


@pytest.mark.parametrize("fault", ["drop", "500"])
def test_work_whose_answer_was_lost_is_found_and_not_repeated(engine, provider, fault):
    provider.fault = in_turn(fault, None)
    run = charging(engine, 3)
    assert (run.state, run.spent, engine.charged()) == ("succeeded", {"USD": 15_000}, names(3))


@pytest.fixture
def doubted_hook(engine, provider):
    provider.fault = lambda number, body: "drop" if body["to"] == "cus_1" else None
    run = engine.work_ahead(engine.run(flow(hook(retry={"max": 3})), rows=customers(3)))
    provider.fault = lambda number, body: None
    return run


def test_a_call_without_idempotency_is_never_resent_unasked(engine, provider, doubted_hook):
    [effect] = engine.hold(doubted_hook, "unknown_outcome").document["details"]["effects"]
    assert effect == Effect.objects.get(state="unknown").key
    assert len(provider.hooks) == 3
    with pytest.raises(Invalid, match="each effect"):
        engine.grant(doubted_hook)


@pytest.mark.parametrize(
    ("word", "state", "calls"), [("happened", "succeeded", 3), ("resend", "succeeded", 4), ("unsent", "partial", 3)]
)
def test_a_persons_word_settles_it(engine, provider, doubted_hook, word, state, calls):
    run = engine.approve(doubted_hook, outcomes={Effect.objects.get(state="unknown").key: word})
    assert (run.state, len(provider.hooks), run.pins.count()) == (state, calls, 1)
    assert run.steps.get().used.count == run.tally["succeeded"]


def test_a_key_that_may_have_lapsed_is_looked_up_not_resent(engine, provider):
    provider.fault = in_turn("drop", None)
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    assert run.tally["unknown"] == 1
    provider.forget_keys()
    with time_machine.travel(timezone.now() + timedelta(hours=23, minutes=30), tick=True):
        run = engine.work_ahead(run)
    assert (run.state, provider.calls, engine.charged()) == ("succeeded", 2, names(2))


def test_a_clock_set_back_does_not_make_an_old_key_look_fresh(engine, provider):
    provider.fault = in_turn("drop", None)
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    Effect.objects.filter(state="unknown").update(sent_at=timezone.now() + timedelta(days=2))
    provider.forget_keys()
    engine.work_ahead(run)
    assert (provider.calls, engine.charged()) == (2, names(2))


@pytest.mark.parametrize("refusal", ["429", "401"])
def test_a_refused_resend_never_means_not_sent(engine, provider, refusal):
    provider.retry_after = "600"
    provider.fault = in_turn("drop", refusal)
    run = charging(engine, 2)
    assert (run.state, run.spent, engine.charged()) == ("succeeded", {"USD": 10_000}, names(2))
    assert all(
        set(e.data["moves"]) <= {"sending", "unknown", "succeeded"} for e in run.events.filter(kind="effects.moved")
    )


def test_doubt_that_no_lookup_settles_keeps_its_reservation_and_asks(engine, provider):
    provider.fault = in_turn("503")
    run = charging(engine, 2)
    assert engine.hold(run).kind == "unknown_outcome"
    assert (run.steps.get().used.spend, run.spent) == ({"USD": 10_000}, {"USD": 5000})


def test_doubt_is_not_resent_to_another_account(engine, provider):
    provider.fault = in_turn("drop", None)
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    Connection.objects.filter(name="stripe").update(encrypted_secret=api.encrypt_secret("sk_live_other"))
    provider.forget_keys()
    run = engine.work_ahead(engine.grant(engine.work_ahead(run, 100), "drift"))
    assert (engine.hold(run).kind, provider.calls) == ("unknown_outcome", 2)


def test_a_storm_of_429s_pauses_the_connection_and_spends_no_budget(engine, provider):
    provider.retry_after, until = "30", timezone.now() + timedelta(seconds=200)
    provider.fault = lambda number, params: "429" if timezone.now() < until else None
    run = charging(engine, 60)
    assert (run.state, engine.charged()) == ("succeeded", names(60))
    assert provider.calls <= 60 + 7 * 8, "at most one call per slot in each pause"
    assert set(Attempt.objects.values_list("outcome", flat=True)) == {"succeeded", "rate_limited"}


def test_a_storm_that_never_ends_has_a_deadline(engine, provider):
    provider.retry_after, provider.fault = "900", lambda number, params: "429"
    run = charging(engine, 1)
    assert (run.state, run.tally["failed"], provider.calls) == ("partial", 1, 5)


def test_the_breaker_holds_early_and_goes_on_with_a_fresh_window(engine, provider):
    provider.fault = lambda number, params: "decline"
    run = charging(engine, 500)
    failed = provider.calls
    assert engine.hold(run).kind == "failures"
    assert 20 <= failed == run.tally["failed"] <= 20 + 4 * 8
    provider.fault = lambda number, params: None
    run = engine.work_ahead(engine.grant(run))
    assert (run.state, len(provider.charges), run.pins.count()) == ("partial", 500 - failed, 1)


def test_a_provider_that_answers_only_errors_is_not_sent_the_whole_list(engine, provider):
    provider.fault = lambda number, params: "503"
    run = charging(engine, 2_000)
    assert engine.hold(run).kind == "failures"
    assert run.tally["pending"] > 1_800


def test_scattered_failures_do_not_trip_the_breaker(engine, provider):
    provider.fault = lambda number, params: "decline" if params["customer"][-1] in "147" else None
    run = charging(engine, 300)
    assert (run.state, run.tally["succeeded"]) == ("partial", 210)


def test_a_200_that_is_not_paid_is_a_failure(engine, provider):
    provider.fault = in_turn("requires_action")
    run = charging(engine, 3)
    assert (run.state, run.tally["failed"], run.spent) == ("partial", 1, {"USD": 10_000})


@pytest.mark.parametrize(
    ("ending", "state", "spent"), [("succeeded", "succeeded", 10_000), ("canceled", "partial", 5000)]
)
def test_a_settling_effect_is_followed_to_its_end(engine, provider, ending, state, spent):
    provider.fault = in_turn("pending")
    run = charging(engine, 2)
    assert (run.state, run.tally["settling"], run.spent) == ("running", 1, {"USD": 5000})
    provider.settle(next(made["id"] for made in provider.payments if made["customer"] == "cus_1"), ending)
    with time_machine.travel(timezone.now() + timedelta(hours=3), tick=True):
        run = engine.work_ahead(run)
    assert (run.state, run.spent, run.steps.get().used.spend, provider.calls) == (state, {"USD": spent}, run.spent, 2)


def test_a_system_that_cannot_be_reached_is_tried_again_then_fails_the_run(engine, provider, closed_port):
    engine.connect("crm", "http", base_url=f"http://127.0.0.1:{closed_port}")
    run = engine.work_ahead(engine.submit(flow(FETCH)))
    assert (run.state, Attempt.objects.filter(budget="unreached").count()) == ("failed", 5)
    assert 'node "fetch"' in run.error


def test_a_cancelled_run_looks_its_doubt_up_and_resends_nothing(engine, provider):
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(1)))

    def cancel_and_drop(number, params):
        in_another_thread(lambda: api.cancel(run.id, by="author"))
        return "drop"

    provider.fault = cancel_and_drop
    run = engine.work_ahead(run)
    assert (run.state, run.spent, provider.calls) == ("cancelled", {"USD": 5000}, 1)


def test_a_cancelled_run_whose_connection_has_changed_asks_a_person_and_ends(engine, provider):
    provider.fault = in_turn("drop", None)
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    Connection.objects.filter(name="stripe").update(encrypted_secret=api.encrypt_secret("sk_live_other"))
    run = engine.work_ahead(api.cancel(run.id, by="author"))
    [effect] = engine.hold(run, "unknown_outcome").document["details"]["effects"]
    with pytest.raises(Invalid, match="cancelled"):
        engine.grant(run, outcomes={effect: "resend"})
    run = engine.approve(run, outcomes={effect: "happened"})
    assert (run.state, run.spent, provider.calls) == ("cancelled", {"USD": 10_000}, 2)
