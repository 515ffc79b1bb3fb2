"""The fault run: real workers, PostgreSQL and Redis under a seeded storm, judged by the provider's ledger.

    python -m tests.faults.storm --kills 1000 --seed 1

The seed fixes the order of faults, the workflows and the provider's misbehaviour. The scheduler's timing is its own.
"""

import argparse
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import redis
from celery import Celery

from console.demo.provider import PracticeProvider
from tests.faults.crowd import Crowd
from tests.faults.ledger import judge
from tests.faults.programs import Programs
from tests.support.services import Planpin, Postgres, Redis, eventually

WORKERS = 3
LEASE_S = 1
# A frozen worker wakes after its lease, but before a call that it had begun is given up for lost.
FREEZE_S, CALL_TIMEOUT_S = 2, 4
FAULTS = {
    "kill": 80,
    "freeze": 6,
    "duplicate messages": 6,
    "lose messages": 5,
    "restart Redis": 2,
    "restart PostgreSQL": 1,
}
MISBEHAVIOUR = [None] * 285 + ["drop"] * 5 + ["500"] * 3 + ["429"] * 2 + ["decline"] * 5


class Workers(contextlib.AbstractContextManager):
    def __init__(self, planpin):
        with (planpin.folder / "workers.log").open("w") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            command = [sys.executable, "-m", "tests.faults.nursery"]
            self._nursery = subprocess.Popen(command, env=planpin.env, text=True, start_new_session=True, **pipes)
        self.pids = [self._start() for _ in range(WORKERS)]

    def _start(self):
        print(file=self._nursery.stdin, flush=True)
        return int(self._nursery.stdout.readline())

    def kill(self, which):
        os.kill(self.pids[which], signal.SIGKILL)  # raises if it had died by itself, which it must not
        self.pids[which] = self._start()

    def freeze(self, which):
        os.kill(self.pids[which], signal.SIGSTOP)
        time.sleep(FREEZE_S)
        os.kill(self.pids[which], signal.SIGCONT)

    def __exit__(self, *_):
        os.killpg(self._nursery.pid, signal.SIGKILL)
        self._nursery.communicate()


def misbehaving_provider(seed):
    provider = PracticeProvider().start()
    provider.latency, provider.retry_after = 0.05, "0.2"
    provider.fault = lambda number, params: random.Random(f"{seed} {number}").choice(MISBEHAVIOUR)
    return provider


def strike(fault, dice, workers, database, broker, crowd):
    which = dice.randrange(WORKERS)
    if fault == "kill":
        workers.kill(which)
    elif fault == "freeze":
        workers.freeze(which)
    elif fault == "duplicate messages":
        with Celery(broker=broker.url, set_as_current=False) as app:
            for run_id in list(crowd.runs)[-8:] * 3:
                app.send_task("planpin.advance", [run_id], queue="planpin")
    elif fault == "lose messages":
        with redis.Redis.from_url(broker.url) as client:
            client.delete("planpin", "unacked", "unacked_index")
    else:
        service = broker if fault == "restart Redis" else database
        service.stop()
        service.start()


def storm(folder, kills, seed, pause_s=0.7):
    """Returns what happened, with the list of broken promises under "wrong"."""
    dice, faults, provider, started = random.Random(seed), Counter(), misbehaving_provider(seed), time.monotonic()
    with Postgres() as database, Redis() as broker, contextlib.ExitStack() as stack:
        stack.callback(provider.stop)
        variables = {"DATABASE_URL": database.url, "CELERY_BROKER_URL": broker.url}
        planpin = stack.enter_context(Planpin(folder, PLANPIN_LEASE_SECONDS=str(LEASE_S), **variables))
        planpin.add_connection("stripe", "stripe", provider.url, "--concurrency=12")
        planpin.add_connection("crm", "http", provider.url, "--concurrency=6")
        with psycopg.connect(database.url) as connection:
            connection.execute("UPDATE engine_connection SET timeout_s = %s", [CALL_TIMEOUT_S])
            connection.execute(
                'INSERT INTO engine_budget (name, scope, target, per, period, currency, "limit", created_at) '
                "VALUES ('Everything', 'connection', 'stripe', '', 'month', 'USD', 1e15, now())"
            )
        crowd = Crowd(planpin, provider, seed)
        server = planpin.serve("--no-worker")
        workers = stack.enter_context(Workers(planpin))
        people = stack.enter_context(ThreadPoolExecutor(1)).submit(crowd.act)
        stack.callback(crowd.leave.set)
        eventually(lambda: provider.calls or people.done(), "the first call")
        while faults["kill"] < kills and not people.done():
            time.sleep(dice.uniform(0.2, 1.8) * pause_s)
            [fault] = dice.choices(list(FAULTS), FAULTS.values())
            strike(fault, dice, workers, database, broker, crowd)
            faults[fault] += 1
        crowd.no_more_runs.set()
        people.result(600)
        verdict = judge(planpin, database.url, provider, crowd)
        print(f"Before the program: {dict(faults)} {verdict}", file=sys.stderr)
        programs = Programs(planpin, provider, server, lambda: workers.kill(dice.randrange(WORKERS)))
        verdict["programs"] = programs.storm(max(kills // 25, 3), dice)
        verdict["wrong"] += programs.wrong
    return {"seed": seed, "faults": dict(faults), "minutes": round((time.monotonic() - started) / 60, 1), **verdict}


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options, logs = parser.parse_args(), Path(tempfile.mkdtemp(prefix="planpin-storm-"))
    print(f"The logs are in {logs}", file=sys.stderr)
    report = storm(logs, options.kills, options.seed)
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["wrong"]))
