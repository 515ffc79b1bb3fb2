"""The same calls to a loopback sink, 32 at a time, by Planpin and by the alternatives, in interleaved rounds.

    python -m tests.benchmarks.speed [--calls N] [--rounds N] [--peers PYTHON] [--only TEXT]

`--peers` is an interpreter that has urllib3, dbos and temporalio; Temporal's `temporal` must be on the PATH too.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from tests.benchmarks.bench import scratch, sink
from tests.support.services import ROOT, Postgres, Redis

DELAYS_MS = (0, 50)


class Contender(NamedTuple):
    module: str
    argument: str = ""
    postgres: bool = False
    peer: bool = False
    share_of_calls: float = 1


CONTENDERS = {
    "Nothing recorded": Contender("nothing_recorded"),
    "Planpin, SQLite": Contender("planpin", "sink.pay"),
    "Planpin, PostgreSQL": Contender("planpin", "sink.pay", postgres=True),
    "Planpin, SQLite, not idempotent": Contender("planpin", "sink.pay_once"),
    "Planpin, PostgreSQL, not idempotent": Contender("planpin", "sink.pay_once", postgres=True),
    "Celery, a task for each call": Contender("celery_tasks", postgres=True),
    "DBOS, steps": Contender("dbos_steps", postgres=True, peer=True),
    "Temporal, local activities": Contender("temporal_activities", "local", peer=True),
    "Temporal, activities": Contender("temporal_activities", peer=True, share_of_calls=0.25),
    "Stripe SDK, nothing recorded": Contender("nothing_recorded", "stripe.charge_create"),
    "Stripe SDK, Planpin, SQLite": Contender("planpin", "stripe.charge_create"),
}

# Against whom, at which delay, which of Planpin's rows, and the ratio that it must reach.
TARGETS = [
    ("Nothing recorded", 50, "", 0.85),
    ("Nothing recorded", 0, "", 0.6),
    ("Nothing recorded", 50, ", not idempotent", 0.6),
    ("Celery, a task for each call", 0, "", 1.8),
    ("DBOS, steps", 0, "", 1.8),
    ("Temporal, activities", 50, "", 4),
    ("Temporal, local activities", 0, "", 1.3),
]


def measure(contender, url, options, database, broker):
    with scratch() as (folder, path):
        env = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "CELERY_BROKER_URL")}
        env |= {"PYTHONPATH": path, "PLANPIN_HOME": str(folder)}
        if contender.postgres:
            env |= {"DATABASE_URL": database.new_database(), "CELERY_BROKER_URL": broker.url}
        python, calls = options.peers if contender.peer else sys.executable, options.calls * contender.share_of_calls
        command = [python, "-m", f"tests.benchmarks.contenders.{contender.module}", url, str(int(calls))]
        done = subprocess.run(
            [*command, *contender.argument.split()], env=env, cwd=ROOT, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"rate"')))


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calls", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers")
    parser.add_argument("--only", default="", help="Only the contenders whose name has this in it.")
    options = parser.parse_args()
    chosen = {name: c for name, c in CONTENDERS.items() if options.only in name and (options.peers or not c.peer)}
    results = defaultdict(list)
    with Postgres() as database, Redis() as broker:
        for _ in range(options.rounds):
            for delay in DELAYS_MS:
                with sink(delay) as url:
                    for name, contender in chosen.items():
                        results[name, delay].append(measure(contender, url, options, database, broker))
                        print(name, delay, results[name, delay][-1], file=sys.stderr)
    print("| Calls a second: median (lowest to highest) | 0 ms | 50 ms | Peak memory |\n|---|---|---|---|")
    for name in chosen:
        rates = [[result["rate"] for result in results[name, delay]] for delay in DELAYS_MS]
        cells = [f"{median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})" for each in rates]
        peak = max(result["peak_mb"] for delay in DELAYS_MS for result in results[name, delay])
        print(f"| {name} | {' | '.join(cells)} | {peak:.0f} MB |")
    print_ratios({key: median(result["rate"] for result in rounds) for key, rounds in results.items()})


def print_ratios(rates):
    print("\n| Planpin against | SQLite | PostgreSQL | Must reach |\n|---|--:|--:|--:|")
    for rival, delay, kind, least in TARGETS:
        keys = [(name, delay) for name in (rival, f"Planpin, SQLite{kind}", f"Planpin, PostgreSQL{kind}")]
        if all(key in rates for key in keys):
            theirs, *ours = (rates[key] for key in keys)
            ratios = [*(rate / theirs for rate in ours), least]
            cells = [f"{ratio:.0%}" if least < 1 else f"{ratio:.1f}×" for ratio in ratios]
            print(f"| {rival}, {delay} ms{kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
