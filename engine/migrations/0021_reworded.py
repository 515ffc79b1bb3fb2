from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0020_several_once_keys"),
    ]

    operations = [
        migrations.AlterField(
            model_name="effect",
            name="lowered_fingerprint",
            field=models.BigIntegerField(
                blank=True,
                help_text="Its second: as an approver lowered it, or that of the write it stands in for.",
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="review",
            field=models.CharField(
                blank=True,
                choices=[
                    (
                        "changed",
                        "This step already dealt with something that the retry no longer asks for, so what it would send now may be the same thing in other words.",
                    ),
                    (
                        "unmatched",
                        "Fresh data has changed, and Planpin cannot tell which of these items it still asks for.",
                    ),
                    (
                        "overlap",
                        "Another step has moved money that may be for the same items, so these could be paid twice.",
                    ),
                ],
                max_length=10,
            ),
        ),
    ]
