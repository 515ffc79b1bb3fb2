"""The mutation run: breaks the ledger, the gate and the dispatcher in small ways, and lists what no test notices.

    python -m tests.mutation --sample 300 --seed 1

The tests first run once, to learn which of them each mutant would disturb. Each mutant then gets a fork of that warm
process, and the likeliest of those tests, until one fails or their `--seconds` of CPU time are used up.
"""

import argparse
import gc
import os
import random
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from tests.mutation import mutants

TARGETS = ["engine/ledger/*.py", "engine/planning/gate.py", "engine/worker/gate.py", "engine/worker/dispatch/*.py"]
TESTS = [
    "tests/engine/runs",
    "tests/engine/actions/test_in_runs.py",
    "tests/faults",
    "-m",
    "not processes and not slow",
]


def passes(test, following):
    return not any(report.failed for report in runtestprotocol(test, log=False, nextitem=following))


class MutationRun:
    def __init__(self, options):
        self.options = options
        self.all = [each for name in TARGETS for path in sorted(Path().glob(name)) for each in mutants.mutants_of(path)]
        wanted = [mutant for mutant in self.all if re.search(options.only, str(mutant))]
        self.chosen = random.Random(options.seed).sample(wanted, min(options.sample or len(wanted), len(wanted)))
        self.disturbs, self.cpu_s, self.wall_s = defaultdict(list), {}, {}
        self.kills = Counter()  # by function and test
        self.verdicts = {}

    def pytest_runtestloop(self, session):
        self.learn(session.items)
        forks = {}
        for mutant in self.chosen:
            if len(forks) == self.options.jobs:
                self.collect(forks)
            self.start(mutant, forks)
        while forks:
            self.collect(forks)
        return True

    def learn(self, tests):
        disturbed = set()
        mutants.watch(self.all, disturbed)
        for test, following in zip(tests, [*tests[1:], None], strict=True):
            cpu, wall = time.process_time(), time.monotonic()
            if passes(test, following):
                self.cpu_s[test], self.wall_s[test] = time.process_time() - cpu, time.monotonic() - wall
                for mutant in disturbed:
                    self.disturbs[mutant].append(test)
            else:
                print(f"\nleft out, since it fails as the code stands: {test.nodeid}")
            disturbed.clear()
        for path in {mutant.path for mutant in self.all}:
            mutants.restore(path)
        gc.freeze()

    def likeliest(self, mutant):
        """A likely test is quick, and has killed in this function or goes where few others go in this file."""
        rarity = Counter()
        for other, tests in self.disturbs.items():
            if other.path == mutant.path:
                for test in tests:
                    rarity[test] += (3 if other.function == mutant.function else 1) / len(tests)

        def promise(test):
            return (rarity[test] + self.kills[mutant.function, test]) / (self.cpu_s[test] + 0.1)

        chosen, left_s = [], self.options.seconds
        for test in sorted(self.disturbs.get(mutant, ()), key=promise, reverse=True):
            if self.cpu_s[test] <= left_s or not chosen:
                chosen.append(test)
                left_s -= self.cpu_s[test]
        return chosen

    def start(self, mutant, forks):
        tests = self.likeliest(mutant)
        reader, writer = os.pipe()
        sys.stdout.flush()
        if pid := os.fork():
            os.close(writer)
            forks[pid] = mutant, tests, reader
            return
        try:
            os._exit(self.try_on(mutant, tests, writer))
        finally:
            os._exit(2)

    def try_on(self, mutant, tests, progress):
        """In the fork. Returns its exit status: 1 if a test fails. One that hangs is ended by a timer's signal."""
        from django.db import connection

        connection.settings_dict["TEST"]["NAME"] += f".{os.getpid()}"
        mutants.apply(mutant)
        for test, following in zip(tests, [*tests[1:], tests[0]] if tests else [], strict=True):
            os.write(progress, b".")
            signal.setitimer(signal.ITIMER_PROF, 3 * self.cpu_s[test] + 2)
            signal.setitimer(signal.ITIMER_REAL, 5 * self.wall_s[test] + 15)
            if not passes(test, following if following is not test else None):
                return 1
        return 0

    def collect(self, forks):
        pid, status = os.wait()
        if pid not in forks:
            return
        mutant, tests, reader = forks.pop(pid)
        tried, status = len(os.read(reader, 65536)) if tests else 0, os.waitstatus_to_exitcode(status)
        os.close(reader)
        assert status != 2, f"the run itself failed on {mutant}"
        if status:
            self.kills[mutant.function, tests[tried - 1]] += 1
            self.verdicts[mutant] = "killed" if status == 1 else "killed by a hang"
        else:
            self.verdicts[mutant] = "survived"
            print(f"\nsurvived {tried} of {len(self.disturbs.get(mutant, ()))} tests: {mutant}", end="")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sample", type=int, help="how many mutants to try; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression that a mutant's description must match")
    parser.add_argument("--seconds", type=float, default=3, help="CPU time for the tests of one mutant")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("tests", nargs="*", default=TESTS, help="arguments for pytest")
    run = MutationRun(parser.parse_args())
    status = pytest.main(["-q", "--tb=no", *run.options.tests], [run])
    print(f"{len(run.verdicts)} of {len(run.all)} mutants: {dict(Counter(run.verdicts.values()))}")
    sys.exit(status)
