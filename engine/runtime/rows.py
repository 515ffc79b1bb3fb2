"""Single rows on the dispatcher's path, without the ORM compiling the same SQL again for every commit."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.db import connections, models


@cache
def _fields(model: type[models.Model], names: tuple[str, ...]) -> list["models.Field[Any, Any]"]:
    by_name = {field.name: field for field in model._meta.fields}
    return [by_name[name] for name in names]


def _execute(sql: str, fields: Sequence["models.Field[Any, Any]"], values: Sequence[Any]) -> Any:
    connection = connections["default"]
    with connection.cursor() as cursor:
        cursor.execute(
            sql, [field.get_db_prep_save(value, connection) for field, value in zip(fields, values, strict=True)]
        )
        return cursor.fetchone() if cursor.description else None


def exist(model: type[models.Model]) -> bool:
    return _execute(f"SELECT 1 FROM {model._meta.db_table} LIMIT 1", [], []) is not None


def insert(model: type[models.Model], **values: Any) -> None:
    fields = _fields(model, tuple(values))
    columns, marks = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    _execute(f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({marks})", fields, list(values.values()))


def save(row: models.Model, *names: str) -> None:
    meta, fields = row._meta, _fields(type(row), names)
    changes = ", ".join(f'"{field.column}" = %s' for field in fields)
    sql = f"UPDATE {meta.db_table} SET {changes} WHERE {meta.pk.column} = %s"
    _execute(sql, [*fields, meta.pk], [*(getattr(row, field.attname) for field in fields), row.pk])


def lock(model: type[models.Model], key: Any, columns: str, joins: str = "") -> Any:
    """Lock one row for the transaction, and read `columns` as they are stored. None if it is not there."""
    table, pk = model._meta.db_table, model._meta.pk
    locking = f" FOR NO KEY UPDATE OF {table}" if connections["default"].vendor == "postgresql" else ""
    return _execute(f"SELECT {columns} FROM {table} {joins} WHERE {table}.{pk.column} = %s{locking}", [pk], [key])
