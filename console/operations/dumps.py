"""Copy each kind of database to a file, and back into an empty one."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from engine.core.errors import Conflict, PlanpinError

# A restored database cannot know what was sent after its backup, so no worker may ever see it without this.
STOP_WRITES = "UPDATE engine_installation SET halted = true"


class Dumps(Protocol):
    name: str

    def dump(self, target: Path) -> None:
        """Copy one consistent moment of a database that may be in use."""

    def require_empty(self) -> None: ...

    def load(self, source: Path) -> None:
        """Load a dump in one step. Afterwards the database is there with all writes stopped, or is still empty."""


def dumps_for(database: dict[str, Any]) -> Dumps:
    """Choose the implementation for an entry of Django's DATABASES."""
    return SqliteDumps(Path(database["NAME"])) if "sqlite" in database["ENGINE"] else PostgresDumps(database)


class SqliteDumps:
    name = "SQLite"

    def __init__(self, path: Path) -> None:
        self._path = path

    def dump(self, target: Path) -> None:
        with closing(sqlite3.connect(self._path, timeout=60)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise PlanpinError(f"{self._path} is damaged, so no backup was made: {verdict}")

    def require_empty(self) -> None:
        # A log that is left beside a restored file would be replayed into it.
        for path in (self._path, Path(f"{self._path}-wal")):
            if path.exists() and path.stat().st_size:
                raise Conflict(f"{path} exists, and a restore overwrites nothing. Set PLANPIN_HOME to a new folder.")

    def load(self, source: Path) -> None:
        with closing(sqlite3.connect(source, isolation_level=None)) as copy:
            copy.execute(STOP_WRITES)
        source.replace(self._path)


class PostgresDumps:
    name = "PostgreSQL"

    def __init__(self, database: dict[str, Any]) -> None:
        from psycopg.conninfo import make_conninfo

        names = {"NAME": "dbname", "USER": "user", "HOST": "host", "PORT": "port"}
        place = {name: database[key] for key, name in names.items() if database.get(key)}
        self._address = make_conninfo(**place, **database["OPTIONS"])
        self._connecting = ("--no-password", f"--dbname={self._address}")
        self._password: str = database.get("PASSWORD") or ""

    def dump(self, target: Path) -> None:
        self._run("pg_dump", *self._connecting, "--format=custom", "--compress=0", f"--file={target}")

    def require_empty(self) -> None:
        import psycopg

        try:
            with psycopg.connect(self._address, password=self._password or None) as connection:
                used = connection.execute("SELECT 1 FROM pg_tables WHERE schemaname = current_schema()").fetchone()
        except psycopg.Error as error:
            raise PlanpinError(f"The database cannot be used: {error}") from None
        if used:
            raise Conflict("The database has tables, and a restore overwrites nothing. Name an empty one.")

    def load(self, source: Path) -> None:
        # pg_restore can add no statement to its transaction, so it writes a script for psql.
        script = source.with_suffix(".sql")
        self._run("pg_restore", "--no-owner", "--no-privileges", f"--file={script}", str(source))
        all_or_nothing = ("--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1")
        steps = (f"--file={script}", "--command=RESET search_path", f"--command={STOP_WRITES}")
        self._run("psql", *self._connecting, *all_or_nothing, *steps)

    def _run(self, name: str, *arguments: str) -> None:
        program = shutil.which(name)
        if program is None:
            raise PlanpinError(f"{name} is not on the PATH. Install PostgreSQL's client, of the server's version.")
        # Any user of the machine can read a command line, so the password goes in the environment.
        variables = os.environ | ({"PGPASSWORD": self._password} if self._password else {})
        done = subprocess.run([program, *arguments], env=variables, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise PlanpinError(f"{name} failed: {done.stderr.strip()}")
