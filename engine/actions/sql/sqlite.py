"""A transaction on a SQLite file, restricted by an authorizer."""

import re
import sqlite3
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from engine.actions.answers import Stop
from engine.actions.protocol import Endpoint, Failed, Unknown, Unreached
from engine.actions.secrets import safe_cause
from engine.actions.sql.database import Transaction, row_of, uncountable
from engine.actions.sql.statement import Statement
from engine.actions.transport import deadline_of
from engine.core.data import Json, dumps

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_WRITING = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_PARAMETER = "planpin_"
_STEPS_BETWEEN_CLOCK_READS = 10_000
# SQLite does not count the rows that REPLACE deletes. The function of the same name is harmless.
_GAP = r"(?:\s|/\*.*?\*/|--[^\n]*)"
_REPLACES = re.compile(rf"\b(?:OR|CONFLICT){_GAP}+REPLACE\b(?!\s*\()|\bREPLACE{_GAP}+INTO\b", re.IGNORECASE | re.DOTALL)


class SqliteTransaction(Transaction):
    def __init__(self, endpoint: Endpoint, path: Path, *, writes: bool) -> None:
        self._name, deadline = endpoint.name, deadline_of(endpoint)
        self._involved: set[str | None] = set()  # the tables written, and the triggers that write them
        with self._errors():
            # Neither mode creates a missing file. The lock may be waited for twice: to begin and to commit.
            address = f"{path.as_uri()}?mode={'rw' if writes else 'ro'}"
            self._connection = sqlite3.connect(address, timeout=endpoint.timeout_s / 2, isolation_level=None, uri=True)
        self._connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCK_READS)

    @contextmanager
    def _errors(self, *, committing: bool = False) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            said = "the time ran out" if code == sqlite3.SQLITE_INTERRUPT else safe_cause(str(error), "")
            if code == sqlite3.SQLITE_BUSY:
                raise Stop(Unreached(f"{self._name} is busy: {said}.")) from None
            if committing and code != sqlite3.SQLITE_CONSTRAINT:
                raise Stop(Unknown(f"The commit on {self._name} broke off: {said}.")) from None
            name = getattr(error, "sqlite_errorname", None) or "bad_argument"
            raise Stop(Failed(f"{self._name} refused the statement: {said}.", code=name)) from None

    def _authorize(self, operation: int, subject: str | None, _: Any, __: Any, trigger: str | None) -> int:
        # A file opened read-only refuses writes by itself, and json_each asks for this right without using it.
        if operation in _WRITING:
            self._involved |= {subject, trigger}
        elif operation not in _READING and (operation, subject) != (sqlite3.SQLITE_PRAGMA, "data_version"):
            return sqlite3.SQLITE_DENY
        return sqlite3.SQLITE_OK

    def _run(self, statement: Statement, values: Sequence[Any]) -> Iterator[Json]:
        self._connection.set_authorizer(self._authorize)
        # By name: bound by position, a placeholder that the plan missed would take another's value in silence.
        plain = (dumps(value) if isinstance(value, dict | list) else value for value in values)
        bound = {f"{_PARAMETER}{number}": value for number, value in enumerate(plain, 1)}
        cursor = self._connection.execute(statement.text(f":{_PARAMETER}"), bound)
        columns = [column[0] for column in cursor.description or ()]
        for row in cursor:
            yield row_of(columns, row)
        self._connection.set_authorizer(None)

    def query(self, statement: Statement, values: Sequence[Any]) -> Generator[Json, None, None]:
        with self._errors():
            yield from self._run(statement, values)

    def execute(self, statement: Statement, values: Sequence[Any]) -> tuple[int, list[Json]]:
        with self._errors():
            self._connection.execute("PRAGMA foreign_keys = ON")
            self._connection.execute("BEGIN IMMEDIATE")
            returned = list(self._run(statement, values))
            schema = self._connection.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
            texts = [statement.text("?"), *(sql for name, sql in schema if name in self._involved)]
        if any(map(_REPLACES.search, texts)):
            raise uncountable("uses REPLACE, itself or through a table or a trigger")
        return self._connection.total_changes, returned

    def commit(self) -> None:
        self._connection.set_progress_handler(None, 0)
        with self._errors(committing=True):
            self._connection.execute("COMMIT")

    def close(self) -> None:
        self._connection.close()
