"""What only real Celery workers on PostgreSQL and Redis can show. Their lease is too long to lapse in a test."""

import shutil
import threading
import time
from contextlib import suppress

import psycopg
import pytest
import redis
from celery import Celery

from tests.console.test_two_ways_to_run import start_run
from tests.support.services import Planpin, Postgres, Redis, eventually

pytestmark = [pytest.mark.processes, pytest.mark.postgres, pytest.mark.redis, pytest.mark.slow]


@pytest.fixture(scope="module")
def site(tmp_path_factory, running_provider):
    """A console, and two workers with a slot each. Each has its own copy of the data folder, as on its own machine."""
    with Postgres() as database, Redis() as broker:
        variables = {"DATABASE_URL": database.url, "CELERY_BROKER_URL": broker.url, "PLANPIN_LEASE_SECONDS": "600"}
        with Planpin(tmp_path_factory.mktemp("several"), **variables) as planpin:
            planpin.add_connection("stripe", "stripe", running_provider.url)
            planpin.author, planpin.approver = (planpin.add_user(role, role) for role in ("author", "approver"))
            planpin.broker, planpin.workers = broker, []
            for number in range(2):
                home = shutil.copytree(planpin.home, planpin.folder / f"home-{number}")
                planpin.workers.append(planpin.spawn("worker", "--concurrency=1", PLANPIN_HOME=str(home)))
            planpin.serve("--no-worker")
            yield planpin


@pytest.fixture
def planpin(site):
    for worker in site.workers:
        if worker.child.poll() is not None:
            worker.start()
    eventually(lambda: len(ask_celery(site, "ping")) == 2, "both workers to answer")
    return site


def ask_celery(planpin, question):
    with Celery(broker=planpin.broker.url, set_as_current=False, fixups=[]) as app, suppress(redis.ConnectionError):
        return getattr(app.control.inspect(limit=2), question)() or {}
    return {}  # the connection was from before a restart


def sql(planpin, statement, *values):
    with psycopg.connect(planpin.env["DATABASE_URL"], autocommit=True) as database:
        return database.execute(statement, values).fetchall()


def holder_of(planpin, run_id):
    [(name,)] = eventually(lambda: sql(planpin, "SELECT leased_to FROM engine_run WHERE id = %s AND leased", run_id))
    return next(worker for worker in planpin.workers if f":{worker.child.pid}:" in name)


def begin(planpin, provider, rows):
    provider.latency = 0.2
    return start_run(planpin, planpin.author, planpin.approver, rows)


def finish(planpin, provider, *runs):
    provider.latency = 0
    assert {planpin.settled(run_id, planpin.author)["state"] for run_id in runs} == {"succeeded"}


def test_celery_sees_the_slice_before_and_after_a_broker_restart(planpin, provider):
    def is_seen_by_celery():
        answer = threading.Event()
        provider.fault = lambda number, params: answer.wait(20) and None
        calls, run_id = provider.calls, begin(planpin, provider, 1)
        eventually(lambda: provider.calls > calls)
        active = [(task["name"], task["args"]) for tasks in ask_celery(planpin, "active").values() for task in tasks]
        answer.set()
        finish(planpin, provider, run_id)
        return ("planpin.advance", [run_id]) in active

    eventually(is_seen_by_celery, "a slice that the sweep did not get to first")
    under_way = begin(planpin, provider, 100)
    planpin.broker.stop()
    planpin.broker.start()
    finish(planpin, provider, under_way)
    eventually(is_seen_by_celery, "Celery to consume again")
    assert provider.calls == len(provider.charges)


def test_the_stop_switch_halts_every_worker(planpin, provider):
    runs = [begin(planpin, provider, 600) for _ in range(2)]
    eventually(lambda: len({holder_of(planpin, run_id) for run_id in runs}) == 2, "a run on each worker")
    sql(planpin, "UPDATE engine_installation SET halted = true RETURNING 1")
    eventually(lambda: not sql(planpin, "SELECT FROM engine_effect WHERE state = 'sending'"), "the calls to be back")
    calls = provider.calls
    time.sleep(1.5)  # each worker reads the switch again in this time
    assert provider.calls == calls < 1200
    sql(planpin, "UPDATE engine_installation SET halted = false RETURNING 1")
    finish(planpin, provider, *runs)
    assert provider.calls == len(provider.charges) == 1200


def test_a_warm_shutdown_hands_the_run_over_and_resends_nothing(planpin, provider):
    run_id = begin(planpin, provider, 300)
    eventually(lambda: provider.calls)
    assert holder_of(planpin, run_id).stop() == 0
    finish(planpin, provider, run_id)
    assert provider.calls == len(provider.charges) == 300


def test_workers_that_lose_their_sessions_and_connect_again_keep_their_runs(planpin, provider):
    run_id = begin(planpin, provider, 200)
    eventually(lambda: provider.calls)
    assert len(sql(planpin, "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")) == 2
    assert planpin.settled(run_id, planpin.author)["state"] == "succeeded"
    assert provider.calls == len(provider.charges) == 200


def test_a_killed_workers_run_is_taken_over_by_its_closed_session(planpin, provider):
    run_id = begin(planpin, provider, 300)
    eventually(lambda: provider.calls)
    holder_of(planpin, run_id).kill()
    finish(planpin, provider, run_id)
    assert len(provider.charges) == 300
