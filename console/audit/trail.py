"""The audit trail. A change and its entry are committed together."""

from typing import Any

from django.db import models, transaction
from django.utils.crypto import salted_hmac

from console.models.audit import AuditEntry
from console.teams.ownership import owner_of
from engine.core.data import Json, dumps, printable
from engine.core.money import format_money
from engine.models import Budget, Connection

COMMAND_LINE = "command line"  # No username has a space.

_LEFT_OUT = {
    "id",
    "password",
    "last_login",
    "date_joined",
    "created_at",
    "master_key_id",
    "session_epoch",
    "link_epoch",
}
# These hold a secret, or are free text that might. The trail shows that they changed, not what they say.
_FINGERPRINTED = {"encrypted_secret", "options", "handler", "manifest", "fixed", "encrypted_url"}


def record(by: str, kind: str, subject: str, /, **data: Any) -> AuditEntry:
    """Add an audit entry. `data` must be JSON and hold no secret."""
    return AuditEntry.objects.create(by=by, kind=kind, subject=printable(subject, 200), data=data)


def facts_of(thing: models.Model) -> Json:
    """Return what the trail says of a row as it is now stored; nothing if it is not stored."""
    row = type(thing)._default_manager.filter(pk=thing.pk).first() if thing.pk is not None else None
    if row is None:
        return {}
    values = {field.name: field.value_from_object(row) for field in row._meta.concrete_fields}
    values |= {field.name: sorted(map(str, getattr(row, field.name).all())) for field in row._meta.many_to_many}
    if isinstance(row, Connection):
        values["team"] = owner_of(row.name)
    elif "team" in values:
        values["team"] = getattr(row, "team", None)  # its name, not its id
    if isinstance(row, Budget):
        values = with_money(values)
    if isinstance(values.get("definition"), dict):
        values |= values.pop("definition")
    return {name: _shown(name, value) for name, value in values.items() if name not in _LEFT_OUT}


def with_money(budget: Json) -> Json:
    """Write a budget's limit as money, if it is one in minor units."""
    if budget.get("currency") and isinstance(budget.get("limit"), int):
        return budget | {"limit": format_money(budget["limit"], budget["currency"])}
    return budget


def fingerprint(secret: Any) -> str:
    """Hash a secret, to show whether it has changed and nothing else of it."""
    return "fingerprint " + salted_hmac("audit", dumps(secret), algorithm="sha256").hexdigest()[:12]


def _shown(name: str, value: Any) -> Any:
    if name in _FINGERPRINTED and value:
        return fingerprint(value)
    return value if isinstance(value, str | int | float | list | dict | None) else str(value)


def record_change(thing: models.Model, before: Json, after: Json, *, by: str) -> None:
    """Record each fact that differs, as `{"from": old, "to": new}`. Saving with no change records nothing."""
    noun = str(thing._meta.verbose_name).lower().replace(" ", "_")
    if not before or not after:
        facts = {name: value for name, value in (before or after).items() if value not in ("", None, [], {})}
        kind = "added" if after else "removed"
    else:
        names = [name for name in before | after if before.get(name) != after.get(name)]
        facts = {name: {"from": before.get(name), "to": after.get(name)} for name in names}
        kind = "changed"
    if facts:
        record(by, f"{noun}.{kind}", str(thing), **facts)


@transaction.atomic
def save(thing: models.Model, *, by: str) -> None:
    before = facts_of(thing)
    thing.save()
    record_change(thing, before, facts_of(thing), by=by)


@transaction.atomic
def delete(thing: models.Model, *, by: str) -> None:
    record_change(thing, facts_of(thing), {}, by=by)
    thing.delete()
