from django.db import migrations, models

import engine.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="installation",
            name="base_currency",
            field=models.CharField(
                default="USD", help_text="The currency of total and largest in rules.", max_length=3
            ),
        ),
        migrations.AddField(
            model_name="installation",
            name="rates",
            field=engine.models.fields.JsonText(
                blank=True, default=dict, help_text="One unit of each other currency, in the base currency."
            ),
        ),
    ]
