"""The console's background work. Every worker process does all of it, and each job is safe to run twice at once."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from django.db import close_old_connections, connection

log = logging.getLogger(__name__)

Job = Callable[[], object]

STOP_PATIENCE_S = 25


class PeriodicJobs:
    """Repeats each job in a thread of its own, so that a slow mail server delays no schedule."""

    def __init__(self, jobs: Iterable[Job], interval_s: float = 1) -> None:
        self._interval_s = interval_s
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[job], name=job.__name__, daemon=True) for job in jobs
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + STOP_PATIENCE_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _repeat(self, job: Job) -> None:
        last_failure: type[Exception] | None = None
        while not self._stopping.is_set():
            try:
                close_old_connections()
                job()
                last_failure = None
            except Exception as error:
                if type(error) is not last_failure:  # an outage is logged once, not every second
                    log.exception("The job %s failed. It is tried again every second.", job.__name__)
                last_failure = type(error)
            self._stopping.wait(self._interval_s)
        connection.close()
