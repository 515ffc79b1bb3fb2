from datetime import date
from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

import engine.models.fields


def number_the_hours(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    uses: Any = apps.get_model("engine", "BudgetUse").objects
    for day in set(uses.values_list("period_start", flat=True)):
        uses.filter(period_start=day).update(hour=24 * (day - date(1970, 1, 1)).days)
    if editor.connection.vendor == "postgresql":  # it alters no table that has deferred checks pending
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0010_overlap_review"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="budgetuse",
            name="one_use_for_a_period",
        ),
        migrations.AddField(
            model_name="budget",
            name="per",
            field=models.CharField(
                blank=True,
                choices=[("recipient", "Recipient")],
                help_text="Leave it empty to limit the total.",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="hour",
            field=models.IntegerField(default=0, help_text="Counted from 1970."),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="parts",
            field=models.BigIntegerField(default=0, help_text="Millionths of a unit, which add to `used`."),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="recipient",
            field=models.BigIntegerField(default=0, help_text="A digest of the name, or 0 for all together."),
        ),
        migrations.AddField(
            model_name="run",
            name="counts_as",
            field=engine.models.fields.JsonText(
                default=list, help_text="The saved workflows that it includes or copies, for their budgets."
            ),
        ),
        migrations.AlterField(
            model_name="budget",
            name="period",
            field=models.CharField(
                help_text="day or month, in UTC, or a rolling number of days such as 30d.", max_length=10
            ),
        ),
        migrations.AlterField(
            model_name="budget",
            name="target",
            field=models.CharField(
                help_text="The name of the connection, saved workflow or submitter.", max_length=200
            ),
        ),
        migrations.AlterField(
            model_name="budgetuse",
            name="used",
            field=models.BigIntegerField(default=0),
        ),
        migrations.RunPython(number_the_hours),
        migrations.RemoveField(
            model_name="budgetuse",
            name="period_start",
        ),
        migrations.AddConstraint(
            model_name="budgetuse",
            constraint=models.UniqueConstraint(
                condition=models.Q(recipient=0), fields=("budget", "hour"), name="one_total_for_an_hour"
            ),
        ),
        migrations.AddIndex(
            model_name="budgetuse",
            index=models.Index(fields=["budget", "recipient", "hour", "used", "parts"], name="use_with_its_sums"),
        ),
    ]
