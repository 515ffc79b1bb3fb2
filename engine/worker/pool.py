"""The slices that one process runs: taking them from Celery or the sweep, and keeping their leases alive."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from queue import SimpleQueue

from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from engine.core.errors import MissingKey
from engine.models import Run, Worker
from engine.signals import nudged
from engine.worker.lease import LeaseLost, RunLease, lease_length
from engine.worker.walk import advance

log = logging.getLogger(__name__)

SLOTS = 8
_SWEEP_S = 0.5
_SLICE_S = 3
_BROKER_PATIENCE_S = 2


def _due() -> list[tuple[uuid.UUID, datetime | None]]:
    """List the due runs, longest overdue first, so that one which has just had a slice goes to the back."""
    return list(Run.with_drafts.filter(due_at__lte=timezone.now()).order_by("due_at").values_list("id", "due_at")[:100])


def work_until_idle() -> None:
    """Work in this thread until no run is due. Nothing renews the leases, so no other worker should be running."""
    while due := _due():
        for run_id, _ in due:
            if lease := RunLease.take(run_id, should_yield=lambda: False):
                advance(lease)


class WorkerPool:
    """Runs at most `slots` slices at a time, whoever asks for them.

    With `publish`, which says whether the broker answers, the sweep hands due runs to Celery, whose task calls
    `run_slice`. It runs a slice in a thread of its own only when there is no broker, or a message does not come.
    """

    def __init__(self, slots: int = SLOTS, publish: Callable[[uuid.UUID], bool] | None = None) -> None:
        self._size, self._publish = slots, publish
        self._slots, self._long_jobs = threading.Semaphore(slots), threading.Semaphore(max(slots // 2, 1))
        self._name = f"{socket.gethostname()}:{os.getpid()}"[-200:]
        self._queue: SimpleQueue[uuid.UUID | None] = SimpleQueue()
        self._offered: set[uuid.UUID] = set()
        self._fences: set[tuple[uuid.UUID, int]] = set()
        self._published: dict[tuple[uuid.UUID, datetime | None], float] = {}
        self._others_wait = False
        self._look, self.stopping, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        if not self._publish:
            nudged.connect(self._hear)
        jobs = [*[self._serve] * self._size, self._sweep, self._keep_leases]
        self._threads = [threading.Thread(target=job, name=f"planpin{job.__name__}", daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Return once the calls in flight are back and recorded, and the leases given up."""
        nudged.disconnect(self._hear)
        self.stopping.set()
        self._look.set()
        for _ in range(self._size):
            self._slots.acquire()
        self._stopped.set()
        self._slots.release(self._size)
        for _ in range(self._size):
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def run_slice(self, run_id: uuid.UUID) -> None:
        """Work on a run in the caller's thread, if it is due and no other worker has it."""
        with self._slots:
            self._slice(run_id)

    def _slice(self, run_id: uuid.UUID) -> None:
        ends = time.monotonic() + _SLICE_S

        def should_yield() -> bool:
            return self.stopping.is_set() or (self._others_wait and time.monotonic() > ends)

        def work() -> None:
            if not self.stopping.is_set() and (lease := RunLease.take(run_id, should_yield)):
                lease.long_jobs = self._long_jobs
                self._fences.add((run_id, lease.fence))
                try:
                    advance(lease)
                finally:
                    self._fences.discard((run_id, lease.fence))
                self._look.set()

        _outliving_the_database(work, run_id)

    def _offer(self, run_id: uuid.UUID) -> bool:
        """Hand a run to one of the pool's own threads. False if no slot is free, and the run then stays due."""
        if run_id not in self._offered:
            if self.stopping.is_set() or not self._slots.acquire(blocking=False):
                return False
            self._offered.add(run_id)
            self._queue.put(run_id)
        return True

    def _serve(self) -> None:
        while run_id := self._queue.get():
            try:
                self._slice(run_id)
            finally:
                self._offered.discard(run_id)
                self._slots.release()
        connection.close()

    def _hear(self, run_id: uuid.UUID, **_: object) -> None:
        if not self._others_wait:
            self._offer(run_id)

    def _sweep(self) -> None:
        def sweep() -> None:
            due, now = _due(), time.monotonic()
            self._published = {run: self._published.get(run) or now + self._patience_s(run[0]) for run in due}
            overdue = [run_id for (run_id, _), until in self._published.items() if until <= now]
            self._others_wait = not all([self._offer(run_id) for run_id in overdue])  # noqa: C419

        while not self.stopping.is_set():
            self._look.clear()
            _outliving_the_database(sweep)
            self._look.wait(_SWEEP_S)
        connection.close()

    def _patience_s(self, run_id: uuid.UUID) -> float:
        return _BROKER_PATIENCE_S if self._publish and self._publish(run_id) else 0

    def _keep_leases(self) -> None:
        seen_at = 0.0

        def renew() -> None:
            nonlocal seen_at
            for run_id, fence in self._fences.copy():  # two rows in one statement could deadlock with a revocation
                Run.with_drafts.filter(pk=run_id, fence=fence, leased=True).update(
                    due_at=timezone.now() + lease_length()
                )
            if time.monotonic() - seen_at > 10 or not seen_at:
                alive_until = timezone.now() + timedelta(seconds=30)
                Worker.objects.update_or_create(name=self._name, defaults={"alive_until": alive_until})
                Worker.objects.filter(alive_until__lt=timezone.now() - timedelta(days=1)).delete()
                seen_at = time.monotonic()

        while True:
            _outliving_the_database(renew)
            if self._stopped.wait(min(lease_length().total_seconds() / 4, 5)):
                break
        _outliving_the_database(lambda: Worker.objects.filter(name=self._name).delete())
        connection.close()


def _outliving_the_database(job: Callable[[], object], run_id: uuid.UUID | None = None) -> None:
    """Run a job, and log any error. A lease that it held lapses, and the run is taken up again from the database."""
    about = {"run": str(run_id)} if run_id else {}
    try:
        job()
    except LeaseLost:
        log.warning("Another worker has taken over this run.", extra=about)
    except DatabaseError as error:
        log.warning("The database does not answer: %s", str(error).partition("\n")[0], extra=about)
        connection.close()
    except MissingKey as error:
        log.error("%s", error, extra=about)
    except Exception:
        log.exception("A worker met an error that it did not expect.", extra=about)
