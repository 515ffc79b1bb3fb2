"""What the benchmarks share: a sink in a process of its own, a path that has the plug-in, and a fair clock."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.benchmarks import provider
from tests.support.services import ROOT


@contextmanager
def sink(delay_ms):
    command = [sys.executable, "-m", "tests.benchmarks.sink", str(delay_ms)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def scratch():
    """A folder, and the PYTHONPATH that processes working in it need."""
    with tempfile.TemporaryDirectory(prefix="planpin-benchmark-") as folder:
        provider.install(Path(folder))
        yield Path(folder), os.pathsep.join([str(ROOT), folder])


class Side(NamedTuple):
    """A job in other processes. `ended_at` gives the time of its end, once it has one."""

    pids: list[int]
    start: Callable[[], object]
    ended_at: Callable[[], float | None]

    def signal(self, number):
        for pid in self.pids:
            os.kill(pid, number)


def time_by_turns(sides, turn_s):
    """Count each side's seconds. They run in short turns, so that the machine's drift falls on all alike.

    A wait for the disk or the database that is under way at the end of a turn is counted only that far.
    """
    spent, unfinished = dict.fromkeys(sides, 0.0), dict(sides)
    try:
        for side in sides.values():
            side.signal(signal.SIGSTOP)
        while unfinished:
            for name, side in list(unfinished.items()):
                side.signal(signal.SIGCONT)
                began = time.time()
                if not spent[name]:
                    side.start()
                time.sleep(turn_s)
                ended_at = side.ended_at()
                side.signal(signal.SIGSTOP)
                # An end that came just after the last look still took nothing of this turn.
                spent[name] += max((ended_at or time.time()) - began, 0)
                if ended_at:
                    del unfinished[name]
    finally:
        for side in sides.values():
            side.signal(signal.SIGCONT)
    return spent


def spread(figures, form):
    return f"{form.format(median(figures))} ({form.format(min(figures))} to {form.format(max(figures))})"
