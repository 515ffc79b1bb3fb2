"""`manage.py migrate` takes the same lock and prepares the same keys as the `planpin` commands."""

import sys

from django.core.management.commands import migrate

from console.config.startup import migrations_pending, open_database, schema_lock
from engine.core.errors import PlanpinError

ONLY_LOOKING = {"--plan", "--check"}


class Command(migrate.Command):
    def run_from_argv(self, argv: list[str]) -> None:
        if ONLY_LOOKING.intersection(argv):
            return super().run_from_argv(argv)
        with schema_lock():
            super().run_from_argv(argv)
        try:
            if not migrations_pending():
                open_database()
        except PlanpinError as error:
            sys.exit(str(error))
