"""Read and write many rows in one statement, passed as one JSON text.

The ORM's bulk calls cost more than the sends that they record. And SQLite's driver gives up the interpreter's lock for
every row that it steps, so a row-by-row write beside busy sender threads would hold the database for seconds.
"""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connection, models

from engine.core.data import dumps
from engine.store.rows import Statement, run

Row = Sequence[Any]


@lru_cache(maxsize=128)
def moment(value: datetime | None) -> str | None:
    """Format a time as the database stores it."""
    return None if value is None else str(connection.ops.adapt_datetimefield_value(value))


def _source(vendor: str, model: type[models.Model], columns: Sequence[str]) -> str:
    if vendor == "sqlite":
        cells = [f"json_extract(value, '$[{n}]') AS c{n}" for n in range(len(columns))]
        return f"SELECT {', '.join(cells)} FROM json_each(%s)"
    types = {field.column: field.cast_db_type(connection) for field in model._meta.fields}
    cells = [f"(value ->> {n})::{types[column]} AS c{n}" for n, column in enumerate(columns)]
    return f"SELECT {', '.join(cells)} FROM jsonb_array_elements(%s::jsonb)"


def among_integers(vendor: str) -> str:
    """Write SQL that tests whether a column is among the integers of a JSON list, by looking each one up."""
    if vendor == "sqlite":
        return "IN (SELECT value FROM json_each(%s))"
    return "= ANY(ARRAY(SELECT value::bigint FROM jsonb_array_elements_text(%s::jsonb)))"


@cache
def _insert_sql(vendor: str, model: type[models.Model], columns: tuple[str, ...]) -> str:
    names = ", ".join(f'"{column}"' for column in columns)
    return f"INSERT INTO {model._meta.db_table} ({names}) {_source(vendor, model, columns)}"


@cache
def _update_sql(vendor: str, model: type[models.Model], columns: tuple[str, ...], kept: tuple[str, ...]) -> str:
    table = model._meta.db_table
    changes = ", ".join(
        f'"{column}" = ' + (f'COALESCE(given.c{n}, {table}."{column}")' if column in kept else f"given.c{n}")
        for n, column in enumerate(columns, 2)
    )
    source = _source(vendor, model, ("id", "state", *columns))
    if vendor == "sqlite":  # the unary plus keeps it from preferring the state's index to the id's
        match = f"{table}.id = given.c0 AND +{table}.state = given.c1"
    else:  # neither comparison can be hashed, so it looks each id up and never scans the table
        match = f"{table}.id = ANY(ARRAY[given.c0]) AND {table}.state IS NOT DISTINCT FROM given.c1"
    return f"UPDATE {table} SET {changes} FROM ({source}) AS given WHERE {match}"


def inserting(model: type[models.Model], columns: tuple[str, ...], rows: Sequence[Row]) -> Statement:
    return Statement(_insert_sql(connection.vendor, model, columns), [dumps(rows)])


def insert(model: type[models.Model], columns: tuple[str, ...], rows: Sequence[Row]) -> None:
    if rows:
        run(inserting(model, columns, rows))


def transition(
    model: type[models.Model], columns: tuple[str, ...], rows: Sequence[Row], kept: tuple[str, ...] = ()
) -> Statement:
    """Build an update. A row is an id, its expected state and the new values. A null clears no column in `kept`."""
    return Statement(_update_sql(connection.vendor, model, columns, kept), [dumps(rows)])


def select(query: models.QuerySet[Any], columns: Sequence[str]) -> list[Row]:
    """Read columns of numbers and text as they are stored, in no particular order."""
    try:
        sql, params = query.order_by().values_list(*columns).query.sql_with_params()
    except EmptyResultSet:
        return []
    return fetch(Statement(sql, params), len(columns))


def fetch(statement: Statement, columns: int) -> list[Row]:
    """Run a statement that selects so many columns of numbers and text."""
    sql, params = statement
    with connection.cursor() as cursor:
        if connection.vendor != "sqlite":
            cursor.execute(sql, params)
            return list(cursor.fetchall())
        names = ", ".join(f"c{n}" for n in range(columns))
        cursor.execute(
            f"WITH found({names}) AS ({sql}) SELECT json_group_array(json_array({names})) FROM found", params
        )
        return list(json.loads(cursor.fetchone()[0]))
