"""A lease ends early only where its worker is known to have gone."""

import shutil
import time

import pytest
from django.db import connection
from django.utils import timezone

from engine.models import Pace, Run, Worker
from engine.worker import presence, takeover
from engine.worker.lease import RunLease
from engine.worker.presence import Presence, lock_file
from engine.worker.takeover import WorkerMonitor
from engine.worker.walk import advance
from tests.support.engine import in_another_thread, names, wait_for, worker_pool
from tests.support.flows import charge, customers, flow, hook

BILLING = flow(charge("{{ctx.rows}}"))


@pytest.fixture
def other(engine):
    """Another worker on this machine. It has no session, as its thread's has closed."""
    worker = Presence()
    worker.take_file_lock()
    in_another_thread(worker.keep)
    yield worker
    worker.end()


@pytest.fixture
def sessions(monkeypatch):
    """The session locks that a monitor sees, on either database."""
    held = set()
    monkeypatch.setattr(takeover, "connection", type("Database", (), {"vendor": "postgresql"}))
    monkeypatch.setattr(takeover, "held_session_keys", held.copy)
    monkeypatch.setattr(takeover, "TRUST_S", 0.01)
    return held


def cut_off(engine, dying, worker, workflow):
    """Leave a run leased to a worker, with its calls in flight."""
    run = engine.grant(engine.submit(workflow, rows=customers(3)))
    with dying("after send".__eq__):
        advance(RunLease.take(run.id, lambda: False, worker.name))
    Pace.objects.update(lanes={worker.name: [8, time.time() + 30]})
    return run


def is_due_after_looking(run, times=2):
    monitor = WorkerMonitor("this worker")
    for _ in range(times):
        monitor.look()
        time.sleep(0.02)
    return Run.objects.get(pk=run.pk).due_at <= timezone.now()


def test_a_free_lock_file_hands_over_the_run_and_its_slots_at_once(engine, dying, other, sessions):
    run = cut_off(engine, dying, other, BILLING)
    assert not is_due_after_looking(run), "its process lives, whatever became of its session"
    other._file.close()
    assert is_due_after_looking(run, times=1)
    assert not any(Pace.objects.values_list("lanes", flat=True))
    assert not Worker.objects.exists() and not lock_file(other.name).exists()
    assert (engine.work_ahead(run).state, engine.charged()) == ("succeeded", names(3))


@pytest.mark.parametrize("doubt", ["a copy of the file", "no file", "another machine"])
def test_only_the_very_file_on_the_same_machine_proves_a_death(engine, dying, other, sessions, monkeypatch, doubt):
    run, path = cut_off(engine, dying, other, BILLING), lock_file(other.name)
    sessions.add(presence.session_key(other.name))
    if doubt == "another machine":
        other._file.close()
        monkeypatch.setattr(presence, "_machine", lambda: "elsewhere")
    else:
        moved = path.rename(path.with_suffix(".moved"))
        if doubt == "a copy of the file":
            shutil.copy(moved, path)
    assert not is_due_after_looking(run)


@pytest.mark.parametrize(("workflow", "taken"), [(BILLING, True), (flow(hook()), False)], ids=["keyed", "unkeyed"])
def test_a_session_that_stays_closed_hands_over_only_what_is_safe_to_resend(
    engine, dying, other, sessions, workflow, taken
):
    run = cut_off(engine, dying, other, workflow)
    lock_file(other.name).unlink()
    assert not is_due_after_looking(run, times=1), "it may be connecting again"
    assert is_due_after_looking(run) == taken


def test_a_worker_that_is_unsure_of_its_session_starts_no_call(engine, provider, monkeypatch):
    engine.connect("stripe", "stripe", concurrency=1)
    monkeypatch.setattr(Presence, "is_sure", lambda self: not provider.calls)
    run = engine.grant(engine.submit(BILLING, rows=customers(3)))
    with worker_pool():
        wait_for(lambda: provider.calls and not Run.objects.get().leased)
    assert (provider.calls, run.tally["succeeded"], run.tally["pending"]) == (1, 1, 2)


def test_a_worker_is_sure_only_just_after_it_has_seen_its_sessions_lock(other, monkeypatch):
    monkeypatch.setattr(presence, "TRUST_S", 0)
    in_another_thread(other.keep)
    assert other.is_sure() == (connection.vendor == "sqlite")


def test_workers_that_share_a_host_name_and_a_process_id_are_told_apart(engine):
    with worker_pool(1), worker_pool(1):
        wait_for(lambda: Worker.objects.count() == 2)
    assert not Worker.objects.exists()
