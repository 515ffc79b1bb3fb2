"""Fill in the new tables and columns for what format 1 stored."""

from contextlib import suppress
from datetime import date
from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Count, F, Q
from django.db.models.functions import Cast

from engine.actions.arguments import in_few_words
from engine.actions.mail_message import recipients
from engine.actions.protocol import BadArgument
from engine.core.data import integer_digest, printable, sorted_dumps

CHUNK = 2_000


def type_the_states(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Write down what format 1 told by an error's wording or a missing due time. No key or seal changes."""
    runs, steps, effects = (apps.get_model("engine", name).objects for name in ("Run", "Step", "Effect"))
    effects.update(position=F("index"))
    steps.update(output_length=F("list_length"))
    skipped, unknown = effects.filter(state="skipped"), effects.filter(state="unknown")
    skipped.update(reason="not_reached")
    skipped.filter(error="An approver left it out.").update(reason="left_out")
    skipped.filter(error__startswith="Its once_key was already sent").update(reason="already_sent")
    unknown.filter(due_at=None).update(reason="needs_person")
    unknown.exclude(due_at=None).update(reason="checking")
    effects.filter(state="pending", error="", due_at__isnull=False).exclude(once_key="").update(reason="key_in_use")
    results = effects.annotate(text=Cast("result", models.TextField()))
    results.filter(state="succeeded", text__startswith='{"confirmed_by":').update(reason="by_word")
    steps.filter(run__ended_at__isnull=False, state__in=["freezing", "active"]).update(state="stopped")
    retried = (
        apps.get_model("engine", "Event").objects.filter(kind="run.retry").values_list("run").annotate(Count("id"))
    )
    for run_id, retries in retried:
        runs.filter(pk=run_id).update(round=retries + 1)
        steps.filter(run=run_id).update(round=retries + 1)


def index_stored_writes(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    writes, after = apps.get_model("engine", "Effect").objects.filter(writes=True).order_by("id"), 0
    columns = ("id", "step_id", "index", "generation", "action", "recipient", "args", "result")
    while chunk := list(writes.filter(id__gt=after).values_list(*columns, named=True)[:CHUNK]):
        named = [(name, each.step_id, each.index, each.generation) for each in chunk for name in names_of(each)]
        made = [(given, each.id) for each in chunk if (given := id_in(each.result))]
        with editor.connection.cursor() as cursor:
            cursor.executemany(
                'INSERT INTO engine_recipient (name, step_id, "index", generation) VALUES (%s, %s, %s, %s)', named
            )
            cursor.executemany("UPDATE engine_effect SET provider_id = %s WHERE id = %s", made)
        after = chunk[-1].id


def names_of(effect: Any) -> set[str]:
    """A mail has several recipients, and so has a custom action whose recipient is a list."""
    lists = [value for value in (effect.args or {}).values() if isinstance(value, list)]
    several = [in_few_words(each) for value in lists if in_few_words(value) == effect.recipient for each in value]
    if effect.action == "email.send":
        with suppress(BadArgument):
            several = recipients(effect.args)
    return {printable(" ".join(name.casefold().split()), 200) for name in (effect.recipient, *several)} - {""}


def id_in(result: Any) -> str | None:
    places = [each for each in (result, isinstance(result, dict) and result.get("data")) if isinstance(each, dict)]
    values = (place.get(name) for place in places for name in ("id", "message_id", "sid", "uuid"))
    return next((printable(str(value), 200) for value in values if type(value) in (str, int) and value != ""), None)


def fingerprint_stored_writes(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Only its action knows whether a write with no price moves money, so each of those that succeeded gets one."""
    effects, runs, sources = (apps.get_model("engine", name) for name in ("Effect", "Run", "RunSource"))
    for run_id, plan in sources.objects.filter(run__erased_at=None).values_list("run_id", "plan").iterator():
        uses = {node["id"]: node["uses"] for node in plan["nodes"]}
        writes = effects.objects.filter(Q(amount__gt=0) | Q(state="succeeded"), step__run=run_id, writes=True)
        ids = list(writes.values_list("id", flat=True))
        for start in range(0, len(ids), CHUNK):
            chunk = effects.objects.filter(id__in=ids[start : start + CHUNK])
            found = chunk.values_list("id", "step__node", "action", "amount", "currency", "args")
            digests = [
                (
                    integer_digest(
                        f"{uses.get(node, {}).get(action, '')} {action} {amount} {code} {sorted_dumps(args)}"
                    ),
                    pk,
                )
                for pk, node, action, amount, code, args in found
            ]
            with editor.connection.cursor() as cursor:
                cursor.executemany("UPDATE engine_effect SET fingerprint = %s WHERE id = %s", digests)
    for run_id, key in runs._base_manager.filter(idempotency_key__regex=r"^schedule:[^:]{1,40}:\d+$").values_list(
        "id", "idempotency_key"
    ):
        runs._base_manager.filter(pk=run_id).update(schedule=key.split(":")[1])


def number_the_hours(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    uses: Any = apps.get_model("engine", "BudgetUse").objects
    for day in set(uses.values_list("period_start", flat=True)):
        uses.filter(period_start=day).update(hour=24 * (day - date(1970, 1, 1)).days)


class Migration(migrations.Migration):
    dependencies = [("engine", "0002_format_2_tables")]

    operations = [
        migrations.RunPython(type_the_states),
        migrations.RunPython(index_stored_writes),
        migrations.RunPython(fingerprint_stored_writes),
        migrations.RunPython(number_the_hours),
    ]
