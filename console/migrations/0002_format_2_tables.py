import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import engine.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0001_initial"),
        ("engine", "0004_format_2_constraints"),
    ]

    operations = [
        migrations.CreateModel(
            name="StoredStatement",
            fields=[
                (
                    "connection",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="engine.connection",
                    ),
                ),
                ("since", models.DateField(blank=True, null=True)),
                ("made_at", models.DateTimeField(blank=True, null=True)),
                (
                    "result",
                    engine.models.fields.JsonText(
                        blank=True, help_text="Its counts, and the newest entries of each list.", null=True
                    ),
                ),
                (
                    "error",
                    models.TextField(
                        blank=True, help_text="Why the latest try failed. `result` is then an earlier one's."
                    ),
                ),
                (
                    "wanted_since",
                    models.DateField(blank=True, help_text="Set while a new one is asked for.", null=True),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        blank=True, help_text="When to make it; while it is made, a lease's end.", null=True
                    ),
                ),
                ("tries", models.PositiveIntegerField(default=0)),
                (
                    "daily_on",
                    models.DateField(
                        blank=True, help_text="The last day on which the schedule asked for one.", null=True
                    ),
                ),
                (
                    "is_daily",
                    models.BooleanField(default=False, help_text="The one that is asked for is the schedule's."),
                ),
                (
                    "mailed",
                    engine.models.fields.JsonText(default=list, help_text="Digests of what admins have been told."),
                ),
            ],
        ),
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
        migrations.AddField(
            model_name="decision",
            name="on_behalf_of",
            field=models.ForeignKey(
                blank=True,
                help_text="Set for a deputy.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="standingdecision",
            name="on_behalf_of",
            field=models.ForeignKey(
                blank=True,
                help_text="Set for a deputy.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="link_epoch",
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
        migrations.AddField(
            model_name="user",
            name="session_epoch",
            field=models.PositiveIntegerField(default=0, editable=False),
        ),
        migrations.AlterField(
            model_name="channel",
            name="kind",
            field=models.CharField(
                choices=[
                    ("apprise", "Chat, through Apprise"),
                    ("slack", "Slack, with buttons that decide"),
                    ("webhook", "Signed webhook"),
                ],
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="decision",
            name="via",
            field=models.CharField(
                choices=[("page", "Page"), ("link", "Link"), ("api", "API"), ("admin", "Admin"), ("slack", "Slack")],
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="message",
            name="kind",
            field=models.CharField(
                choices=[
                    ("ask", "Ask"),
                    ("digest", "Digest"),
                    ("comment", "Comment"),
                    ("notice", "Notice"),
                    ("private", "Private"),
                ],
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="standingdecision",
            name="via",
            field=models.CharField(
                choices=[("page", "Page"), ("link", "Link"), ("api", "API"), ("admin", "Admin"), ("slack", "Slack")],
                max_length=10,
            ),
        ),
        migrations.CreateModel(
            name="Comment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("text", models.TextField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="comments",
                        to="console.approvalrequest",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="SlackCode",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("code_hash", models.CharField(max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SlackPost",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("conversation", models.CharField(max_length=50)),
                ("ts", models.CharField(help_text="Slack's id for the message.", max_length=50)),
                (
                    "channel",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="posts", to="console.channel"
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="slack_posts",
                        to="console.approvalrequest",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StandingConnection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("connection", models.CharField(max_length=100)),
                (
                    "standing",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="connections",
                        to="engine.standingapproval",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("members", models.ManyToManyField(blank=True, related_name="teams", to=settings.AUTH_USER_MODEL)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Ownership",
            fields=[
                ("connection", models.CharField(max_length=100, primary_key=True, serialize=False)),
                (
                    "team",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="owned", to="console.team"
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="channel",
            name="team",
            field=models.ForeignKey(
                blank=True,
                help_text="It hears of this team's runs alone. With no team, it hears of the runs that are everybody's.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="channels",
                to="console.team",
            ),
        ),
        migrations.CreateModel(
            name="Delegation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField(verbose_name="from")),
                ("ends_at", models.DateTimeField(verbose_name="until")),
                (
                    "deputy",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "principal",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="delegations",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="approver",
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_at"],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("deputy", models.F("principal")), _negated=True),
                        name="a_deputy_is_someone_else",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="RunConnection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("connection", models.CharField(max_length=100)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="connections",
                        to="engine.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("run", "connection"), name="a_run_names_a_connection_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="SlackAccount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workspace", models.CharField(max_length=50)),
                ("member", models.CharField(max_length=50)),
                ("name", models.CharField(help_text="Its name in Slack when it was linked.", max_length=100)),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("workspace", "member"), name="one_person_for_a_slack_account")
                ],
            },
        ),
    ]
