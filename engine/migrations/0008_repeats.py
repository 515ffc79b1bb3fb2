from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Q

from engine.core.data import integer_digest, sorted_dumps

CHUNK = 2_000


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
    if editor.connection.vendor == "postgresql":  # it indexes no table that has deferred checks pending
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0007_daily_statement"),
    ]

    operations = [
        migrations.AddField(
            model_name="effect",
            name="fingerprint",
            field=models.BigIntegerField(
                blank=True, help_text="Equal writes of all runs share it. Only one that moves money has it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="schedule",
            field=models.CharField(blank=True, help_text="The id of the schedule that started it.", max_length=40),
        ),
        migrations.RunPython(fingerprint_stored_writes, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("fingerprint__isnull", False), ("sent_at__isnull", False)),
                fields=["fingerprint", "sent_at"],
                name="effect_by_fingerprint",
            ),
        ),
    ]
