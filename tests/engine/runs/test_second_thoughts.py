import threading

import pytest

from engine import api
from engine.core.errors import Conflict
from engine.models import Effect, Run
from tests.support.engine import in_another_thread, names
from tests.support.flows import FETCH, charge, customers, flow, hook

CHARGE = charge("{{ctx.rows}}")


def declining(*unlucky):
    return lambda number, params: "decline" if params.get("customer") in unlucky else None


def at_call(provider, wanted, job):
    """Returns a list that will hold how many calls had been made when the job was done."""
    calls, one_at_a_time = [], threading.Lock()

    def fault(number, params):
        with one_at_a_time:
            if number == wanted:
                in_another_thread(job)
                calls.append(provider.calls)

    provider.fault = fault
    return calls


def test_cancelling_a_waiting_run_closes_its_request(engine, provider):
    run = api.cancel(engine.submit(flow(CHARGE), rows=customers(3)).id, by="author")
    assert (run.state, run.holds.get().state, run.tally["skipped"]) == ("cancelled", "cancelled", 3)
    assert (engine.work(run).due_at, provider.calls) == (None, 0)


def test_a_cancel_in_a_sub_workflow_lets_only_calls_in_flight_complete(engine, provider):
    sub = {"id": "sub", "type": "subworkflow", "workflow": flow(CHARGE), "inputs": {"rows": "{{ctx.rows}}"}}
    run = engine.grant(engine.submit(flow(sub, hook()), rows=customers(400)))
    calls = at_call(provider, 50, lambda: api.cancel(run.id, by="author"))
    run = engine.work(run)
    sent = len(provider.charges)
    assert (run.state, provider.hooks) == ("cancelled", [])
    assert 50 <= sent <= calls[0] + 4 * 8 < 400
    assert (run.tally["succeeded"], run.tally["skipped"], run.spent) == (sent, 800 - sent, {"USD": 5000 * sent})


def test_a_paused_run_sends_nothing_until_it_is_resumed(engine, provider):
    run = engine.grant(engine.submit(flow(CHARGE), rows=customers(200)))
    calls = at_call(provider, 20, lambda: api.pause(run.id, by="author"))
    assert (engine.work_ahead(run).state, provider.calls <= calls[0] + 4 * 8 < 200) == ("paused", True)
    assert engine.work(api.resume(run.id, by="author")).state == "succeeded"
    assert engine.charged() == names(200)


def test_one_switch_stops_all_writes_and_leaves_reads_alone(engine, provider):
    provider.rows = customers(3)
    api.set_halted(True)
    run = engine.work_ahead(engine.run(flow(FETCH, charge(bound=3))), 5)
    assert (run.state, provider.fetches, provider.calls) == ("running", 1, 0)
    api.set_halted(False)
    assert engine.work_ahead(run).state == "succeeded"


def test_a_retry_of_a_failed_run_goes_on_to_the_nodes_it_never_reached(engine, provider):
    one = CHARGE | {"args": {"customer": "cus_9", "payment_method": "pm_card_visa", "amount_cents": 100}}
    del one["for_each"]
    provider.fault = declining("cus_9")
    run = engine.run(flow(one, hook()), rows=customers(2))
    assert (run.state, provider.hooks) == ("failed", [])
    provider.fault = declining()
    assert engine.retry(run).state == "succeeded"
    assert len(provider.hooks) == 2


def test_a_run_that_a_person_stopped_is_not_revived_by_a_retry(engine, provider):
    provider.fault = declining("cus_0")
    run = engine.submit(flow(CHARGE), rows=customers(9))
    run = engine.approve(run, parts={"charge": {"limit": {"count": 2}, "rest": "ask"}})
    api.refuse(engine.hold(run), by="approver")
    with pytest.raises(Conflict, match="not approved"):
        api.retry(run.id, by="author")


def test_undo_twice_refunds_once_and_then_retry_is_refused(engine, provider):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE), rows=customers(4))
    undo = engine.undo(run)
    assert (undo.state, undo.source.plan["count"]) == ("awaiting_approval", {"kind": "exact", "value": 3})
    assert api.undo(run.id, by="second").id == undo.id
    assert not provider.refunds
    assert engine.approve(undo).state == "succeeded"
    assert engine.work(api.undo(run.id, by="author")).id == undo.id
    assert sorted(made["payment_intent"] for made in provider.refunds) == sorted(
        made["id"] for made in provider.charges
    )
    with pytest.raises(Conflict, match="undone"):
        api.retry(run.id, by="author")


def test_a_second_undo_sends_only_what_the_first_left(engine, provider):
    run = engine.run(flow(CHARGE), rows=customers(4))
    engine.approve(engine.undo(run), parts={"undo_1": {"limit": {"count": 1}}})
    newest = next(made for made in provider.charges if made["customer"] == "cus_3")
    assert [made["payment_intent"] for made in provider.refunds] == [newest["id"]]
    again = engine.approve(engine.undo(run))
    assert (again.tally["skipped"], len({made["payment_intent"] for made in provider.refunds})) == (1, 4)
    assert len(provider.refunds) == 4


@pytest.mark.usefixtures("no_naps")
def test_an_undo_is_not_done_while_its_refund_is_pending_or_after_it_fails(engine, provider):
    run = engine.run(flow(CHARGE, hook()), rows=customers(1))
    undo = engine.undo(run)
    assert '1 of node "hook" (http.POST) cannot be undone.' in undo.source.plan["warnings"]
    provider.fault = lambda number, params: "pending"
    assert engine.approve(undo).state == "running"
    provider.settle(provider.refunds[0]["id"], "failed")
    undo = engine.work_ahead(undo)
    assert (undo.state, undo.spent) == ("partial", {})


def test_a_run_with_nothing_to_undo_says_so(engine):
    with pytest.raises(Conflict, match="cannot be undone"):
        engine.undo(engine.run(flow(hook()), rows=customers(1)))


def test_on_failure_opens_the_undo_request_by_itself_once(engine, provider):
    broken = {
        "id": "check",
        "type": "transform",
        "input_from": "{{nodes.charge.items}}",
        "code": "output = int('no good')",
    }
    run = engine.run(flow(CHARGE, broken, on_failure="undo"), rows=customers(2))
    assert (run.state, "no good" in run.error) == ("failed", True)
    undo = Run.objects.get(undoes=run)
    assert (undo.state, provider.refunds) == ("awaiting_approval", [])
    assert engine.approve(undo).spent == {"USD": 10_000}


def test_the_same_file_twice_is_sent_once_and_says_why(engine):
    once = charge("{{ctx.rows}}", once_key="{{ctx.item.customer}}")
    first = engine.run(flow(once), rows=customers(3))
    again = engine.run(flow(once), rows=[*customers(4), {"customer": "cus_3"}])
    assert (engine.work_ahead(again).tally["skipped"], engine.charged()) == (4, names(4))
    assert str(first.id) in Effect.objects.get(step__run=again, index=0).error


def test_the_same_key_with_other_arguments_is_not_skipped_silently(engine):
    engine.run(flow(charge("{{ctx.rows}}", once_key="invoice-1")), rows=customers(1))
    other = engine.work(
        engine.submit(
            flow(charge("{{ctx.rows}}", args={"amount_cents": 7000}, once_key="invoice-1")), rows=customers(1)
        )
    )
    assert (other.state, engine.charged()) == ("partial", names(1))
    assert "other arguments" in Effect.objects.get(step__run=other).error


def test_a_definite_failure_frees_its_key_and_doubt_does_not(engine, provider):
    provider.fault = declining("cus_0")
    once = {"once_key": "{{ctx.item.customer}}"}
    engine.run(flow(charge("{{ctx.rows}}", **once)), rows=customers(1))
    provider.fault = lambda number, params: "drop" if "to" in params else None
    engine.run(flow(charge("{{ctx.rows}}", **once)), rows=customers(1))
    assert engine.charged() == names(1)

    doubted = engine.work_ahead(engine.run(flow(hook(**once)), rows=customers(1)), 10)
    rival = engine.work_ahead(engine.run(flow(hook(**once)), rows=customers(1)), 10)
    assert (rival.state, len(provider.hooks)) == ("running", 1)
    engine.approve(doubted, outcomes={Effect.objects.get(state="unknown").key: "happened"})
    assert (engine.work_ahead(rival).tally["skipped"], len(provider.hooks)) == (1, 1)


@pytest.mark.parametrize(("deaths", "state"), [(2, "awaiting_approval"), (1, "failed")])
def test_only_workers_deaths_count_against_the_planning_of_an_undo(engine, monkeypatch, deaths, state):
    monkeypatch.setattr("engine.worker.recovery._DEATHS_OF_AN_UNDO", deaths)
    undo = api.undo(engine.run(flow(CHARGE), rows=customers(1)).id, by="author")
    Run.objects.filter(pk=undo.pk).update(fence=50, leased=True)  # many slices, as after pauses, and then one death
    assert engine.work(undo).state == state


def test_an_undo_is_offered_though_the_first_writes_cannot_be_undone(engine, provider):
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(30))
    run.effects.filter(index__lt=29).update(result={})
    assert engine.approve(engine.undo(run)).spent == {"USD": 5000}
