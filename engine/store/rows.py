"""Statements on the dispatcher's path, where the ORM would compile the same SQL again for every commit.

They are built first and run together, since each wait for the database costs a place in the senders' queue for the
interpreter's lock.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from django.db import connections, models


class Statement(NamedTuple):
    sql: str
    params: Sequence[Any] = ()


class Answer(NamedTuple):
    found: list[tuple[Any, ...]]
    changed: int


def run(*statements: Statement) -> list[Answer]:
    """In order, with an answer for each. PostgreSQL gets them all in one round trip."""
    connection, answers = connections["default"], list[Answer]()
    if connection.vendor == "postgresql" and len(statements) > 1:
        sql, params = zip(*statements, strict=True)
        statements = (Statement("; ".join(sql), [param for some in params for param in some]),)
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(*statement)
            answers.append(_answer(cursor))
            while connection.vendor == "postgresql" and cursor.nextset():
                answers.append(_answer(cursor))
    return answers


def _answer(cursor: Any) -> Answer:
    return Answer(cursor.fetchall() if cursor.description else [], cursor.rowcount)


@cache
def _fields(model: type[models.Model], names: tuple[str, ...]) -> list["models.Field[Any, Any]"]:
    by_name = {field.name: field for field in model._meta.fields}
    return [by_name[name] for name in names]


def _prepared(fields: Sequence["models.Field[Any, Any]"], values: Sequence[Any]) -> list[Any]:
    connection = connections["default"]
    return [field.get_db_prep_save(value, connection) for field, value in zip(fields, values, strict=True)]


def inserting(model: type[models.Model], **values: Any) -> Statement:
    fields = _fields(model, tuple(values))
    columns, marks = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    sql = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({marks})"
    return Statement(sql, _prepared(fields, list(values.values())))


def saving(row: models.Model, *names: str) -> Statement:
    meta, fields = row._meta, _fields(type(row), names)
    changes = ", ".join(f'"{field.column}" = %s' for field in fields)
    sql = f"UPDATE {meta.db_table} SET {changes} WHERE {meta.pk.column} = %s"
    return Statement(sql, _prepared([*fields, meta.pk], [*(getattr(row, field.attname) for field in fields), row.pk]))


def locking(model: type[models.Model], key: Any, columns: str, joins: str = "") -> Statement:
    """Locks one row for the transaction, and finds `columns` as they are stored."""
    table, pk = model._meta.db_table, model._meta.pk
    sql = f"SELECT {columns} FROM {table} {joins} WHERE {table}.{pk.column} = %s"
    return _for_update(Statement(sql, _prepared([pk], [key])), table)


def locking_all(query: models.QuerySet[Any], fields: Sequence[str]) -> Statement:
    """Locks a query's rows in the order of their ids, and finds `fields` as they are stored."""
    found = query.order_by("pk").values_list(*fields)
    return _for_update(Statement(*found.query.sql_with_params()), query.model._meta.db_table)


def _for_update(select: Statement, table: str) -> Statement:
    """On SQLite a transaction has locked the whole database."""
    if connections["default"].vendor != "postgresql":
        return select
    return Statement(f"{select.sql} FOR NO KEY UPDATE OF {table}", select.params)
