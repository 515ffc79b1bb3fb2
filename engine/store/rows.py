"""Statements on a worker's path, where the ORM would compile the same SQL again for every run and commit.

They are built first and run together, since each wait for the database costs a place in the senders' queue for the
interpreter's lock.
"""

import inspect
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar

from django.db import connections, models
from django.db.models.query import ModelIterable

from engine.models.fields import JsonText

Found = TypeVar("Found")
_STORED_AS_THEY_ARE = (models.CharField, models.IntegerField, models.FloatField, models.BooleanField)


class Statement(NamedTuple):
    sql: str
    params: Sequence[Any] = ()


class Answer(NamedTuple):
    found: list[tuple[Any, ...]]
    changed: int


def run(*statements: Statement) -> list[Answer]:
    """Run statements in order, and return an answer for each. PostgreSQL gets them all in one round trip."""
    if not statements:
        return []
    connection, answers = connections["default"], list[Answer]()
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql" and len(statements) > 1:
            # Each is filled in by itself, since psycopg keeps only short statements parsed.
            cursor.execute("; ".join(cursor.mogrify(*statement) for statement in statements))
            answers.append(_answer(cursor))
            while cursor.nextset():
                answers.append(_answer(cursor))
            return answers
        for statement in statements:
            cursor.execute(*statement)
            answers.append(_answer(cursor.cursor))
    return answers


def _answer(cursor: Any) -> Answer:
    return Answer(cursor.fetchall() if cursor.description else [], cursor.rowcount)


class _Argument(models.Expression):
    """Stands for one of a prepared query's arguments."""

    def __init__(self, number: int) -> None:
        super().__init__(models.Field())
        self.number = number

    def as_sql(self, *_: Any, **__: Any) -> Any:
        return "%s", [self]

    def among(self, arguments: Sequence[Any]) -> Any:
        value = arguments[self.number]
        if isinstance(value, datetime):
            return connections["default"].ops.adapt_datetimefield_value(value)
        return value.hex if isinstance(value, uuid.UUID) else value


class Prepared(Generic[Found]):
    """A query that is compiled once. Calling it lists the models or tuples that it finds.

    `build` may only compare columns with its arguments, which are text, numbers, ids or times.
    """

    def __init__(self, build: Callable[..., models.QuerySet[Any, Found]]) -> None:
        self._build = build

    @cached_property
    def _compiled(self) -> tuple[Any, Statement, Any, Callable[[Sequence[Any]], Any]]:
        query = self._build(*map(_Argument, range(len(inspect.signature(self._build).parameters))))
        compiler: Any = query.query.get_compiler("default")
        statement = Statement(*compiler.as_sql())
        columns = [column for column, *_ in compiler.select]
        make: Callable[[Sequence[Any]], Any] = tuple
        if query._iterable_class is ModelIterable:
            make = partial(query.model.from_db, "default", [column.target.attname for column in columns])
        return compiler, statement, compiler.get_converters(columns), make

    def statement(self, *arguments: Any) -> Statement:
        sql, params = self._compiled[1]
        return Statement(sql, [each.among(arguments) if isinstance(each, _Argument) else each for each in params])

    def __call__(self, *arguments: Any) -> list[Found]:
        return self.found_in(*run(self.statement(*arguments)))

    def found_in(self, answer: Answer) -> list[Found]:
        compiler, _, converters, make = self._compiled
        return list(map(make, compiler.apply_converters(answer.found, converters)))


@cache
def _fields(model: type[models.Model], names: tuple[str, ...]) -> list["models.Field[Any, Any]"]:
    by_name = {field.name: field for field in model._meta.fields}
    return [by_name[name] for name in names]


def _prepared(fields: Sequence["models.Field[Any, Any]"], values: Sequence[Any]) -> list[Any]:
    return [_stored(field, value) for field, value in zip(fields, values, strict=True)]


def _stored(field: "models.Field[Any, Any]", value: Any) -> Any:
    if value is None or isinstance(field, _STORED_AS_THEY_ARE):
        return value
    if isinstance(field, JsonText):
        return field.get_prep_value(value)
    return field.get_db_prep_save(value, connections["default"])


def inserting(model: type[models.Model], **values: Any) -> Statement:
    fields = _fields(model, tuple(values))
    columns, marks = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    sql = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({marks})"
    return Statement(sql, _prepared(fields, list(values.values())))


@cache
def _update_sql(model: type[models.Model], names: tuple[str, ...], keys: tuple[str, ...]) -> str:
    changes, tests = ([f'"{field.column}" = %s' for field in _fields(model, some)] for some in (names, keys))
    return f"UPDATE {model._meta.db_table} SET {', '.join(changes)} WHERE {' AND '.join(tests)}"


def updating(model: type[models.Model], where: Mapping[str, Any], **values: Any) -> Statement:
    """Build a statement that sets `values` in the rows whose fields equal those of `where`."""
    params = _prepared(_fields(model, (*values, *where)), [*values.values(), *where.values()])
    return Statement(_update_sql(model, tuple(values), tuple(where)), params)


def saving(row: models.Model, *names: str) -> Statement:
    values = {field.name: getattr(row, field.attname) for field in _fields(type(row), names)}
    return updating(type(row), {row._meta.pk.name: row.pk}, **values)


def locking(model: type[models.Model], key: Any, columns: str, joins: str = "") -> Statement:
    """Build a statement that locks one row for the transaction, and reads `columns` as they are stored."""
    table, pk = model._meta.db_table, model._meta.pk
    sql = f"SELECT {columns} FROM {table} {joins} WHERE {table}.{pk.column} = %s"
    return for_update(Statement(sql, _prepared([pk], [key])), table)


def for_update(select: Statement, table: str) -> Statement:
    """Lock the rows that a statement finds. On SQLite a transaction has locked the whole database."""
    if connections["default"].vendor != "postgresql":
        return select
    return Statement(f"{select.sql} FOR NO KEY UPDATE OF {table}", select.params)
