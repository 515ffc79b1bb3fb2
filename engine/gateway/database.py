"""Run the gateway's database jobs on a few threads, and let calls that wait together share one commit."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from django.db import Error as DatabaseError
from django.db import connection, transaction

log = logging.getLogger(__name__)
T = TypeVar("T")

_JOBS_IN_A_COMMIT = 16  # the first waits for the last, and its time to send is running


class Group(NamedTuple):
    """Jobs that take the same locks in the same order, so that sharing a transaction cannot deadlock."""

    run_id: uuid.UUID
    connection: str


@dataclass
class _Job:
    work: Callable[[], Any]
    undo: Callable[[Any], object] | None
    future: Future[Any] = field(default_factory=Future)


class Database:
    """The threads that hold a gateway's database connections. With 0, each job runs alone in its caller's thread."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "planpin-gateway") if threads else None
        self._turns = [threading.Lock() for _ in range(64)]
        self._waiting: dict[Group, list[_Job]] = {}
        self._waiting_lock = threading.Lock()

    def run(
        self,
        work: Callable[[], T],
        group: Group | None = None,
        *,
        undo: Callable[[T], object] | None = None,
        patience_s: float = 0,
    ) -> T:
        """Run a job that is safe to repeat. The first failure may be only that of a connection which had gone stale.

        A job of a `group` is one atomic block. Those of a run take turns, and none returns before it is committed.
        If a shared commit fails, `undo` gets the job's result, to take back what it has changed in memory.
        """
        give_up_at, pause_s = time.monotonic() + patience_s, 0
        while True:
            try:
                result: T = self._submit(_Job(work, undo), group).result()
                return result
            except DatabaseError:
                if pause_s and time.monotonic() >= give_up_at:
                    log.exception("The database does not answer the gateway.")
                    raise
                time.sleep(pause_s)
                pause_s = 1

    def close(self) -> None:
        if self._threads:
            self._threads.submit(lambda: connection.close())
            self._threads.shutdown()

    def _submit(self, job: _Job, group: Group | None) -> Future[Any]:
        if self._threads and group:
            with self._waiting_lock:
                self._waiting.setdefault(group, []).append(job)
            self._threads.submit(self._run_waiting, group)
        elif self._threads:
            self._threads.submit(self._run_alone, job)
        elif group:
            with self._turn(group):
                self._run_alone(job)
        else:
            self._run_alone(job)
        return job.future

    def _turn(self, group: Group) -> threading.Lock:
        return self._turns[group.run_id.int % len(self._turns)]

    def _run_waiting(self, group: Group) -> None:
        with self._turn(group):
            with self._waiting_lock:
                jobs = self._waiting.pop(group, [])
                if later := jobs[_JOBS_IN_A_COMMIT:]:
                    self._waiting[group], jobs = later, jobs[:_JOBS_IN_A_COMMIT]
            if len(jobs) < 2 or not _run_together(jobs):
                for job in jobs:
                    self._run_alone(job)

    def _run_alone(self, job: _Job) -> None:
        try:
            job.future.set_result(job.work())
        except BaseException as error:
            job.future.set_exception(error)
            if self._threads and isinstance(error, DatabaseError):
                connection.close()


def _run_together(jobs: list[_Job]) -> bool:
    """Run jobs in one transaction, each under its own savepoint. If it fails, no caller has been told anything."""
    results, errors = list[tuple[_Job, Any]](), list[tuple[_Job, BaseException]]()
    try:
        with transaction.atomic():
            for job in jobs:
                try:
                    results.append((job, job.work()))
                except DatabaseError:
                    raise
                except BaseException as error:
                    errors.append((job, error))
            if transaction.get_rollback():  # leaving the block would roll back without a word
                raise transaction.TransactionManagementError("A job has spoiled the transaction.")
    except Exception:
        for job, result in results:
            if job.undo:
                job.undo(result)
        return False
    for job, result in results:
        job.future.set_result(result)
    for job, raised in errors:
        job.future.set_exception(raised)
    return True
