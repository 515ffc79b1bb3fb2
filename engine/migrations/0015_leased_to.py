from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0014_items_of_each"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="leased_to",
            field=models.CharField(blank=True, help_text="The worker that last leased it.", max_length=200),
        ),
    ]
