"""The slices that one process runs: taking them from Celery or the sweep, and keeping their leases alive."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from datetime import datetime
from queue import SimpleQueue

from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from engine.core.errors import MissingKey
from engine.models import Run
from engine.signals import run_woken
from engine.store.rows import Prepared
from engine.worker.lanes import Lanes
from engine.worker.lease import LeaseLost, RunLease, lease_length
from engine.worker.presence import TRUST_S, Presence
from engine.worker.takeover import WorkerMonitor
from engine.worker.walk import advance

log = logging.getLogger(__name__)

SLOTS = 8
_SWEEP_S = 0.5
_SLICE_S = 3
_BROKER_PATIENCE_S = 2
_due_by = Prepared(
    lambda now: Run.with_drafts.filter(due_at__lte=now).order_by("due_at").values_list("id", "due_at")[:100]
)


def _due() -> list[tuple[uuid.UUID, datetime | None]]:
    """List the due runs, longest overdue first, so that one which has just had a slice goes to the back."""
    return _due_by(timezone.now())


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
        self._presence = Presence()
        self._lanes = Lanes(self._presence.name, self._presence.is_sure)
        self._queue: SimpleQueue[uuid.UUID | None] = SimpleQueue()
        self._offered: set[uuid.UUID] = set()
        self._fences: set[tuple[uuid.UUID, int]] = set()
        self._published: dict[tuple[uuid.UUID, datetime | None], float] = {}
        self._offering = threading.Lock()
        self._waiting: deque[uuid.UUID] = deque()  # the due runs that the last sweep had no slot for
        self._look, self.stopping, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        if not self._publish:
            run_woken.connect(self._on_wakeup)
        jobs = [*[self._serve] * self._size, self._sweep, self._keep_leases, self._stay_present]
        self._threads = [threading.Thread(target=job, name=f"planpin{job.__name__}", daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Return once the calls in flight are back and recorded, and the leases given up."""
        run_woken.disconnect(self._on_wakeup)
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
        self._offer_waiting()

    def _may_work(self) -> bool:
        return self._presence.is_sure() and not self.stopping.is_set()

    def _slice(self, run_id: uuid.UUID) -> None:
        ends = time.monotonic() + _SLICE_S

        def should_yield() -> bool:
            return not self._may_work() or (bool(self._waiting) and time.monotonic() > ends)

        def work() -> None:
            if self._may_work() and (lease := RunLease.take(run_id, should_yield, self._presence.name)):
                lease.long_jobs, lease.lanes = self._long_jobs, self._lanes
                self._fences.add((run_id, lease.fence))
                try:
                    advance(lease)
                finally:
                    self._fences.discard((run_id, lease.fence))
                if not self._waiting:
                    self._look.set()

        _logging_errors(work, run_id)

    def _offer(self, run_id: uuid.UUID) -> bool:
        """Hand a run to one of the pool's own threads. False if no slot is free, and the run then stays due."""
        if run_id not in self._offered:
            if not self._may_work() or not self._slots.acquire(blocking=False):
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
                self._offer_waiting()
        connection.close()

    def _offer_waiting(self) -> None:
        with self._offering:
            while self._waiting and self._offer(self._waiting[0]):
                self._waiting.popleft()

    def _on_wakeup(self, run_id: uuid.UUID, **_: object) -> None:
        with self._offering:
            if not self._waiting:
                self._offer(run_id)

    def _sweep(self) -> None:
        def sweep() -> None:
            due, now = _due(), time.monotonic()
            self._published = {run: self._published.get(run) or now + self._patience_s(run[0]) for run in due}
            overdue = [run_id for (run_id, _), until in self._published.items() if until <= now]
            with self._offering:
                self._waiting = deque(run_id for run_id in overdue if run_id not in self._offered)
            self._offer_waiting()

        monitor, looked_at = WorkerMonitor(self._presence.name), float("-inf")
        while not self.stopping.is_set():
            self._look.clear()
            if time.monotonic() - looked_at > _SWEEP_S / 2:
                looked_at = time.monotonic()
                _logging_errors(monitor.look)
            _logging_errors(sweep)
            self._look.wait(_SWEEP_S)
        connection.close()

    def _patience_s(self, run_id: uuid.UUID) -> float:
        return _BROKER_PATIENCE_S if self._publish and self._publish(run_id) else 0

    def _keep_leases(self) -> None:
        def renew() -> None:
            for run_id, fence in self._fences.copy():  # two rows in one statement could deadlock with a revocation
                Run.with_drafts.filter(pk=run_id, fence=fence, leased=True).update(
                    due_at=timezone.now() + lease_length()
                )

        while not self._stopped.wait(min(lease_length().total_seconds() / 4, 5)):
            _logging_errors(renew)
        connection.close()

    def _stay_present(self) -> None:
        """Keep the worker's locks, in a thread whose session never waits for a run's."""
        self._presence.take_file_lock()
        while True:
            was_sure = self._presence.is_sure()
            _logging_errors(self._presence.keep)
            if not was_sure:
                self._look.set()
            if self._stopped.wait(TRUST_S / 4):
                break
        _logging_errors(self._presence.end)
        connection.close()


def _logging_errors(job: Callable[[], object], run_id: uuid.UUID | None = None) -> None:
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
