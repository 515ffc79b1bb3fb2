"""Bring the database and the keys up to date. Any number of processes may do so at the same moment.

Every command imports this module, so it imports Django only when called.
"""

import atexit
import gc
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

ADVISORY_LOCK = int.from_bytes(b"planpin")
LOCK_PATIENCE_S = 3600
RESTART_PATIENCE_S = 30

log = logging.getLogger(__name__)


def start_django(settings_module: str = "console.config.settings") -> None:
    import django
    from django.apps import apps
    from django.db import connections

    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = settings_module
        # What is imported stays to the end. Keeping the collector off it saves a quarter of a command's time.
        gc.disable()
        try:
            django.setup()
        finally:
            gc.freeze()
            gc.enable()
        gc.set_threshold(50_000)  # at the default of 700 it walks each chunk of a long list again and again
        atexit.register(connections.close_all)  # the collector no longer will, and SQLite then empties its log


def open_database() -> None:
    """Start Django, migrate and prepare the keys, as a command must before it reads or writes anything."""
    start_django()
    from django.core.management import call_command

    from engine import api

    with schema_lock():
        if migrations_pending():
            call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
        api.prepare_keys()


def await_database() -> None:
    """Call `open_database` until it works, since a server may be starting while PostgreSQL restarts."""
    start_django()
    from django.db import InterfaceError, OperationalError, connection

    give_up_at = time.monotonic() + RESTART_PATIENCE_S
    while True:
        try:
            return open_database()
        except (InterfaceError, OperationalError) as error:
            if connection.vendor == "sqlite" or time.monotonic() > give_up_at:
                raise
            log.warning("Waiting for the database: %s", str(error).partition("\n")[0])
            connection.close()
            time.sleep(1)


def sqlite_file_is_missing() -> bool:
    """Whether the SQLite file is missing. Connecting would make it, and a restore would then find it in its way."""
    from django.db import connection

    return connection.vendor == "sqlite" and not Path(connection.settings_dict["NAME"]).exists()


def migrations_pending() -> bool:
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def schema_lock() -> Iterator[None]:
    """Lock the schema. Either kind of lock ends with its process, so a crash leaves nothing to clear away."""
    from django.db import connection

    if connection.vendor == "sqlite":
        database = Path(connection.settings_dict["NAME"])
        # An empty database beside the real one is a file lock that works on every system.
        with closing(sqlite3.connect(database.with_suffix(".lock"), timeout=LOCK_PATIENCE_S)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            if not database.exists():
                database.touch(mode=0o600)
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [ADVISORY_LOCK])
    try:
        yield
    finally:
        connection.close()
