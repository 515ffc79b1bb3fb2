"""What a small run may cost, and how the runs of one worker share a connection."""

import threading
import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from engine.models import Effect, Pace
from engine.store import crash_points
from engine.worker import lanes
from engine.worker.dispatch import dispatcher
from engine.worker.lanes import Lane, Seat
from tests.support.engine import at_rest, wait_for, worker_pool
from tests.support.flows import FETCH, charge, customers, flow, hook

BILLING = flow(charge("{{ctx.rows}}"))


@pytest.mark.parametrize(
    ("workflow", "most_commits", "most_statements"),
    [(BILLING, 4, 60), (flow(FETCH, charge(bound=20)), 11, 130)],
    ids=["a known list", "a fetched list"],
)
def test_a_small_run_keeps_within_its_budget(
    engine, provider, settings, monkeypatch, workflow, most_commits, most_statements
):
    settings.PLANPIN_REPEAT_DAYS, provider.rows, points = 7, customers(20), []
    monkeypatch.setattr(dispatcher, "_QUIET_S", 60)  # so that a slow machine makes no more commits
    monkeypatch.setattr(dispatcher, "_LAST_LINGER_S", 60)
    engine.connect("stripe", "stripe", concurrency=32)
    run = engine.grant(engine.submit(workflow, rows=provider.rows))
    monkeypatch.setattr(crash_points, "on_reach", points.append)
    with CaptureQueriesContext(connection) as captured:
        engine.work()
    queries = [each["sql"] for each in captured if not each["sql"].startswith(("BEGIN", "COMMIT"))]
    statements = [part for sql in queries for part in sql.split("; ")]
    commits = [point.removeprefix("after ") for point in points if point.startswith("after") and point != "after send"]
    assert (at_rest(run).state, len(provider.charges)) == ("succeeded", 20)
    assert len(commits) <= most_commits, " ".join(commits)
    assert len(statements) <= most_statements, len(statements)


@pytest.mark.parametrize(
    ("node", "name", "kind", "claimed"), [(charge("{{ctx.rows}}"), "stripe", "stripe", 12), (hook(), "crm", "http", 4)]
)
def test_runs_together_claim_no_more_than_one_run_may(engine, provider, monkeypatch, node, name, kind, claimed):
    engine.connect(name, kind, concurrency=4)
    answer, call = threading.Event(), dispatcher.Senders.run
    monkeypatch.setattr(dispatcher.Senders, "run", lambda *dispatch: answer.wait(60) and call(*dispatch))
    runs = [engine.grant(engine.submit(flow(node), rows=customers(2))) for _ in range(8)]
    sending = Effect.objects.filter(state="sending")
    with worker_pool(8):
        wait_for(lambda: sending.count() >= claimed and all(run.steps.get().started_at for run in runs))
        in_doubt_after_a_crash = sending.count()
        answer.set()
        assert {at_rest(run).state for run in runs} == {"succeeded"}
    assert in_doubt_after_a_crash == claimed
    assert not any(Pace.objects.values_list("lanes", flat=True))


def test_calls_go_one_at_a_time_only_while_the_provider_answers_at_once(monkeypatch):
    monkeypatch.setattr(lanes, "_MOSTLY", -1)  # so that every call counts as one that mostly computes
    monkeypatch.setattr(lanes, "_TRIAL_S", 60)
    monkeypatch.setattr(lanes, "_ALONE_S", 60)
    lane, seat, at_once = Lane(), Seat(lambda: None, lambda: None), []
    lane.join(seat, 1)
    lane.room(seat, 4, 0)
    lane.send(seat, [lambda: at_once.append(time.sleep(0.002) or lane._busy)] * 8)
    wait_for(lambda: len(at_once) == 8 and not lane._busy)
    assert set(at_once) == {1}
    monkeypatch.setattr(lanes, "_TRIAL_S", 0.002)
    monkeypatch.setattr(lanes, "_ALONE_S", 0.02)
    lane._alone_until, all_out = 0, threading.Barrier(5, timeout=30)
    lane.send(seat, [lambda: None, *[all_out.wait] * 4])
    all_out.wait()
    lane.leave(seat)


def test_a_run_that_has_claimed_goes_to_the_back_of_the_line():
    lane, woken = Lane(), []
    large, small = (Seat(lambda name=name: woken.append(name), recall=lambda: None) for name in ("large", "small"))
    assert lane.join(large, 1000)
    assert lane.hold(large, lane.room(large, 4, 0), wanted=988, staying=True) == 4
    assert not lane.join(small, 2)
    lane.hold(large, 8 + lane.room(large, 4, 8), wanted=984, staying=True)
    assert lane.room(large, 4, 8) == 0
    lane.hold(large, 8, wanted=984, staying=True)
    assert (woken, lane.room(small, 4, 0)) == (["small"], 4)
