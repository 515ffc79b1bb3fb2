"""The Celery application. A message is only a nudge: the sweep makes up for any that is lost."""

from celery import Celery, signals
from django.conf import settings

# The one task never touches the database, so Celery's Django fix-ups have nothing to do.
app = Celery("planpin", broker=settings.CELERY_BROKER_URL, include=["engine.tasks"], fixups=[])
app.conf.update(
    accept_content=["json"],
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_connection_timeout=3,
    broker_transport_options={"socket_connect_timeout": 3, "socket_timeout": 10, "socket_keepalive": True},
    task_default_queue="planpin",
    task_ignore_result=True,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    worker_enable_remote_control=False,
    worker_redirect_stdouts=False,
)


def consume() -> int:
    """Run Celery's worker in this thread until a signal stops it. The solo pool is enough: the crew has the threads."""
    signals.setup_logging.connect(lambda **_: None, weak=False)  # any receiver keeps Celery from replacing our logging
    worker = app.Worker(pool_cls="solo", quiet=True, without_gossip=True, without_mingle=True, without_heartbeat=True)
    worker.start()
    return int(worker.exitcode or 0)
