import django.db.models.deletion
import django.db.models.manager
from django.db import migrations, models

import engine.models.fields


class Migration(migrations.Migration):
    dependencies = [("engine", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="EachItem",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "index",
                    models.PositiveIntegerField(
                        help_text="Its place in the list that first had it, and its effects' position."
                    ),
                ),
                (
                    "position",
                    models.PositiveIntegerField(
                        blank=True, help_text="Its place in the latest round's list.", null=True
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("done", "Done"),
                            ("handled", "Handled"),
                            ("failed", "Failed"),
                            ("skipped", "Skipped"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("left_out", "An approver left it out."),
                            ("already_sent", "Its once_key was already sent."),
                            ("not_reached", "The run did not come to it."),
                            ("no_longer_wanted", "The workflow's data no longer asks for it."),
                            ("made_up_for", "Another step moved money for the same item or recipient."),
                            ("bad_row", "Its row is wrong."),
                            ("refused", "The provider refused it for a reason of the item's own."),
                            ("key_in_use", "It waits for another call with the same once_key."),
                            ("checking", "The engine will resend it or look it up."),
                            ("needs_person", "Only a person can tell whether it happened."),
                            ("by_word", "A person said that it happened."),
                            ("may_bounce", "The provider can still take it back."),
                        ],
                        help_text="Why it was taken out.",
                        max_length=20,
                    ),
                ),
                ("admitted", models.BooleanField(default=False, help_text="It has passed the gate of its each.")),
                ("stage", models.PositiveIntegerField(default=0, help_text="How many stages it has entered.")),
                ("seal", models.CharField(max_length=32)),
                (
                    "most",
                    engine.models.fields.JsonText(
                        help_text="By stage, the count, spend and largest amounts that it could come to; null if unknown."
                    ),
                ),
                ("notes", engine.models.fields.JsonText(help_text="By stage, what became of it there.")),
                ("row", engine.models.fields.JsonText()),
            ],
        ),
        migrations.CreateModel(
            name="Program",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="program",
                        serialize=False,
                        to="engine.step",
                    ),
                ),
                ("start", models.PositiveIntegerField(default=0, help_text="Counts the keys that were given out.")),
                (
                    "key_hash",
                    models.CharField(blank=True, help_text="Of the one key that works, if any does.", max_length=64),
                ),
                (
                    "token",
                    models.BigIntegerField(
                        blank=True, help_text="The id of the API token that asked for that key.", null=True
                    ),
                ),
                (
                    "finished",
                    models.BooleanField(
                        default=False, help_text="It has said that it is done, and a worker will go on."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ProgramCall",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("index", models.PositiveIntegerField()),
                ("content", models.CharField(help_text="A keyed digest of its action and arguments.", max_length=32)),
                (
                    "target",
                    models.CharField(blank=True, help_text="The same of its action and recipient.", max_length=32),
                ),
                (
                    "key",
                    models.CharField(blank=True, help_text="The same of the program's Idempotency-Key.", max_length=32),
                ),
                (
                    "made_up",
                    models.BooleanField(
                        default=False, help_text="It was rehearsed, with a made-up id among its arguments."
                    ),
                ),
                ("sent_in", models.PositiveIntegerField(default=0, help_text="The start that last asked to send it.")),
                (
                    "answered_in",
                    models.PositiveIntegerField(default=0, help_text="The start that last got its answer."),
                ),
                (
                    "cost",
                    models.PositiveBigIntegerField(default=0, help_text="A model's, in millionths of a minor unit."),
                ),
                ("currency", models.CharField(blank=True, max_length=3)),
                (
                    "status",
                    models.PositiveSmallIntegerField(
                        blank=True, help_text="Of the provider's answer, if kept.", null=True
                    ),
                ),
                ("headers", engine.models.fields.JsonText(default=dict)),
                ("body", models.BinaryField(default=b"")),
            ],
        ),
        migrations.CreateModel(
            name="Recipient",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="In lower case, with single spaces.", max_length=200)),
                ("index", models.PositiveIntegerField()),
                ("generation", models.PositiveIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "definition",
                    engine.models.fields.JsonText(
                        help_text="As the server last gave it; null if it is gone.", null=True
                    ),
                ),
                (
                    "accepted",
                    engine.models.fields.JsonText(help_text="As it was when an admin last read the server's tools."),
                ),
            ],
        ),
        migrations.AlterModelOptions(
            name="step",
            options={"base_manager_name": "with_rechecks", "ordering": ["position"]},
        ),
        migrations.AlterModelManagers(
            name="step",
            managers=[
                ("objects", django.db.models.manager.Manager()),
                ("with_rechecks", django.db.models.manager.Manager()),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="budgetuse",
            name="one_use_for_a_period",
        ),
        migrations.RemoveConstraint(
            model_name="step",
            name="one_step_for_a_node",
        ),
        migrations.AddField(
            model_name="budget",
            name="per",
            field=models.CharField(
                blank=True,
                choices=[("recipient", "Recipient")],
                help_text="Leave it empty to limit the total.",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="hour",
            field=models.IntegerField(default=0, help_text="Counted from 1970."),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="parts",
            field=models.BigIntegerField(default=0, help_text="Millionths of a unit, which add to `used`."),
        ),
        migrations.AddField(
            model_name="budgetuse",
            name="recipient",
            field=models.BigIntegerField(default=0, help_text="A digest of the name, or 0 for all together."),
        ),
        migrations.AddField(
            model_name="connection",
            name="daily_statement",
            field=models.BooleanField(
                default=False,
                help_text="Compare the provider's records with the ledger every day, and mail admins what differs.",
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="error_code",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="effect",
            name="fingerprint",
            field=models.BigIntegerField(
                blank=True, help_text="Equal writes of all runs share it. Only one that moves money has it.", null=True
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="identity",
            field=models.CharField(
                blank=True,
                help_text="Its content and occurrence. Effects of format 1 go by their index.",
                max_length=32,
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="item",
            field=models.CharField(blank=True, help_text="A digest of the row that it was made for.", max_length=16),
        ),
        migrations.AddField(
            model_name="effect",
            name="lowered_fingerprint",
            field=models.BigIntegerField(
                blank=True,
                help_text="Its second: as an approver lowered it, or that of the write it stands in for.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="original",
            field=engine.models.fields.JsonText(
                blank=True, help_text="Its `amount` and `args` before an approver lowered them.", null=True
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="position",
            field=models.PositiveIntegerField(blank=True, help_text="Its place in the latest round's list.", null=True),
        ),
        migrations.AddField(
            model_name="effect",
            name="provider_id",
            field=models.CharField(blank=True, max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="effect",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("left_out", "An approver left it out."),
                    ("already_sent", "Its once_key was already sent."),
                    ("not_reached", "The run did not come to it."),
                    ("no_longer_wanted", "The workflow's data no longer asks for it."),
                    ("made_up_for", "Another step moved money for the same item or recipient."),
                    ("bad_row", "Its row is wrong."),
                    ("refused", "The provider refused it for a reason of the item's own."),
                    ("key_in_use", "It waits for another call with the same once_key."),
                    ("checking", "The engine will resend it or look it up."),
                    ("needs_person", "Only a person can tell whether it happened."),
                    ("by_word", "A person said that it happened."),
                    ("may_bounce", "The provider can still take it back."),
                ],
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="effect",
            name="refusal",
            field=models.TextField(blank=True, help_text="The provider's own sentence, if it refused.", null=True),
        ),
        migrations.AddField(
            model_name="effect",
            name="round",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="effect",
            name="source",
            field=engine.models.fields.JsonText(
                blank=True, help_text="The row of the list that it was made for, to show to people.", null=True
            ),
        ),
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
        migrations.AddField(
            model_name="run",
            name="counts_as",
            field=engine.models.fields.JsonText(
                default=list, help_text="The saved workflows that it includes or copies, for their budgets."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="earmarks",
            field=engine.models.fields.JsonText(
                default=dict, help_text="What each budget has set aside for its writes to come."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="leased_to",
            field=models.CharField(blank=True, help_text="The worker that last leased it.", max_length=200),
        ),
        migrations.AddField(
            model_name="run",
            name="retry_terms",
            field=engine.models.fields.JsonText(
                default=dict, help_text="What the latest retry asked for: `only` and `recheck`."
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="round",
            field=models.PositiveIntegerField(default=1, help_text="Each retry begins the next."),
        ),
        migrations.AddField(
            model_name="run",
            name="schedule",
            field=models.CharField(blank=True, help_text="The id of the schedule that started it.", max_length=40),
        ),
        migrations.AddField(
            model_name="runner",
            name="trusted",
            field=models.BooleanField(
                default=False,
                help_text="Start it unconfined. Unless its command moves it to another user or into a container, it can then read Planpin's keys and database, and so step round every approval.",
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="argument_bytes",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="step",
            name="bad_rows",
            field=models.PositiveIntegerField(default=0, help_text="Rows of its list that made no call."),
        ),
        migrations.AddField(
            model_name="step",
            name="bounce_check_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="step",
            name="output_length",
            field=models.PositiveIntegerField(default=0, help_text="The length of the latest round's list."),
        ),
        migrations.AddField(
            model_name="step",
            name="recheck",
            field=models.BooleanField(
                default=False, help_text="It runs a node again on fresh data, for its round alone."
            ),
        ),
        migrations.AddField(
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
        migrations.AddField(
            model_name="step",
            name="round",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="step",
            name="source_file",
            field=engine.models.fields.JsonText(
                blank=True, help_text="The name and row numbers of the file that is its list.", null=True
            ),
        ),
        migrations.AddField(
            model_name="step",
            name="within",
            field=models.CharField(blank=True, help_text="The each that it is a stage of.", max_length=500),
        ),
        migrations.AlterField(
            model_name="budget",
            name="period",
            field=models.CharField(
                help_text="day or month, in UTC, or a rolling number of days such as 30d.", max_length=10
            ),
        ),
        migrations.AlterField(
            model_name="budget",
            name="target",
            field=models.CharField(
                help_text="The name of the connection, saved workflow or submitter.", max_length=200
            ),
        ),
        migrations.AlterField(
            model_name="budgetuse",
            name="used",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="effect",
            name="generation",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="effect",
            name="index",
            field=models.PositiveIntegerField(
                help_text="Its number in the node: its place in the list that first had it."
            ),
        ),
        migrations.AlterField(
            model_name="effect",
            name="once_key",
            field=models.TextField(
                blank=True, help_text="A digest of action, connection and key, for each of its keys."
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="looking",
            field=models.BooleanField(
                default=False, help_text="A worker has yet to make the plan that people will see."
            ),
        ),
        migrations.AlterField(
            model_name="step",
            name="list_length",
            field=models.PositiveIntegerField(default=0, help_text="One more than the highest index of its effects."),
        ),
        migrations.AlterField(
            model_name="step",
            name="state",
            field=models.CharField(
                choices=[
                    ("waiting", "Waiting"),
                    ("freezing", "Freezing"),
                    ("active", "Active"),
                    ("done", "Done"),
                    ("skipped", "Skipped"),
                    ("failed", "Failed"),
                    ("stopped", "Stopped"),
                ],
                default="waiting",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="eachitem",
            name="step",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="items", to="engine.step"
            ),
        ),
        migrations.AddField(
            model_name="programcall",
            name="step",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="calls", to="engine.step"
            ),
        ),
        migrations.AddField(
            model_name="recipient",
            name="step",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="recipients", to="engine.step"
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="connection",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="tools", to="engine.connection"
            ),
        ),
    ]
