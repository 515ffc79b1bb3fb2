from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.db.backends.signals import connection_created

from console.config.sqlite_write_lock import queue_for_write_lock
from console.process.wakeups import Publisher
from engine.signals import run_woken


class ConsoleConfig(AppConfig):
    name = "console"
    verbose_name = "Console"

    def ready(self) -> None:
        import_module("console.approvals.receivers")
        import_module("console.slack.receivers")
        import_module("console.statements.making")
        import_module("console.teams.receivers")
        connection_created.connect(queue_for_write_lock)
        if settings.CELERY_BROKER_URL:
            run_woken.connect(Publisher().wake, weak=False)
