"""What the dispatcher's transactions ask of the database."""

import itertools
import threading
import time

from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from engine.ledger.effects import skip_pending
from engine.ledger.runs import append_event, lock_again, lock_run, wake
from engine.models import Effect, Pace, Reason, Run
from engine.store import bulk, crash_points, rows
from engine.worker.dispatch.senders import Senders
from tests.support.flows import charge, customers, flow

BILLING = flow(charge("{{ctx.rows}}"))


def test_statements_that_run_together_each_get_their_answer(engine):
    run = engine.submit(BILLING, rows=customers(3))
    run.title = "100% 'quoted'; -- %s"
    with transaction.atomic():
        saved, locked, none = rows.run(
            rows.saving(run, "title"),
            rows.locking(Run, run.pk, "title"),
            rows.Prepared(lambda index: Effect.objects.filter(index=index)).statement(3),
        )
    assert (saved.changed, locked.found, none.found) == (1, [(run.title,)], [])


def test_a_change_of_state_looks_effects_up_by_id(engine):
    engine.submit(BILLING, rows=customers(2000))
    sql, params = bulk.transition(Effect, ("state",), [(1, "pending", "sending")])
    on_sqlite = connection.vendor == "sqlite"
    *_, plan = rows.run(
        rows.Statement("ANALYZE engine_effect"),
        rows.Statement(f"EXPLAIN {'QUERY PLAN' if on_sqlite else ''} {sql}", params),
    )
    by_id = "SEARCH engine_effect USING INTEGER PRIMARY KEY" if on_sqlite else "Index Scan using engine_effect_pkey"
    assert by_id in str(plan.found)


def test_a_batch_of_calls_costs_a_handful_of_statements(engine):
    engine.grant(engine.submit(BILLING, rows=customers(300)))
    with CaptureQueriesContext(connection) as queries:
        engine.work()
    sql = [query["sql"] for query in queries]
    batches = [place for place, text in enumerate(sql) if text.startswith("UPDATE engine_effect")]
    usual = sorted(after - before for before, after in itertools.pairwise(batches))[len(batches) // 2]
    assert usual <= (10 if connection.vendor == "sqlite" else 4)


def test_an_effect_changed_from_outside_stops_the_run_and_leaves_no_half_of_the_batch(engine, provider, monkeypatch):
    run = engine.grant(engine.submit(BILLING, rows=customers(200)))

    def meddle(point):
        if point == "after dispatch":
            Effect.objects.filter(index=150).update(state="skipped", reason="left_out")

    monkeypatch.setattr(crash_points, "on_reach", meddle)
    engine.work()
    run.refresh_from_db()
    assert (run.state, "changed from outside" in run.error) == ("failed", True)
    assert len(provider.charges) <= 150
    assert [event.number for event in run.events.order_by("number")] == list(range(1, run.event_count + 1))
    assert run.tally["succeeded"] == Effect.objects.filter(state="succeeded").count()


def test_an_event_that_was_rolled_back_is_never_chained_to(engine):
    run = engine.submit(BILLING, rows=customers(1))
    with transaction.atomic():
        append_event(run, "run.cancel", by="author")
        transaction.set_rollback(True)
    with transaction.atomic():
        rival = lock_run(run.pk)
        append_event(rival, "run.cancel", by="admin")
        assert lock_again(run)[0].chain_head == rival.chain_head


def between_commits(monkeypatch, change):
    """Make a change once, after the dispatcher's first claim and before any of those calls leaves."""
    changes = [change]
    monkeypatch.setattr(crash_points, "on_reach", lambda at: at == "after dispatch" and changes and changes.pop()())


def test_a_dispatcher_that_is_woken_counts_on_from_the_stored_meter(engine, provider, monkeypatch):
    engine.connect("stripe", "stripe", concurrency=1)
    run = engine.grant(engine.submit(BILLING, rows=customers(9)))

    @transaction.atomic
    def leave_out_the_last():
        step = run.steps.get()
        skip_pending(locked := lock_run(run.pk), step, step.effects.filter(index=8), Reason.LEFT_OUT)
        wake(locked)

    between_commits(monkeypatch, leave_out_the_last)
    assert (engine.work(run).steps.get().tally, len(provider.charges)) == ({"succeeded": 8, "skipped": 1}, 8)


def test_a_pause_that_another_worker_has_set_recalls_the_calls_that_have_not_left(engine, provider, monkeypatch):
    engine.connect("stripe", "stripe", concurrency=1)
    run, recalled, recall = engine.grant(engine.submit(BILLING, rows=customers(9))), threading.Event(), Senders.recall
    monkeypatch.setattr(Senders, "recall", lambda senders: (recall(senders), recalled.set()))
    provider.fault = lambda number, params: None if recalled.wait(10) else "decline"
    between_commits(monkeypatch, lambda: Pace.objects.update(paused_until=time.time() + 3600))
    assert engine.work(run).steps.get().tally in ({"succeeded": 1, "pending": 8}, {"pending": 9})
