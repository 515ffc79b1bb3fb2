from django.db import migrations, models

import engine.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0004_access_epochs"),
    ]

    operations = [
        migrations.AddField(
            model_name="apitoken",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="expires"),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="scopes",
            field=engine.models.fields.JsonText(
                blank=True, default=list, help_text="With none, it has all of its owner's roles."
            ),
        ),
        migrations.AddField(
            model_name="apitoken",
            name="workflows",
            field=engine.models.fields.JsonText(
                blank=True, default=list, help_text="The only saved workflows that it may start, if any."
            ),
        ),
    ]
