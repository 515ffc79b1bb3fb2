"""Cheap databases for tests: migrate once and copy, and empty the tables between tests without Django's flush."""

import hashlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from console.config.backends import SQLITE_FILE

ROOT = Path(__file__).resolve().parents[2]
_FILLED_BY_MIGRATING = {"auth_permission", "django_content_type"}


@cache
def _migrated_sqlite():
    """Kept between runs, under the digest of all that decides the schema."""
    sources = [*sorted(ROOT.glob("*/migrations/*.py")), ROOT / "tests/requirements.txt", Path(__file__)]
    digest = hashlib.sha256(b"".join(path.name.encode() + path.read_bytes() for path in sources)).hexdigest()
    kept = ROOT / ".pytest_cache" / f"migrated-{digest[:16]}.sqlite3"
    kept.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(kept.with_name("migrating.lock"), timeout=600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")  # so that one process migrates, and the others wait for it
        if kept.exists():
            return kept
        with tempfile.TemporaryDirectory(dir=kept.parent) as home:
            ours = {"PLANPIN_HOME": home, "DATABASE_URL": "", "DJANGO_SETTINGS_MODULE": "console.config.settings"}
            subprocess.run([sys.executable, "-m", __name__], env=os.environ | ours, cwd=ROOT, check=True)
            Path(home, SQLITE_FILE).replace(kept)
    return kept


def copy_migrated_sqlite(path):
    """Writes a database that has every table and no row of Planpin's, so it has no keys yet."""
    shutil.copyfile(_migrated_sqlite(), path)
    os.chmod(path, 0o600)


def empty_tables():
    """Django's flush would also make every permission again, and truncate, which PostgreSQL does a file at a time."""
    from django.db import connection, transaction

    tables = sorted(_tables() - _FILLED_BY_MIGRATING)
    with transaction.atomic(), connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f'DELETE FROM "{table}"')


@cache
def _tables():
    from django.db import connection

    return set(connection.introspection.django_table_names(only_existing=True, include_views=False))


if __name__ == "__main__":
    import django
    from django.core.management import call_command
    from django.db import connection

    django.setup()
    connection.cursor().execute("PRAGMA synchronous=OFF")
    call_command("migrate", verbosity=0, skip_checks=True)
    empty_tables()
    connection.close()
