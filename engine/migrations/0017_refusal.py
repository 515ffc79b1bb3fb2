from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0016_lowered_fingerprint"),
    ]

    operations = [
        migrations.AddField(
            model_name="effect",
            name="refusal",
            field=models.TextField(blank=True, help_text="The provider's own sentence, if it refused.", null=True),
        ),
    ]
