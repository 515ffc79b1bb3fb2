from contextlib import suppress
from typing import Any

import django.db.models.deletion
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from engine.actions.arguments import in_few_words
from engine.actions.mail_message import recipients
from engine.actions.protocol import BadArgument
from engine.core.data import printable

CHUNK = 2_000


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
    if editor.connection.vendor == "postgresql":  # it indexes no table that has deferred checks pending
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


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


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0005_source_rows"),
    ]

    operations = [
        migrations.CreateModel(
            name="Recipient",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="In lower case, with single spaces.", max_length=200)),
                ("index", models.PositiveIntegerField()),
                ("generation", models.PositiveIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="effect",
            name="provider_id",
            field=models.CharField(blank=True, max_length=200, null=True),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("provider_id__isnull", False)), fields=["provider_id"], name="effect_by_provider_id"
            ),
        ),
        migrations.AddField(
            model_name="recipient",
            name="step",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="recipients", to="engine.step"
            ),
        ),
        migrations.AddIndex(
            model_name="recipient",
            index=models.Index(fields=["name"], name="recipient_by_name"),
        ),
        migrations.AddIndex(
            model_name="recipient",
            index=models.Index(fields=["step", "index"], name="recipient_by_step"),
        ),
        migrations.RunPython(index_stored_writes, migrations.RunPython.noop),
    ]
