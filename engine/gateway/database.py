"""Run the gateway's database jobs on a few threads, and let calls that wait together share one transaction."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.db import Error as DatabaseError
from django.db import connection

log = logging.getLogger(__name__)
T = TypeVar("T")
Item = TypeVar("Item")

_BATCH = 32  # the first of a batch waits for the last, and its time to send is running


@dataclass(eq=False)
class _Job:
    work: Callable[[list[Any]], Sequence[Any]]
    item: Any = None
    group: Hashable = None
    claims: Collection[str] = ()
    future: Future[Any] = field(default_factory=Future)


class Database:
    """The threads that hold a gateway's database connections. With 0, each job runs alone in its caller's thread.

    Every job must be safe to repeat: the first failure may be only that of a connection which had gone stale.
    """

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "planpin-gateway") if threads else None
        self._waiting: dict[uuid.UUID, list[_Job]] = {}  # a run is here for as long as a thread serves it
        self._lock = threading.Lock()

    def run(self, work: Callable[[], T]) -> T:
        def submit() -> Future[T]:
            job = _Job(lambda _: [work()])
            if self._threads:
                self._threads.submit(self._run, [job])
            else:
                self._run([job])
            return job.future

        return _patiently(submit, 0)

    def run_batched(
        self,
        run_id: uuid.UUID,
        work: Callable[[list[Item]], Sequence[T]],
        item: Item,
        group: Hashable,
        *,
        claims: Collection[str] = (),
        patience_s: float = 0,
    ) -> T:
        """Give `work` this item together with others that wait, and return this one's result. A run's take turns.

        A batch has one `work` and one `group`, and no claim twice. `work` is one transaction: if it raises, each item
        of the batch is tried alone.
        """

        def submit() -> Future[T]:
            job = _Job(work, item, group, claims)
            with self._lock:
                if self._threads is None:
                    self._run([job])
                elif run_id in self._waiting:
                    self._waiting[run_id].append(job)
                else:
                    self._threads.submit(self._serve, run_id)
                    self._waiting[run_id] = [job]
            return job.future

        return _patiently(submit, patience_s)

    def close(self) -> None:
        if self._threads:
            self._threads.submit(lambda: connection.close())
            self._threads.shutdown()

    def _serve(self, run_id: uuid.UUID) -> None:
        """Run a run's next batch. If more wait, queue again, behind other runs."""
        assert self._threads
        while True:
            with self._lock:
                batch, self._waiting[run_id] = _next_batch(self._waiting[run_id])
            self._run(batch)
            with self._lock:
                if not self._waiting[run_id]:
                    del self._waiting[run_id]
                    return
            try:
                self._threads.submit(self._serve, run_id)
                return
            except RuntimeError:  # the process is ending, and calls that have left must still be recorded
                continue

    def _run(self, jobs: list[_Job]) -> None:
        try:
            results = jobs[0].work([job.item for job in jobs])
        except BaseException as error:
            if self._threads and isinstance(error, DatabaseError):
                connection.close()
            if len(jobs) == 1:
                return jobs[0].future.set_exception(error)
            for job in jobs:
                self._run([job])
        else:
            for job, result in zip(jobs, results, strict=True):
                job.future.set_result(result)
        return None


def _next_batch(jobs: list[_Job]) -> tuple[list[_Job], list[_Job]]:
    """Split off the oldest job, with those that can join it."""
    batch, rest, claimed = list[_Job](), list[_Job](), set[str]()
    for job in jobs:
        alike = (job.work, job.group) == (jobs[0].work, jobs[0].group)
        if alike and len(batch) < _BATCH and claimed.isdisjoint(job.claims):
            batch.append(job)
            claimed.update(job.claims)
        else:
            rest.append(job)
    return batch, rest


def _patiently(submit: Callable[[], Future[T]], patience_s: float) -> T:
    give_up_at, pause_s = time.monotonic() + patience_s, 0
    while True:
        try:
            return submit().result()
        except DatabaseError:
            if pause_s and time.monotonic() >= give_up_at:
                log.exception("The database does not answer the gateway.")
                raise
            time.sleep(pause_s)
            pause_s = 1
