from importlib import import_module

from django.apps import AppConfig
from django.conf import settings
from django.db.backends.signals import connection_created

from console.nudges import Publisher
from console.sqlite_turns import take_turns
from engine.signals import nudged


class ConsoleConfig(AppConfig):
    name = "console"
    verbose_name = "Console"

    def ready(self) -> None:
        import_module("console.approvals.receivers")
        import_module("console.views.insights")
        connection_created.connect(take_turns)
        if settings.CELERY_BROKER_URL:
            nudged.connect(Publisher().nudge, weak=False)
