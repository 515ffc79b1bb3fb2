"""The Celery application, whose one task runs a slice of a run. The sweep makes up for any message that is lost."""

from celery import Celery
from django.conf import settings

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
