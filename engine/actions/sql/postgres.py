"""A transaction on PostgreSQL, measured by the server's own counters."""

import math
import os
import socket
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.json import Jsonb, set_json_loads
from psycopg.types.string import TextLoader

from engine.actions.answers import Stop
from engine.actions.bodies import parse_json
from engine.actions.protocol import Endpoint, Failed, Unknown, Unreached
from engine.actions.secrets import safe_cause
from engine.actions.sql.database import Transaction, row_of, uncountable
from engine.actions.sql.statement import Statement
from engine.core.data import Json

_AS_TEXT = ("numeric", "date", "time", "timetz", "timestamp", "timestamptz", "interval")
# The server ends a slow statement itself. We hang up a little later, in case it has gone silent.
_SERVER_SHARE = 0.9
_LOST = ("08", "57P")
_MAY_PASS = ("40", "53", "55P03", "57014")
_ROLLED_BACK = ("23", "40001", "40P01")  # a commit's other errors, such as a pooler's, do not say how it ended

_SETTINGS = """
SELECT set_config('statement_timeout', $1, true), set_config('idle_in_transaction_session_timeout', $1, true),
       set_config('DateStyle', 'ISO', true), set_config('standard_conforming_strings', 'on', true)
"""
# A statement's own row count leaves out its WITH clauses, triggers and cascades. These counters do not.
# They in turn miss rows that another server holds, as on Citus, so the larger of the two figures counts.
# DDL and TRUNCATE, wherever they are called from, show as writes to the catalog.
_TOUCHED = """
SELECT coalesce(sum(touched) FILTER (WHERE NOT catalog), 0)::bigint,
       coalesce(sum(touched) FILTER (WHERE catalog), 0)::bigint,
       pg_catalog.current_setting('track_counts')::boolean
FROM (SELECT relnamespace = 'pg_catalog'::regnamespace AS catalog,
             pg_catalog.pg_stat_get_xact_tuples_inserted(oid) + pg_catalog.pg_stat_get_xact_tuples_updated(oid)
             + pg_catalog.pg_stat_get_xact_tuples_deleted(oid) AS touched
      FROM pg_catalog.pg_class WHERE relkind IN ('r', 'm')) AS tables
"""
_CITUS = "SELECT 1 FROM pg_catalog.pg_extension WHERE extname = 'citus'"
_FOREIGN_WRITES = """
SELECT 1 FROM pg_catalog.pg_locks JOIN pg_catalog.pg_class ON pg_class.oid = relation
WHERE pid = pg_catalog.pg_backend_pid() AND relkind = 'f' AND mode NOT IN ('AccessShareLock', 'RowShareLock')
"""


def address_parts(base_url: str) -> dict[str, str]:
    """Return an address's settings under libpq's names. Empty if libpq cannot read it."""
    try:
        return {name: str(value) for name, value in conninfo_to_dict(base_url).items()}
    except psycopg.Error:
        return {}


class PostgresTransaction(Transaction):
    def __init__(self, endpoint: Endpoint, *, writes: bool) -> None:
        self._endpoint = endpoint
        self._connection = self._connect()
        self._connection.read_only = not writes
        for name in _AS_TEXT:
            self._connection.adapters.register_loader(name, TextLoader)
        set_json_loads(lambda text: parse_json(text if isinstance(text, str) else text.decode(), ""), self._connection)
        self._cursor = psycopg.RawCursor(self._connection)
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._watchdog = threading.Timer(endpoint.timeout_s, self._hang_up)
        self._watchdog.daemon = True
        self._watchdog.start()

    def _connect(self) -> psycopg.Connection[tuple[Any, ...]]:
        endpoint = self._endpoint
        try:
            return psycopg.connect(
                endpoint.base_url,
                password=endpoint.secret or None,
                connect_timeout=math.ceil(endpoint.timeout_s),
                application_name="planpin",
                client_encoding="utf8",
                prepare_threshold=None,
            )
        except psycopg.Error as error:
            cause = safe_cause(f"{endpoint.name} could not be reached: {error}", endpoint.secret)
            # A failed connection carries no SQLSTATE.
            lasting = any(words in cause for words in ("authentication failed", "does not exist", "no password"))
            raise Stop(Failed(cause, code="cannot_connect") if lasting else Unreached(cause)) from None

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _errors(self, *, committing: bool = False) -> Iterator[None]:
        name = self._endpoint.name
        try:
            yield
        except (psycopg.Error, ValueError) as error:
            state = getattr(error, "sqlstate", None) or ""
            # The detail of an error can quote other people's rows, so only its first line is kept.
            said = safe_cause(str(error).partition("\n")[0], self._endpoint.secret)
            lost = self._connection.closed or state.startswith(_LOST)
            if committing and (lost or not state.startswith(_ROLLED_BACK)):
                raise Stop(Unknown(f"The commit on {name} broke off: {said}")) from None
            if lost:
                raise Stop(Unreached(f"The connection to {name} broke before any commit: {said}")) from None
            cause = f"{name} refused the statement: {said}"
            raise Stop(Failed(cause, may_pass=state.startswith(_MAY_PASS), code=state or "bad_argument")) from None

    def _begin(self) -> None:
        self._cursor.execute(_SETTINGS, [str(math.ceil(self._endpoint.timeout_s * _SERVER_SHARE * 1000))])

    def _columns(self) -> list[str]:
        return [column.name for column in self._cursor.description or ()]

    def query(self, statement: Statement, values: Sequence[Any]) -> Generator[Json, None, None]:
        with self._errors():
            self._begin()
            columns = None
            for row in self._cursor.stream(statement.text("$").encode(), list(map(_bound, values))):
                columns = columns or self._columns()
                yield row_of(columns, row)

    def execute(self, statement: Statement, values: Sequence[Any]) -> tuple[int, list[Json]]:
        with self._errors():
            self._begin()
            rows_before, catalog_before = self._touched()
            with self._connection.pipeline():  # the extended protocol, in which the server takes one statement only
                self._cursor.execute(statement.text("$").encode(), list(map(_bound, values)))
            reported = 0 if (self._cursor.statusmessage or "").startswith("SELECT") else self._cursor.rowcount
            columns = self._columns()
            returned = [row_of(columns, row) for row in self._cursor] if columns else []
            self._cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")  # or deferred triggers would fire after the count
            rows, catalog = self._touched()
            if catalog != catalog_before:
                raise uncountable("changes the schema or truncates a table, perhaps through a trigger or a function")
            if self._cursor.execute(_FOREIGN_WRITES).fetchone():
                raise uncountable("writes to a foreign table")
            if statement.writes_in_with and self._cursor.execute(_CITUS).fetchone():
                raise uncountable("writes in a WITH clause on Citus")
        return max(rows - rows_before, reported), returned

    def _touched(self) -> tuple[int, int]:
        [(rows, catalog, counting)] = self._cursor.execute(_TOUCHED).fetchall()
        if not counting:
            raise uncountable("runs on a server that has track_counts off")
        return rows, catalog

    def commit(self) -> None:
        with self._errors(committing=True):
            self._connection.commit()

    def close(self) -> None:
        self._watchdog.cancel()
        self._watchdog.join()
        self._connection.close()
        self._socket.close()


def _bound(value: Any) -> Any:
    if isinstance(value, float):
        return Decimal(repr(value))  # 19.99 must meet a numeric column as 19.99
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        return Jsonb(value)
    return list(map(_bound, value)) if isinstance(value, list) else value
