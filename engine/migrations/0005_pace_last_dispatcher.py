from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0004_format_2_constraints"),
    ]

    operations = [
        migrations.AddField(
            model_name="pace",
            name="last_dispatcher",
            field=models.CharField(
                default="", help_text="The dispatcher that had the lock last, if it means to come back.", max_length=32
            ),
        ),
    ]
