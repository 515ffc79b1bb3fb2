from django.db import migrations

import engine.models.fields


class Migration(migrations.Migration):
    dependencies = [("engine", "0018_program_token")]

    operations = [
        migrations.AddField(
            model_name="run",
            name="earmarks",
            field=engine.models.fields.JsonText(
                default=dict, help_text="What each budget has set aside for its writes to come."
            ),
        ),
    ]
