"""Run Celery's worker, which takes slices of runs from the broker."""

import os
import socket
from uuid import UUID

from celery import signals

from console.config.celery import ADVANCE, app
from console.process.shutdown import end_on_next_signal
from engine.api import WorkerPool


def consume(pool: WorkerPool, concurrency: int) -> int:
    """Run Celery's worker in this thread until a signal stops it. Slices wait on the network, so threads do."""

    def advance(run_id: str) -> None:
        pool.run_slice(UUID(run_id))

    def stop(**_: object) -> None:
        pool.stopping.set()
        end_on_next_signal()  # Celery's own handlers would swallow it

    app.task(name=ADVANCE)(advance)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # any receiver keeps Celery from replacing our logging
    signals.worker_shutting_down.connect(stop, weak=False)
    name = f"planpin-{os.getpid()}@{socket.gethostname()}"
    worker = app.Worker(
        hostname=name, pool_cls="threads", concurrency=concurrency, quiet=True, without_gossip=True, without_mingle=True
    )
    worker.start()
    return int(worker.exitcode or 0)
