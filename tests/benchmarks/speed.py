"""The same calls to a loopback sink, 32 at a time, by Planpin and by the alternatives, in interleaved rounds.

    python -m tests.benchmarks.speed [CASE ...] [--rounds N] [--peers PYTHON] [--beside CHECKOUT] [--only TEXT]

The cases are small, big and once, which are the default, and big-50, peers, peers-50 and stripe.
`--peers` adds Celery and DBOS, and is an interpreter that has urllib3 and dbos.
The two `peers` cases need temporalio in it too, and Temporal's `temporal` on the PATH.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.benchmarks.bench import scratch, sink, spread
from tests.benchmarks.calls import AT_A_TIME
from tests.support.services import ROOT, Postgres, Redis


class Contender(NamedTuple):
    module: str
    variant: str = ""
    postgres: bool = False
    peer: bool = False
    share_of_calls: float = 1
    checkout: Path = ROOT


class Case(NamedTuple):
    title: str
    delay_ms: int
    calls: int
    rivals: tuple[str, ...] = ("Nothing recorded",)
    action: str = "sink.pay"
    per_run: int = sys.maxsize


RIVALS = {
    "Nothing recorded": Contender("nothing_recorded"),
    "Stripe SDK, nothing recorded": Contender("nothing_recorded", "stripe.charge_create"),
    "DBOS": Contender("dbos_steps", postgres=True, peer=True),
    "DBOS, queue": Contender("dbos_steps", "queue", postgres=True, peer=True, share_of_calls=0.16),
    "Celery": Contender("celery_tasks", postgres=True, share_of_calls=0.5),
    "Temporal, local activities": Contender("temporal_activities", "local", peer=True),
    "Temporal, activities": Contender("temporal_activities", peer=True, share_of_calls=0.25),
}
PEERS = ("DBOS", "DBOS, queue", "Celery", "Temporal, local activities", "Temporal, activities")
CASES = {
    "small": Case("200 runs of 20 calls, 50 ms", 50, 4000, ("Nothing recorded", *PEERS[:3]), per_run=20),
    "big": Case("One run, 0 ms", 0, 3000),
    "once": Case("One run, not idempotent, 50 ms", 50, 2400, action="sink.pay_once"),
    "big-50": Case("One run, 50 ms", 50, 3000),
    "peers": Case("One run against the others, 0 ms", 0, 3000, PEERS),
    "peers-50": Case("One run against the others, 50 ms", 50, 3000, PEERS),
    "stripe": Case(
        "One run through Stripe's SDK, 0 ms", 0, 10_000, ("Stripe SDK, nothing recorded",), "stripe.charge_create"
    ),
}


def contenders_in(case, options):
    """The rivals and the Planpins that take part, each by name."""
    rivals = {name: RIVALS[name] for name in case.rivals if options.peers or name not in PEERS}
    checkouts = {"Planpin": ROOT} | {path.name: path.resolve() for path in options.beside}
    planpins = {
        f"{name}, {database}": Contender("planpin", case.action, database != "SQLite", checkout=checkout)
        for name, checkout in checkouts.items()
        for database in ("SQLite", "PostgreSQL")
    }
    return rivals, {name: each for name, each in planpins.items() if options.only in name}


class Field(ExitStack):
    """The servers and the contenders' processes, each started when it is first needed and kept to the end."""

    def __init__(self, peers):
        super().__init__()
        self._peers, self._warm = peers, set()
        self._server = cache(lambda start, *arguments: self.enter_context(start(*arguments)))
        self._process = cache(self._start)

    def _start(self, contender):
        folder, path = self.enter_context(scratch())
        for package in ("engine", "console"):  # the working directory comes first on the path
            (folder / package).symlink_to(contender.checkout / package)
        env = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "CELERY_BROKER_URL")}
        env |= {"PYTHONPATH": path, "PLANPIN_HOME": str(folder)}
        if contender.postgres:
            env["DATABASE_URL"] = self._server(Postgres).new_database()
        if contender.module == "celery_tasks":
            env["CELERY_BROKER_URL"] = self._server(Redis).url
        python = self._peers if contender.peer else sys.executable
        command = [python, "-m", f"tests.benchmarks.contenders.{contender.module}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return self.enter_context(subprocess.Popen(command, env=env, cwd=folder, **pipes))

    def measure(self, contender, case):
        if (contender, case) not in self._warm:
            self._warm.add((contender, case))
            self.measure_calls(contender, case, 4 * AT_A_TIME)
        return self.measure_calls(contender, case, int(case.calls * contender.share_of_calls))

    def measure_calls(self, contender, case, calls):
        process = self._process(contender._replace(variant="", share_of_calls=1))
        task = [self._server(sink, case.delay_ms), calls, case.per_run, contender.variant]
        print(json.dumps(task), file=process.stdin, flush=True)
        answer = next((line for line in process.stdout if line.startswith('{"rate"')), None)
        return json.loads(answer) if answer else sys.exit(f"{contender.module} stopped.")


def print_case(case, rivals, results):
    """Each ratio is taken within a round, so that the machine's drift falls on both of its sides."""
    against = "".join(f" Against {name} |" for name in rivals)
    print(f"\n| {case.title} | Calls a second | CPU for a call, ms |{against}\n|---|{'--:|' * (len(rivals) + 2)}")
    for name, rounds in results.items():
        cells = [spread([each["rate"] for each in rounds], "{:,.0f}")]
        cells.append(f"{median(each['cpu_ms'] for each in rounds):.2f}" if name not in PEERS else "")
        for rival in rivals:
            ratios = [ours["rate"] / theirs["rate"] for ours, theirs in zip(rounds, results[rival], strict=True)]
            cells.append("" if name in rivals else spread(ratios, "{:.2f}×" if rival in PEERS else "{:.0%}"))
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its servers are stopped too
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["small", "big", "once"], metavar="CASE")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--beside", type=Path, action="append", default=[], help="Another checkout to measure too.")
    parser.add_argument("--only", default="", help="Only the Planpins whose name has this in it, such as SQLite.")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is called {unknown.pop()}")
    cases, results = [CASES[name] for name in options.cases], defaultdict(lambda: defaultdict(list))
    with Field(options.peers) as field:
        for number in range(options.rounds):
            for case in cases:
                rivals, planpins = contenders_in(case, options)
                for name, contender in list((rivals | planpins).items())[:: -1 if number % 2 else 1]:
                    results[case][name].append(field.measure(contender, case))
                    print(f"{case.title}: {name}: {results[case][name][-1]}", file=sys.stderr)
    print(f"Medians of {options.rounds} rounds, with the lowest and the highest.")
    for case in cases:
        print_case(case, contenders_in(case, options)[0], results[case])


if __name__ == "__main__":
    main()
