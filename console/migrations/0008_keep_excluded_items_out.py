"""Skip the items that approvers left out with `rest: ask`. Format 1 kept them waiting for the next request."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def skip_excluded(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    approved = apps.get_model("console", "ApprovalRequest").objects.filter(hold__state="approved")
    for request in approved.filter(hold__run__state__in=["running", "held", "paused", "failed"]):
        hold, terms = request.hold, request.terms or {}
        parts = terms.get("parts") or {hold.document["node"]: terms}
        for step in apps.get_model("engine", "Step").objects.filter(run=hold.run_id, node__in=[*filter(None, parts)]):
            excluded = step.effects.filter(index__in=parts[step.node].get("exclude", []), superseded=False)
            left_out = {"state": "skipped", "reason": "left_out", "due_at": None, "error": "An approver left it out."}
            step.left_out += excluded.filter(reason="not_reached").update(**left_out)
            if count := excluded.filter(state="pending").update(**left_out):
                step.tally |= {
                    "pending": step.tally["pending"] - count,
                    "skipped": step.tally.get("skipped", 0) + count,
                }
                step.left_out += count
            step.save(update_fields=["tally", "left_out"])


class Migration(migrations.Migration):
    dependencies = [("console", "0007_slack"), ("engine", "0004_ledger_and_rounds")]

    operations = [migrations.RunPython(skip_excluded)]
