"""Make a process a worker: start a pool for the runs, and the console's periodic jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

from console.approvals.periodic import run_due
from console.delivery.outbox import deliver_due, post_due
from console.process.periodic import PeriodicJobs
from console.schedules.firing import fire_due
from console.statements.making import make_due
from engine.api import SLOTS, WorkerPool


@contextmanager
def working(slots: int = SLOTS, publish: Callable[[UUID], bool] | None = None) -> Iterator[WorkerPool]:
    """Work for as long as the block lasts. Leaving it waits for the calls in flight."""
    pool, jobs = WorkerPool(slots, publish), PeriodicJobs([deliver_due, post_due, run_due, fire_due, make_due])
    pool.start()
    jobs.start()
    try:
        yield pool
    finally:
        try:
            pool.stop()
        finally:
            jobs.stop()
