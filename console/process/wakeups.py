"""Pass the engine's wake-ups to the broker, from a thread of its own so that no request ever waits on it."""

import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any
from uuid import UUID

log = logging.getLogger(__name__)

BACKLOG = 1000


def publish(run_id: UUID) -> None:
    from console.config.celery import ADVANCE, app

    with app.producer_or_acquire() as producer:
        producer.connection.ensure_connection(max_retries=0)
        app.send_task(ADVANCE, [str(run_id)], producer=producer, retry=False, ignore_result=True)


class Publisher:
    """Queues a slice for each run that is due. What it cannot send it drops: a worker's sweep finds the run."""

    def __init__(self, send: Callable[[UUID], None] = publish) -> None:
        self._send = send
        self._waiting: queue.Queue[UUID] = queue.Queue(BACKLOG)
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._reachable = True

    def wake(self, run_id: UUID, **_: Any) -> bool:
        """Queue a slice. Return whether the broker took the last message."""
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._drain, name="wakeups", daemon=True)
                self._thread.start()
        with contextlib.suppress(queue.Full):
            self._waiting.put_nowait(run_id)
        return self._reachable

    def _drain(self) -> None:
        while True:
            run_id = self._waiting.get()
            try:
                self._send(run_id)
            except Exception as error:
                if self._reachable:
                    log.warning("The broker does not answer, so workers find runs by their sweep: %s", error)
                self._reachable = False
            else:
                if not self._reachable:
                    log.info("The broker answers again.")
                self._reachable = True
