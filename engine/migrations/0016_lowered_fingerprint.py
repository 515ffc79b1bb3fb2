from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0015_leased_to"),
    ]

    operations = [
        migrations.AddField(
            model_name="effect",
            name="lowered_fingerprint",
            field=models.BigIntegerField(
                blank=True,
                help_text="That of the write as an approver lowered it. The other is as its list asked.",
                null=True,
            ),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("lowered_fingerprint__isnull", False), ("sent_at__isnull", False)),
                fields=["lowered_fingerprint", "sent_at"],
                name="effect_by_lowered_fingerprint",
            ),
        ),
    ]
