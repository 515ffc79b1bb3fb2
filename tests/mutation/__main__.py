"""The mutation run: breaks the ledger, the gate and the dispatcher in small ways, and lists what no test notices.

    python -m tests.mutation [--sample 400] [--only budgets.py] [--seconds 60]

Each trial is one test in a fork of this warm process. There are three rounds:

1. Each test runs once, to learn which mutants would change a value or skip a statement in it.
2. Each mutant faces, alone, the likeliest few of those tests.
3. Each test faces all the mutants left that it reaches, many at once, and in halves if it fails. One mutant can hide
   another there, which can make a false survivor but not a false kill.

What it has learnt is kept in .pytest_cache, so it goes on where it stopped, and tries a new test only on survivors.
After changing the source or a test, pass --afresh.
"""

import argparse
import contextlib
import gc
import json
import math
import os
import re
import signal
import sys
import time
from collections import Counter, defaultdict
from hashlib import sha256
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from tests.mutation import mutants

TARGETS = ["engine/ledger/*.py", "engine/planning/gate.py", "engine/worker/gate.py", "engine/worker/dispatch/*.py"]
TESTS = ["tests/engine/runs", "tests/engine/gateway", "tests/engine/actions/test_in_runs.py", "tests/faults"]
TESTS += ["tests/engine/planning/test_gate.py", "-m", "not (processes or slow or postgres)"]
WARM_UP = "tests/engine/runs/test_grants.py"
KEPT = Path(".pytest_cache/mutation.json")
ALONE_S = 1.0  # of tests for each mutant in the second round
FORK_S = 0.1


class OutOfTime(Exception):
    pass


class MutationRun:
    def __init__(self, options):
        self.options, self.stop_at = options, time.monotonic() + options.seconds
        kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
        self.hints = kept.get("hints", {}) | kept.get("killers", {})
        kept = {} if options.afresh else kept
        self.learnt = kept.get("learnt", {})  # by test: its seconds, and the mutants that it reaches
        self.killers = kept.get("killers", {})  # by mutant
        self.passed = defaultdict(list, kept.get("passed", {}))  # by mutant: the tests that did not notice it
        self.answer = None  # in a fork: the file for its result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        self.tests = {test.nodeid: test for test in session.items}
        self.all = mutants.install(path for pattern in TARGETS for path in sorted(Path().glob(pattern)))
        wanted = [name for name in self.all if re.search(self.options.only, name)]
        self.chosen = sorted(wanted, key=lambda name: sha256(name.encode()).digest())[: self.options.sample]
        warming = [test for test in session.items if test.nodeid.startswith(WARM_UP)][:3]
        for test, following in zip(warming, [*warming[1:], None], strict=False):
            runtestprotocol(test, log=False, nextitem=following)
        gc.freeze()
        try:
            self.learn()
            self.try_alone()
            self.try_together()
            self.report()
        except OutOfTime:
            print(f"\nOut of time, with {len(self.learnt)} tests learnt and {len(self.killers)} mutants killed.")
        finally:
            KEPT.parent.mkdir(exist_ok=True)
            KEPT.write_text(json.dumps({key: vars(self)[key] for key in ("hints", "learnt", "killers", "passed")}))
        return True

    def learn(self):
        for test in self.tests:
            if test not in self.learnt:
                self.learnt[test] = self.trial(test, ()) or {"reaches": []}
                if "cpu_s" not in self.learnt[test]:
                    print(f"\nLeft out, since it fails as the code stands: {test}")
        self.reached_by = defaultdict(list)
        for test in self.tests:
            for name in self.learnt[test]["reaches"]:
                self.reached_by[name].append(test)

    def cost_s(self, test):
        return self.learnt[test].get("wall_s", 0) + FORK_S

    def try_alone(self):
        """A likely test is quick, and has killed in this function or goes where few others go in this file."""
        rarity = defaultdict(Counter)
        for name, mutant in self.all.items():
            for test in self.reached_by[name]:
                rarity[mutant.path][test] += 1 / len(self.reached_by[name])
                rarity[mutant.path, mutant.function][test] += 2 / len(self.reached_by[name])
        for name in self.chosen:
            if name in self.killers or self.passed[name]:
                continue
            _, path, function, _ = self.all[name]
            kills = Counter(test for dead, test in self.killers.items() if dead.startswith(f"{path} {function}:"))
            promise = {
                test: (rarity[path][test] + rarity[path, function][test] + kills[test] + 0.1) / self.cost_s(test)
                for test in self.reached_by[name]
            }
            if self.hints.get(name) in promise:
                promise[self.hints[name]] = math.inf
            left_s = ALONE_S
            for test in sorted(promise, key=promise.get, reverse=True):
                self.face(test, [name])
                if name in self.killers or (left_s := left_s - self.cost_s(test)) < 0:
                    break

    def try_together(self):
        """The tests that go where few others go come first, so that a run that is cut short has said the most."""
        chosen = set(self.chosen)

        def waiting_for(test):
            alive = (name for name in self.learnt[test]["reaches"] if name in chosen and name not in self.killers)
            return [name for name in alive if test not in self.passed[name]]

        def promise(test):
            return sum(1 / len(self.reached_by[name]) for name in waiting_for(test)) / self.cost_s(test)

        for test in sorted(self.tests, key=promise, reverse=True):
            groups, on_its_line = defaultdict(list), Counter()
            for name in waiting_for(test):
                line = self.all[name].path, self.all[name].line
                groups[on_its_line[line]].append(name)
                on_its_line[line] += 1
            for group in groups.values():
                self.face(test, group)

    def face(self, test, names):
        if self.trial(test, names):
            for name in names:
                self.passed[name].append(test)
        elif len(names) == 1:
            self.killers[names[0]] = test
        else:
            self.face(test, names[: len(names) // 2])
            self.face(test, names[len(names) // 2 :])

    def trial(self, test, names):
        """Run a test with these mutants on. Returns what it took and reached, or None if it fails or hangs."""
        from django.conf import settings

        if time.monotonic() > self.stop_at:
            raise OutOfTime
        answer = settings.PLANPIN_HOME / "trial.json"
        answer.write_text("null")
        sys.stdout.flush()
        if fork := os.fork():
            os.waitpid(fork, 0)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(fork, signal.SIGKILL)  # whatever its test had started
            for log in settings.PLANPIN_HOME.glob("test.sqlite3-*"):
                log.unlink()
            return json.loads(answer.read_text())
        try:
            os.setsid()
            usual = self.learnt.get(test, {"cpu_s": 60, "wall_s": 60})
            signal.setitimer(signal.ITIMER_PROF, 3 * usual["cpu_s"] + 1)
            signal.setitimer(signal.ITIMER_REAL, 5 * usual["wall_s"] + 5)
            mutants.switch_on(names)
            self.answer, self.started_at = answer, time.monotonic()
            runtestprotocol(self.tests[test], log=False)
        finally:
            os._exit(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        """A fork ends as soon as its test has an outcome, with no report and no teardown."""
        if self.answer and call.excinfo:
            os._exit(1)
        if self.answer and call.when == "call":
            took = {"cpu_s": time.process_time(), "wall_s": time.monotonic() - self.started_at}
            self.answer.write_text(json.dumps(took | {"reaches": sorted(mutants.disturbed)}))
            os._exit(0)

    def report(self):
        alive = [self.all[name] for name in self.chosen if name not in self.killers]
        for name, path, _, line in sorted(alive, key=lambda mutant: (mutant.path, mutant.line)):
            faced = f"{len(self.passed[name])} of {len(self.reached_by[name])} tests"
            print(f"\n{name.replace(str(path), f'{path}:{line}')} [{faced}]", end="")
        unreached = sum(not self.reached_by[mutant.name] for mutant in alive)
        print(f"\nOf {len(self.all)} mutants {len(self.chosen)} were tried and {len(alive)} survive.", end=" ")
        print(f"In {unreached} of those, no test meets a difference.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sample", type=int, help="try only so many, the first by the hashes of their names")
    parser.add_argument("--only", default="", help="a regular expression that a mutant's name must match")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--afresh", action="store_true", help="keep only which test to try first on each mutant")
    parser.add_argument("tests", nargs="*", default=TESTS, help="arguments for pytest")
    run = MutationRun(parser.parse_args())
    sys.exit(pytest.main(["-q", "--tb=no", *run.options.tests], [run]))
