"""The threads of one process that work on runs, keep their leases alive, and sweep for runs that are due."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from queue import SimpleQueue

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import Q
from django.utils import timezone

from engine.core.errors import MissingKey
from engine.models import Run, Worker
from engine.signals import nudged
from engine.worker.lease import LeaseLost, RunLease, lease_length
from engine.worker.walk import advance

log = logging.getLogger(__name__)

_SWEEP_S = 0.5
_SLICE_S = 3


def _due() -> list[uuid.UUID]:
    """Longest overdue first, so that a run which has just had a slice goes to the back."""
    due = Run.with_drafts.filter(due_at__lte=timezone.now()).order_by("due_at")
    return list(due.values_list("id", flat=True)[:100])


def work_until_idle() -> None:
    """Work in this thread until no run is due. Nothing renews the leases, so no other worker should be running."""
    while due := _due():
        for run_id in due:
            if lease := RunLease.take(run_id, should_yield=lambda: False):
                advance(lease)


class WorkerPool:
    def __init__(self, slots: int = 8) -> None:
        self._slots = slots
        self._name = f"{socket.gethostname()}:{os.getpid()}"[-200:]
        self._queue: SimpleQueue[uuid.UUID | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._taken: set[uuid.UUID] = set()
        self._fences: dict[uuid.UUID, int] = {}
        self._others_wait = False
        self._long_jobs = threading.Semaphore(max(slots // 2, 1))
        self._look, self._stopping, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._hands: list[threading.Thread] = []
        self._keepers: list[threading.Thread] = []

    def start(self) -> None:
        nudged.connect(self._hear)
        self._hands = [_start("planpin-run", self._work) for _ in range(self._slots)]
        self._keepers = [_start("planpin-sweep", self._sweep), _start("planpin-leases", self._keep_leases)]

    def stop(self) -> None:
        """Returns when the calls in flight are back and recorded, and the leases given up."""
        nudged.disconnect(self._hear)
        self._stopping.set()
        self._look.set()
        for _ in self._hands:
            self._queue.put(None)
        for thread in self._hands:
            thread.join()
        self._stopped.set()
        for thread in self._keepers:
            thread.join()

    def offer(self, run_id: uuid.UUID | str) -> bool:
        """False if every slot is busy. Nothing is lost by that: the run stays due."""
        run_id = uuid.UUID(str(run_id))
        with self._lock:
            if run_id in self._taken:
                return True
            if len(self._taken) >= self._slots or self._stopping.is_set():
                return False
            self._taken.add(run_id)
        self._queue.put(run_id)
        return True

    def _hear(self, run_id: uuid.UUID, **_: object) -> None:
        if not self._others_wait:
            self.offer(run_id)

    def _sweep(self) -> None:
        def sweep() -> None:
            self._others_wait = not all([self.offer(run_id) for run_id in _due()])  # noqa: C419

        while not self._stopping.is_set():
            self._look.clear()
            _outliving_the_database(sweep)
            self._look.wait(_SWEEP_S)
        connection.close()

    def _keep_leases(self) -> None:
        seen_at = 0.0

        def renew() -> None:
            nonlocal seen_at
            if held := [Q(pk=run_id, fence=fence) for run_id, fence in self._fences.copy().items()]:
                for lease in held:  # one at a time: two rows in one statement could deadlock with a revocation
                    Run.with_drafts.filter(lease, leased=True).update(due_at=timezone.now() + lease_length())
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

    def _work(self) -> None:
        while run_id := self._queue.get():
            try:
                worked = _outliving_the_database(lambda: self._slice(run_id), run_id)
            finally:
                self._fences.pop(run_id, None)
                with self._lock:
                    self._taken.discard(run_id)
            if worked:
                self._look.set()
        connection.close()

    def _slice(self, run_id: uuid.UUID) -> bool:
        ends = time.monotonic() + _SLICE_S
        lease = RunLease.take(
            run_id, lambda: self._stopping.is_set() or (self._others_wait and time.monotonic() > ends)
        )
        if lease:
            self._fences[run_id], lease.long_jobs = lease.fence, self._long_jobs
            advance(lease)
        return lease is not None


def _start(name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    return thread


def _outliving_the_database(job: Callable[[], object], run_id: uuid.UUID | None = None) -> object:
    """No error ends a thread. A lease that it held lapses, and the run is taken up again from the database."""
    about = {"run": str(run_id)} if run_id else {}
    try:
        return job()
    except LeaseLost:
        log.warning("Another worker has taken over this run.", extra=about)
    except DatabaseError as error:
        log.warning("The database does not answer: %s", str(error).partition("\n")[0], extra=about)
        connection.close()
    except MissingKey as error:
        log.error("%s", error, extra=about)
    except Exception:
        log.exception("A worker met an error that it did not expect.", extra=about)
    return None
