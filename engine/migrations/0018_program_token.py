from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("engine", "0017_refusal")]

    operations = [
        migrations.AddField(
            model_name="program",
            name="token",
            field=models.BigIntegerField(
                blank=True, help_text="The id of the API token that asked for that key.", null=True
            ),
        ),
    ]
