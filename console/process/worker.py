"""What makes a process a worker: a crew for the runs, and the console's chores."""

from collections.abc import Iterator
from contextlib import contextmanager

from console.approvals.periodic import run_due
from console.notifications.outbox import deliver_due, post_due
from console.process.periodic import Chores
from console.schedules.firing import fire_due
from engine.api import WorkerPool


@contextmanager
def working() -> Iterator[WorkerPool]:
    """Leaving waits for the calls in flight."""
    crew, chores = WorkerPool(), Chores([deliver_due, post_due, run_due, fire_due])
    crew.start()
    chores.start()
    try:
        yield crew
    finally:
        try:
            crew.stop()
        finally:
            chores.stop()
