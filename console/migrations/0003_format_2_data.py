"""Bring what format 1 stored about people, connections and requests up to date."""

from itertools import islice
from typing import Any

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.utils import timezone

from console.accounts.identities import identity_key
from console.config.environment import variable


def index_connections(apps: Any, _: object) -> None:
    """Index the connections of stored runs and standing approvals, so that a team can be given those too."""
    of_run, of_standing = apps.get_model("console", "RunConnection"), apps.get_model("console", "StandingConnection")
    plans = apps.get_model("engine", "RunSource").objects.values_list("run", "plan").iterator(chunk_size=100)
    rows = (
        of_run(run_id=run, connection=name)
        for run, plan in plans
        for name in {name for node in plan["nodes"] for name in node["uses"].values() if name}
    )
    while batch := list(islice(rows, 1000)):
        of_run.objects.bulk_create(batch)
    of_standing.objects.bulk_create(
        of_standing(standing_id=standing, connection=name)
        for standing, document in apps.get_model("engine", "StandingApproval").objects.values_list("pk", "document")
        for name in document["connections"]
    )


def end_access_of_inactive_people(apps: Apps, schema_editor: object) -> None:
    apps.get_model("console", "User").objects.filter(is_active=False).update(session_epoch=1, link_epoch=1)
    apps.get_model("console", "Link").objects.filter(user__is_active=False).delete()
    tokens = apps.get_model("console", "ApiToken").objects.filter(user__is_active=False, revoked_at=None)
    tokens.update(revoked_at=timezone.now())


def bind_identities_to_their_issuers(apps: Apps, schema_editor: object) -> None:
    """Each link holds the claims of its last ID token, so its issuer is known even if the setting has changed."""
    for account in apps.get_model("socialaccount", "SocialAccount").objects.all():
        issuer = (account.extra_data.get("id_token") or {}).get("iss") or variable("PLANPIN_OIDC_URL")
        account.uid = identity_key(issuer, account.uid)
        account.save(update_fields=["uid"])


def skip_excluded(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Skip the items that approvers left out with `rest: ask`. Format 1 kept them waiting for the next request."""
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
    dependencies = [("console", "0002_format_2_tables"), ("socialaccount", "0006_alter_socialaccount_extra_data")]

    operations = [
        migrations.RunPython(index_connections),
        migrations.RunPython(end_access_of_inactive_people),
        migrations.RunPython(bind_identities_to_their_issuers),
        migrations.RunPython(skip_excluded),
    ]
