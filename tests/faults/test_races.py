"""Things that happen at the same time. Each race has a control, which takes its guard out and must go wrong."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from engine import api
from engine.ledger import effects
from engine.ledger.budgets import Budgets
from engine.models import Budget, Run
from engine.store import crash_points, rows
from engine.worker import gate
from engine.worker.dispatch import senders
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.lease import LeaseLost, RunLease
from engine.worker.walk import advance
from tests.support.engine import at_rest, names, wait_for, worker_pool
from tests.support.flows import FETCH, charge, customers, flow, hook

BILLING = flow(charge("{{ctx.rows}}"))
guarded_or_not = pytest.mark.parametrize("guarded", [True, False], ids=["guarded", "control"])


def closing(job):
    def run(*args):
        try:
            return job(*args)
        finally:
            connection.close()

    return run


@guarded_or_not
def test_twenty_runs_stay_within_one_budget(engine, provider, monkeypatch, guarded):
    shared = Budget.objects.create(
        name="B", scope="submitter", target="author", period="day", currency="USD", limit=75_000
    )
    runs = []
    for number in range(20):  # a connection each, so that only the budget's own lock orders them
        engine.connect(f"stripe{number}", "stripe")
        node = charge("{{ctx.rows}}", connection=f"stripe{number}")
        runs.append(engine.grant(engine.submit(flow(node), rows=customers(2))))
    monkeypatch.setattr(gate, "claim_budgets", lambda lease, step: None)  # as if all had passed it at one moment
    if not guarded:
        take_out_the_budgets_lock(monkeypatch)
    with worker_pool(8):
        runs = [at_rest(run) for run in runs]
    if guarded:
        assert len(provider.charges) * 5000 == api.budget_used(shared) == 75_000
        assert {engine.hold(run).kind for run in runs if not run.ended} == {"budget"}
    else:
        assert len(provider.charges) * 5000 > 75_000


def test_racing_runs_are_sent_whole_or_not_at_all(engine, provider):
    Budget.objects.create(name="B", scope="submitter", target="author", period="7d", currency="USD", limit=50_000)
    engine.connect("stripe", "stripe", concurrency=2)
    runs = [engine.grant(engine.submit(BILLING, rows=customers(4))) for _ in range(6)]
    with worker_pool(6):
        runs = [at_rest(run) for run in runs]
    assert sorted(run.tally["succeeded"] for run in runs) == [0, 0, 0, 0, 4, 4]


def take_out_the_budgets_lock(monkeypatch):
    """The budget is read before the transaction, where SQLite's one writer no longer protects it either."""
    seen, commit = threading.local(), RunLease.commit

    def read_then_commit(self, name, *locks, **options):
        seen.used = api.budget_used(Budget.objects.get())
        time.sleep(0.01)
        return commit(self, name, *locks, **options)

    monkeypatch.setattr(RunLease, "commit", read_then_commit)
    monkeypatch.setattr(rows, "for_update", lambda select, table: select)
    monkeypatch.setattr(Budgets, "lacking", lambda self, draw: self.locked[0] if seen.used >= 75_000 else None)


@guarded_or_not
def test_the_same_file_at_the_same_moment_is_sent_once(engine, provider, monkeypatch, guarded):
    provider.latency = 0.02
    keyed = flow(charge("{{ctx.rows}}", once_key="{{ctx.item.customer}}"))
    runs = [engine.grant(engine.submit(keyed, rows=customers(40)[::step])) for step in (1, -1, 1)]
    if not guarded:
        monkeypatch.setattr(effects.Meter, "_turn_away", lambda self, effect: setattr(effect, "once_key", ""))
    with worker_pool():
        runs = [at_rest(run) for run in runs]
    assert (engine.charged() == names(40)) == guarded
    assert sum(run.tally["skipped"] for run in runs) == (80 if guarded else 0)


@guarded_or_not
def test_concurrency_holds_over_all_runs_and_workers_together(engine, provider, monkeypatch, guarded):
    engine.connect("stripe", "stripe", concurrency=4)
    lock, inside, peak = threading.Lock(), [0], [0]

    def count_callers(number, params):
        with lock:
            inside[0] += 1
            peak[0] = max(peak[0], inside[0])
        time.sleep(0.05)
        with lock:
            inside[0] -= 1

    provider.fault = count_callers
    runs = [engine.grant(engine.submit(BILLING, rows=customers(30))) for _ in range(4)]
    if not guarded:
        monkeypatch.setattr(RateLimiter, "share", lambda self: self.concurrency)
    with worker_pool(2), worker_pool(2):
        assert {at_rest(run).state for run in runs} == {"succeeded"}
    assert (peak[0] <= 4) == guarded


def test_a_rate_gives_all_runs_turns_from_one_schedule(engine, provider, monkeypatch):
    engine.connect("stripe", "stripe", rate=50)
    turns, run_errand = [], senders.Senders.run

    def note_turn(self, dispatch):
        turns.append((dispatch.not_before, dispatch.started_at))
        return run_errand(self, dispatch)

    monkeypatch.setattr(senders.Senders, "run", note_turn)
    runs = [engine.grant(engine.submit(BILLING, rows=customers(15))) for _ in range(3)]
    with worker_pool():
        assert {at_rest(run).state for run in runs} == {"succeeded"}
    turns.sort()
    assert len(turns) == 45 and all(started >= turn - 0.001 for turn, started in turns)
    assert all(later[0] - earlier[0] >= 0.0199 for earlier, later in itertools.pairwise(turns))


def test_a_refund_counts_both_its_requests_against_the_rate(engine, monkeypatch):
    undo = engine.undo(engine.run(flow(charge("{{ctx.rows}}")), rows=customers(4)))
    engine.connect("stripe", "stripe", rate=50)
    turns, send = [], senders.Senders.run

    def note_turn(self, dispatch):
        turns.append(dispatch.not_before)
        return send(self, dispatch)

    monkeypatch.setattr(senders.Senders, "run", note_turn)
    assert (engine.approve(undo).state, len(turns)) == ("succeeded", 4)
    assert all(later - earlier >= 0.0399 for earlier, later in itertools.pairwise(sorted(turns)))


@guarded_or_not
def test_a_worker_that_wakes_after_its_lease_cannot_commit(engine, provider, guarded):
    provider.rows = customers(2)
    run = engine.grant(engine.submit(flow(FETCH, charge(bound=2))))
    sleeper = RunLease.take(run.id, lambda: False)
    assert sleeper.steps
    run = engine.work_ahead(run)
    assert run.state == "succeeded"
    events = run.event_count
    if not guarded:
        sleeper.fence = run.fence
    with pytest.raises(LeaseLost) if guarded else contextlib.nullcontext():
        sleeper.move(sleeper.steps[0], "active")
    untouched = [step.state for step in run.steps.all()] == ["done", "done"] and Run.objects.get().event_count == events
    assert untouched == guarded


@guarded_or_not
def test_a_worker_that_wakes_after_its_send_by_time_sends_nothing(engine, provider, monkeypatch, guarded):
    run = engine.grant(engine.submit(flow(hook()), rows=customers(1)))
    frozen, thaw, give = threading.Event(), threading.Event(), senders.Senders.give

    def freeze_before_sending(self, dispatches):
        if dispatches and not frozen.is_set():
            frozen.set()
            thaw.wait(60)
            for dispatch in dispatches if not guarded else ():
                dispatch.send_by = dispatch.send_by_monotonic = float("inf")
        give(self, dispatches)

    monkeypatch.setattr(senders.Senders, "give", freeze_before_sending)
    with ThreadPoolExecutor(1) as pool:
        sleeper = pool.submit(closing(advance), RunLease.take(run.id, lambda: False))
        assert frozen.wait(60)
        with time_machine.travel(timezone.now() + timedelta(minutes=5), tick=True):
            [effect] = engine.hold(engine.work_ahead(run), "unknown_outcome").document["details"]["effects"]
            assert engine.approve(run, outcomes={effect: "resend"}).state == "succeeded"
            thaw.set()
            assert isinstance(sleeper.exception(), LeaseLost)
    assert len(provider.hooks) == (1 if guarded else 2)


def test_one_idempotency_key_from_many_threads_makes_one_run(engine):
    def submit(_):
        return api.submit(BILLING, {"rows": customers(2)}, submitter="author", idempotency_key="k").id

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(closing(submit), range(4)))) == 1
    assert Run.with_drafts.count() == 1


def test_a_cancel_lands_between_the_chunks_of_a_gate(engine, provider, monkeypatch):
    provider.rows = list(range(30_000))
    run = engine.grant(engine.submit(flow(FETCH, charge() | {"args": {"amount_cents": 100}})))

    def cancel_after_one_chunk(point):
        if point == "after freeze" and provider.fetches and not Run.objects.get().ended:
            api.cancel(run.id, by="author")

    monkeypatch.setattr(crash_points, "on_reach", cancel_after_one_chunk)
    run = engine.work(run)
    assert (run.state, run.tally["skipped"], run.tally["pending"], provider.calls) == ("cancelled", 2_000, 0, 0)


def test_a_small_run_is_not_starved_by_a_huge_one(engine, provider):
    provider.latency = 0.05
    huge = engine.grant(engine.submit(BILLING, rows=customers(30_000)))
    with worker_pool(slots=1):
        wait_for(lambda: provider.calls)
        small = engine.grant(engine.submit(flow(hook()), rows=customers(1)))
        assert at_rest(small).state == "succeeded"
    huge.refresh_from_db()
    assert (huge.state, huge.leased, huge.tally["sending"], huge.tally["unknown"]) == ("running", False, 0, 0)
    assert huge.tally["succeeded"] == len(provider.charges), "a clean stop records every call that left"


@pytest.mark.parametrize(("concurrency", "large"), [(1, 1), (8, 4)])
def test_a_small_run_gets_a_slot_on_a_busy_connection(engine, provider, concurrency, large):
    engine.connect("stripe", "stripe", concurrency=concurrency)
    provider.latency = 0.1
    others = [engine.grant(engine.submit(BILLING, rows=customers(3_000))) for _ in range(large)]
    with worker_pool(8):
        wait_for(lambda: all(run.tally["succeeded"] for run in others))
        assert at_rest(engine.grant(engine.submit(BILLING, rows=customers(2)))).state == "succeeded"
    assert all(run.tally["pending"] for run in others)
