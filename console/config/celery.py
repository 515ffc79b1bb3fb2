"""The Celery application, whose one task runs a slice of a run. The sweep makes up for any message that is lost."""

import os
import socket
from uuid import UUID

from celery import Celery, signals
from django.conf import settings

from console.process.shutdown import end_on_next_signal
from engine.api import WorkerPool

ADVANCE = "planpin.advance"

# Each thread keeps its database connection from one slice to the next, which Celery's Django fix-ups would close.
app = Celery("planpin", broker=settings.CELERY_BROKER_URL, fixups=[])
app.conf.update(
    accept_content=["json"],
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_connection_timeout=3,
    broker_transport_options={"socket_connect_timeout": 3, "socket_timeout": 10, "socket_keepalive": True},
    control_queue_exclusive=True,  # RabbitMQ 4 refuses other transient queues
    event_queue_exclusive=True,
    task_default_queue="planpin",
    task_ignore_result=True,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_redirect_stdouts=False,
)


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
