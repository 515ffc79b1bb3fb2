"""Doubt that a run ended with can be settled later by a person's word, and nothing is sent for it."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.admission import doubt
from engine.core.errors import Conflict, Invalid
from engine.models import Budget, Connection, Effect, Run, RunSource
from engine.sealing.verifier import read_public_keys, verify
from tests.support.flows import charge, customers, flow, hook

pytestmark = pytest.mark.usefixtures("no_naps")

ONCE = flow(hook(once_key="{{ctx.item.customer}}"))
ENDINGS = {
    "rejected": lambda hold: api.refuse(hold, by="approver"),
    "expired": api.expire,
    "cancelled": lambda hold: api.cancel(hold.run_id, by="author"),
}


def verified(run):
    keys = read_public_keys(api.public_keys_pem().encode())
    return verify((line.encode() for line in api.receipt_lines(run)), keys)


def in_doubt(run):
    return [effect.key for effect in Effect.objects.filter(step__run=run, state="unknown").order_by("index")]


@pytest.fixture
def ended_in_doubt(engine, provider):
    def end(count=1, how="rejected"):
        provider.fault = lambda number, body: "drop"
        run = engine.work_ahead(engine.run(ONCE, rows=customers(count)))
        provider.fault = lambda number, body: None
        ENDINGS[how](engine.hold(run, "unknown_outcome"))
        return engine.work(run)

    return end


@pytest.mark.parametrize("how", ENDINGS)
@pytest.mark.parametrize(("word", "state", "used"), [("happened", "succeeded", 1), ("unsent", "failed", 0)])
def test_a_later_word_settles_the_meter_and_the_budget_and_sends_nothing(
    engine, provider, ended_in_doubt, how, word, state, used
):
    budget = Budget.objects.create(name="Hooks", scope="connection", target="crm", period="month", limit=9)
    ended = ended_in_doubt(how=how)
    assert (api.budget_used(budget), verified(ended).unsettled) == (1, 1)
    assert engine.work(api.reconcile(ended.id, by="author")).state == ended.state
    run = engine.work_ahead(engine.grant(ended, "unknown_outcome", outcomes=dict.fromkeys(in_doubt(ended), word)))
    assert (run.state, run.error, run.ended_at, run.due_at) == (ended.state, ended.error, ended.ended_at, None)
    assert (run.tally[state], run.steps.get().used.count, api.budget_used(budget)) == (1, used, used)
    assert (verified(run).unsettled, verified(run).succeeded, len(provider.hooks)) == (0, used, 1)
    assert run in api.erasable(timezone.now())


@pytest.mark.parametrize(("word", "state", "calls"), [("happened", "skipped", 1), ("unsent", "succeeded", 2)])
def test_a_rival_for_the_once_key_goes_by_the_later_word(engine, provider, ended_in_doubt, word, state, calls):
    run = ended_in_doubt()
    rival = engine.work_ahead(engine.run(ONCE, rows=customers(1)), 10)
    assert (rival.state, len(provider.hooks)) == ("running", 1)
    engine.grant(api.reconcile(run.id, by="author"), outcomes=dict.fromkeys(in_doubt(run), word))
    assert (engine.work_ahead(rival).tally[state], len(provider.hooks)) == (1, calls)


def test_nothing_can_be_resent_and_nobody_has_to_guess_at_the_others(engine, ended_in_doubt):
    run = api.reconcile(ended_in_doubt(3).id, by="author")
    first, second, third = in_doubt(run)
    with pytest.raises(Invalid, match="nothing can be sent again"):
        engine.grant(run, outcomes={first: "resend"})
    with pytest.raises(Invalid, match="at least one"):
        engine.grant(run)
    engine.approve(run, outcomes={second: "happened"})
    assert engine.hold(api.reconcile(run.id, by="author")).document["details"]["effects"] == [first, third]


@pytest.mark.parametrize("how", ["rejected", "expired"])
def test_asking_twice_opens_one_request_and_refusing_it_changes_nothing(engine, ended_in_doubt, how):
    ended = ended_in_doubt(how="cancelled")
    api.reconcile(ended.id, by="author")
    ENDINGS[how](engine.hold(api.reconcile(ended.id, by="second")))
    run = engine.work(ended)
    assert (run.state, run.error, run.tally["unknown"], run.holds.count()) == ("cancelled", "", 1, 3)
    assert run.events.filter(kind="run.ended").count() == 1
    assert engine.hold(api.reconcile(run.id, by="author"), "unknown_outcome")


def test_only_an_ended_run_with_doubt_can_be_reconciled(engine):
    run = engine.submit(ONCE, rows=customers(1))
    with pytest.raises(Conflict, match="has ended"):
        api.reconcile(run.id, by="author")
    with pytest.raises(Conflict, match="nothing to reconcile"):
        api.reconcile(engine.approve(run).id, by="author")


@pytest.fixture
def failed_in_doubt(engine, provider):
    """A seal broke while one charge had been declined and another was yet to be resent."""
    provider.fault = lambda number, params: {"cus_0": "decline", "cus_1": "drop"}[params["customer"]]
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    RunSource.objects.filter(run=run).update(workflow=flow(charge("{{ctx.rows}}"), name="Altered"))
    run = engine.work_ahead(run)
    assert (run.state, run.tally["unknown"], run.due_at) == ("failed", 1, None)
    return run


def test_doubt_that_a_broken_seal_left_behind_can_be_settled(engine, provider, failed_in_doubt):
    run = api.reconcile(failed_in_doubt.id, by="author")
    run = engine.work_ahead(engine.grant(run, outcomes=dict.fromkeys(in_doubt(run), "happened")))
    assert (run.state, run.spent, verified(run).spent, provider.calls) == ("failed", {"USD": 5000}, run.spent, 2)


def test_no_word_books_an_altered_amount(engine, failed_in_doubt):
    run = api.reconcile(failed_in_doubt.id, by="author")
    Effect.objects.filter(state="unknown").update(amount=1)
    with pytest.raises(Conflict, match="seal is broken"):
        engine.grant(run, outcomes=dict.fromkeys(in_doubt(run), "happened"))
    assert (engine.hold(run).kind, run.spent) == ("unknown_outcome", {})


def test_a_retry_waits_for_the_request_but_is_not_barred_by_its_rejection(engine, failed_in_doubt):
    run = api.reconcile(failed_in_doubt.id, by="author")
    with pytest.raises(Conflict, match="is open"):
        api.retry(run.id, by="author")
    api.refuse(engine.hold(run), by="approver")
    assert api.retry(run.id, by="author").state == "running"


def test_a_payment_that_never_settled_after_a_cancel_can_be_reconciled(engine, provider):
    provider.fault = lambda number, params: "pending"
    run = api.cancel(engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1)).id, by="author")
    with time_machine.travel(timezone.now() + timedelta(days=31), tick=True):
        assert engine.work(run).tally["unknown"] == 1
        engine.approve(api.reconcile(run.id, by="author"), outcomes=dict.fromkeys(in_doubt(run), "unsent"))
    assert (Run.objects.get().state, run.steps.get().used.spend, verified(run).unsettled) == ("cancelled", {}, 0)


def test_the_places_to_look_take_one_reading_of_the_catalog(ended_in_doubt, monkeypatch):
    step, readings = ended_in_doubt(3).steps.get(), []
    monkeypatch.setattr(doubt, "catalog", lambda: readings.append(1) or api.catalog())
    places = api.places_to_look(step, list(step.effects.all()))
    assert (len(readings), ["crm" in place for place in places]) == (1, [True] * 3)
    Connection.objects.filter(name="crm").delete()
    assert "has been removed" in api.places_to_look(step, [step.effects.first()])[0]


def test_a_payment_whose_connection_is_gone_is_in_doubt_after_a_month_too(engine, provider):
    provider.fault = lambda number, params: "pending"
    run = api.cancel(engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1)).id, by="author")
    Connection.objects.filter(name="stripe").delete()
    assert engine.work_ahead(run, 600).tally["settling"] == 1
    with time_machine.travel(timezone.now() + timedelta(days=31), tick=True):
        run = engine.work(run)
        assert (run.tally["unknown"], run.due_at) == (1, None)
        run = engine.approve(api.reconcile(run.id, by="author"), outcomes=dict.fromkeys(in_doubt(run), "happened"))
    assert (run.spent, verified(run).unsettled) == ({"USD": 5000}, 0)


def test_a_payment_that_a_broken_seal_left_settling_can_be_reconciled(engine, provider):
    provider.fault = lambda number, params: "pending"
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1))
    RunSource.objects.filter(run=run).update(workflow=flow(charge("{{ctx.rows}}"), name="Altered"))
    run = engine.work_ahead(run)
    assert (run.state, run.tally["unknown"], run.due_at) == ("failed", 1, None)
    run = engine.approve(api.reconcile(run.id, by="author"), outcomes=dict.fromkeys(in_doubt(run), "happened"))
    assert (run.spent, verified(run).unsettled, run.due_at) == ({"USD": 5000}, 0, None)


def test_each_request_starts_where_the_last_left_off(engine, ended_in_doubt, monkeypatch):
    run = ended_in_doubt(3)
    monkeypatch.setattr(doubt, "EFFECTS_IN_A_REQUEST", 2)
    asked = []
    for _ in range(3):
        hold = engine.hold(api.reconcile(run.id, by="author"))
        asked.append(hold.doubts)
        api.refuse(hold, by="approver")
    assert asked == [in_doubt(run)[:2], in_doubt(run)[2:], in_doubt(run)[:2]]


def test_a_write_that_a_person_confirms_by_its_id_can_be_undone(engine, provider, failed_in_doubt):
    run = api.reconcile(failed_in_doubt.id, by="author")
    [key], [paid] = in_doubt(run), provider.charges
    provider.add_payment("pi_other", 100)
    for wrong in ("pi_missing", "pi_other"):
        with pytest.raises(Invalid, match=wrong):
            engine.grant(run, outcomes={key: {"happened": wrong}})
    run = engine.approve(run, outcomes={key: {"happened": paid["id"]}})
    provider.fault = lambda number, params: None
    engine.approve(engine.undo(run))
    assert [made["payment_intent"] for made in provider.refunds] == [paid["id"]]
