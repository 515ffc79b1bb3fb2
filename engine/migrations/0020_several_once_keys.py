from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0019_earmarks"),
    ]

    operations = [
        migrations.AlterField(
            model_name="effect",
            name="once_key",
            field=models.TextField(
                blank=True, help_text="A digest of action, connection and key, for each of its keys."
            ),
        ),
    ]
