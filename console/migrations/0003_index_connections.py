"""Index the connections of stored runs and standing approvals, so that a team can be given those too."""

from itertools import islice
from typing import Any

from django.db import migrations


def index_connections(apps: Any, _: object) -> None:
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


class Migration(migrations.Migration):
    dependencies = [("console", "0002_teams_and_deputies")]
    operations = [migrations.RunPython(index_connections)]
