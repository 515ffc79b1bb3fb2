"""The transaction interface that PostgreSQL and SQLite implement, and rows as storable data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from engine.actions.answers import Stop
from engine.actions.protocol import Failed
from engine.actions.sql.statement import Statement
from engine.core import limits
from engine.core.data import Json, dumps


class Transaction(ABC):
    """One statement on a connection of its own. Closing it without `commit` rolls back. Every error is a `Stop`."""

    @abstractmethod
    def query(self, statement: Statement, values: Sequence[Any]) -> Generator[Json, None, None]: ...

    @abstractmethod
    def execute(self, statement: Statement, values: Sequence[Any]) -> tuple[int, list[Json]]:
        """Run a statement. Return the count of rows touched, by triggers and cascades too, and any RETURNING rows."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def uncountable(what: str) -> Stop:
    cause = f"The statement {what}, so the rows that it touches cannot be counted. It was rolled back."
    return Stop(Failed(cause, code="uncountable"))


def row_of(columns: Sequence[str], values: Sequence[Any]) -> Json:
    row = dict(zip(columns, map(_plain, values), strict=True))
    if len(row) < len(columns):
        twice = next(name for name in columns if columns.count(name) > 1)
        raise Stop(Failed(f'Two columns are named "{twice}". Rename one with AS.', code="unreadable"))
    return row


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | dict):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return f"\\x{value.hex()}" if isinstance(value, bytes) else str(value)


def collect(rows: Iterable[Json], most: int) -> list[Json]:
    kept, size = [], 0
    for row in rows:
        kept.append(row)
        size += len(dumps(row))
        if len(kept) > most or size > limits.RESPONSE_BYTES:
            limit = f"{most:,} rows" if len(kept) > most else f"{limits.RESPONSE_BYTES:,} bytes"
            raise Stop(
                Failed(f"The result goes on past the limit of {limit}. No part of it was used.", code="too_large")
            )
    return kept
