import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import engine.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Connection",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("provider", models.CharField(max_length=100)),
                ("base_url", models.CharField(max_length=1000, verbose_name="address")),
                (
                    "secret_env",
                    models.CharField(
                        blank=True,
                        help_text="An environment variable that holds the secret.",
                        max_length=200,
                        verbose_name="secret's variable",
                    ),
                ),
                ("encrypted_secret", models.TextField(blank=True, editable=False)),
                (
                    "options",
                    engine.models.fields.JsonText(
                        blank=True, default=dict, help_text="Settings of this provider, such as a model's prices."
                    ),
                ),
                (
                    "rate",
                    models.FloatField(
                        default=0,
                        help_text="Calls a second over all workers; 0 for no limit.",
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "concurrency",
                    models.PositiveIntegerField(
                        default=8,
                        help_text="The most calls in flight over all workers.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(256),
                        ],
                    ),
                ),
                (
                    "timeout_s",
                    models.FloatField(
                        default=30,
                        help_text="Seconds that one call may take.",
                        validators=[
                            django.core.validators.MinValueValidator(0.1),
                            django.core.validators.MaxValueValidator(3600),
                        ],
                        verbose_name="timeout",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="CustomAction",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("action_id", models.CharField(help_text="provider.verb", max_length=200, unique=True)),
                ("definition", engine.models.fields.JsonText()),
            ],
        ),
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("index", models.PositiveIntegerField(help_text="Its place in the node's list, from 0.")),
                (
                    "generation",
                    models.PositiveIntegerField(default=0, help_text="Each retry by a person makes the next one."),
                ),
                ("superseded", models.BooleanField(default=False)),
                ("action", models.CharField(max_length=200)),
                ("writes", models.BooleanField()),
                ("units", models.PositiveBigIntegerField(default=1, help_text="What it adds to the node's count.")),
                ("amount", models.PositiveBigIntegerField(default=0, help_text="Its price in minor units.")),
                ("currency", models.CharField(blank=True, max_length=3)),
                ("recipient", models.CharField(blank=True, max_length=200)),
                (
                    "once_key",
                    models.CharField(blank=True, help_text="A digest of action, connection and key.", max_length=64),
                ),
                ("seal", models.CharField(max_length=32)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sending", "Sending"),
                            ("settling", "Settling"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("unknown", "Unknown"),
                            ("skipped", "Skipped"),
                        ],
                        default="pending",
                        max_length=10,
                    ),
                ),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("sent_at", models.DateTimeField(blank=True, help_text="When its reservation was taken.", null=True)),
                ("send_by", models.DateTimeField(blank=True, null=True)),
                (
                    "booked",
                    engine.models.fields.JsonText(
                        blank=True, help_text="The provider's size, where it differs from the price.", null=True
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("args", engine.models.fields.JsonText()),
                ("result", engine.models.fields.JsonText(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Module",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("module_id", models.CharField(max_length=200, unique=True)),
                ("manifest", engine.models.fields.JsonText()),
                ("handler", models.TextField(blank=True)),
                (
                    "overrides",
                    engine.models.fields.JsonText(
                        blank=True, default=dict, help_text="The admin's word on a command's class and price."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("title", models.CharField(max_length=200)),
                ("workflow_name", models.CharField(help_text="The saved name, else the title.", max_length=200)),
                ("saved", models.BooleanField(default=False, help_text="It is a run of a saved workflow.")),
                ("workflow_digest", models.CharField(max_length=64)),
                ("inputs_digest", models.CharField(max_length=64)),
                ("submitter", models.CharField(max_length=150)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("request_digest", models.CharField(blank=True, max_length=64)),
                (
                    "estimate",
                    engine.models.fields.JsonText(
                        default=dict, help_text="The plan's total count and spend, for lists of runs."
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("draft", "Draft"),
                            ("awaiting_approval", "Awaiting Approval"),
                            ("running", "Running"),
                            ("held", "Held"),
                            ("paused", "Paused"),
                            ("succeeded", "Succeeded"),
                            ("partial", "Partial"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="draft",
                        max_length=20,
                    ),
                ),
                (
                    "stop",
                    models.CharField(
                        blank=True,
                        choices=[("pause", "Pause"), ("cancel", "Cancel"), ("reject", "Reject")],
                        max_length=10,
                    ),
                ),
                ("looking", models.BooleanField(default=False, help_text="Its reads run before anyone is asked.")),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("erased_at", models.DateTimeField(blank=True, null=True)),
                (
                    "due_at",
                    models.DateTimeField(blank=True, help_text="When a worker should look; a lease's end.", null=True),
                ),
                ("leased", models.BooleanField(default=False)),
                ("fence", models.PositiveBigIntegerField(default=0)),
                (
                    "wakeups",
                    models.PositiveBigIntegerField(default=0, help_text="Counts changes from outside its lease."),
                ),
                ("event_count", models.PositiveBigIntegerField(default=0)),
                ("chain_head", models.CharField(blank=True, max_length=64)),
                (
                    "over_budgets",
                    engine.models.fields.JsonText(
                        default=dict, help_text="By how much it has exceeded each budget, with leave."
                    ),
                ),
                (
                    "undoes",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="undos",
                        to="engine.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Runner",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("command", engine.models.fields.JsonText(help_text="The program and its arguments, as a list.")),
                (
                    "environment",
                    engine.models.fields.JsonText(
                        blank=True, default=list, help_text="Names of the variables that it may see."
                    ),
                ),
                (
                    "action_class",
                    models.CharField(
                        choices=[
                            ("read", "read"),
                            ("reversible", "reversible"),
                            ("compensable", "compensable"),
                            ("irreversible", "irreversible"),
                        ],
                        default="irreversible",
                        max_length=20,
                        verbose_name="class",
                    ),
                ),
                (
                    "timeout_s",
                    models.PositiveIntegerField(
                        default=1800, help_text="Seconds for one attempt.", verbose_name="time limit"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SigningKey",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key_id", models.CharField(max_length=32, unique=True)),
                ("public_pem", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="StandingApproval",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("workflow_name", models.CharField(max_length=200)),
                ("workflow_digest", models.CharField(db_index=True, max_length=64)),
                ("requester", models.CharField(max_length=150)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("requested", "Requested"),
                            ("active", "Active"),
                            ("rejected", "Rejected"),
                            ("revoked", "Revoked"),
                        ],
                        default="requested",
                        max_length=10,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("closed_by", models.CharField(blank=True, max_length=150)),
                ("document", engine.models.fields.JsonText()),
                ("digest", models.CharField(max_length=64)),
                ("key_id", models.CharField(blank=True, max_length=32)),
                ("signature", models.CharField(blank=True, max_length=128)),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("alive_until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Budget",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200)),
                (
                    "scope",
                    models.CharField(
                        choices=[
                            ("connection", "Connection"),
                            ("workflow", "Workflow"),
                            ("submitter", "Submitter"),
                            ("standing", "Standing approval"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "target",
                    models.CharField(help_text="The name of the connection, workflow or submitter.", max_length=200),
                ),
                (
                    "period",
                    models.CharField(
                        choices=[("day", "Day"), ("month", "Month")],
                        help_text="Calendar days and months, in UTC.",
                        max_length=10,
                    ),
                ),
                (
                    "currency",
                    models.CharField(
                        blank=True, help_text="Leave it empty to limit the count of writes.", max_length=3
                    ),
                ),
                ("limit", models.PositiveBigIntegerField(help_text="Minor units of the currency, or a count.")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
            ],
            options={
                "ordering": ["id"],
                "indexes": [models.Index(fields=["scope", "target"], name="budget_by_target")],
            },
        ),
        migrations.CreateModel(
            name="Pace",
            fields=[
                (
                    "connection",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="pace",
                        serialize=False,
                        to="engine.connection",
                    ),
                ),
                ("paused_until", models.FloatField(default=0)),
                ("next_call_at", models.FloatField(default=0)),
                (
                    "lanes",
                    engine.models.fields.JsonText(
                        default=dict, help_text="For each run: how many calls it may have in flight, and until when."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                ("id", models.PositiveSmallIntegerField(default=1, editable=False, primary_key=True, serialize=False)),
                (
                    "solo",
                    models.BooleanField(default=False, help_text="A team of one: people may approve their own runs."),
                ),
                ("halted", models.BooleanField(default=False, verbose_name="all writes stopped")),
                (
                    "pin_lifetime_hours",
                    models.PositiveIntegerField(default=72, help_text="How long an approval stays good."),
                ),
                ("master_key_id", models.CharField(blank=True, editable=False, max_length=32)),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="one_installation")],
            },
        ),
        migrations.CreateModel(
            name="OnceKey",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("args_digest", models.CharField(max_length=64)),
                (
                    "effect",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="+", to="engine.effect"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PolicyRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                ("when", models.TextField(help_text="A CEL expression.")),
                (
                    "decision",
                    models.CharField(
                        choices=[
                            ("auto_approve", "Auto Approve"),
                            ("require_human", "Require Human"),
                            ("block", "Block"),
                        ],
                        default="require_human",
                        max_length=20,
                    ),
                ),
                (
                    "quorum",
                    models.IntegerField(
                        default=1,
                        help_text="How many must approve.",
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "group",
                    models.CharField(
                        blank=True, help_text="The group that they must belong to, if any.", max_length=150
                    ),
                ),
                (
                    "proof",
                    models.CharField(
                        choices=[
                            ("link", "A mailed link is enough"),
                            ("sign_in", "Signed in"),
                            ("second_factor", "Signed in with a second factor"),
                        ],
                        default="link",
                        max_length=20,
                    ),
                ),
                ("enabled", models.BooleanField(default=True)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("quorum__gte", 1)), name="a_quorum_is_at_least_one")
                ],
            },
        ),
        migrations.CreateModel(
            name="RunSource",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="source",
                        serialize=False,
                        to="engine.run",
                    ),
                ),
                ("plan", engine.models.fields.JsonText()),
                ("workflow", engine.models.fields.JsonText()),
                ("inputs", engine.models.fields.JsonText()),
            ],
        ),
        migrations.AddField(
            model_name="run",
            name="standing",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="runs",
                to="engine.standingapproval",
            ),
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveIntegerField()),
                ("node", models.CharField(max_length=500)),
                ("type", models.CharField(max_length=20)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("freezing", "Freezing"),
                            ("active", "Active"),
                            ("done", "Done"),
                            ("skipped", "Skipped"),
                            ("failed", "Failed"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("forced", models.BooleanField(default=False, help_text="Its judge never accepted its output.")),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("wait_until", models.DateTimeField(blank=True, null=True)),
                ("frozen", models.BooleanField(default=False)),
                (
                    "list_length",
                    models.PositiveIntegerField(default=0, help_text="How much of its list has been stored."),
                ),
                ("list_digest", models.CharField(blank=True, max_length=64)),
                (
                    "constants",
                    engine.models.fields.JsonText(
                        blank=True, help_text="Digests of the arguments that all its items share.", null=True
                    ),
                ),
                (
                    "gated_pin",
                    models.PositiveIntegerField(default=0, help_text="The pin under which its demand last fitted."),
                ),
                ("tally", engine.models.fields.JsonText(default=dict, help_text="Its writes by state.")),
                (
                    "metered",
                    engine.models.fields.JsonText(
                        default=dict, help_text="The size of its writes that are reserved or have succeeded."
                    ),
                ),
                ("spent", engine.models.fields.JsonText(default=dict)),
                (
                    "recent",
                    models.CharField(
                        blank=True, help_text="The breaker's window: . for good, x for bad.", max_length=100
                    ),
                ),
                (
                    "left_out",
                    models.PositiveIntegerField(default=0, help_text="Writes skipped by a person's decision."),
                ),
                ("output_seal", models.CharField(blank=True, max_length=32)),
                (
                    "output",
                    engine.models.fields.JsonText(
                        blank=True, help_text="For effect and http nodes it is in their effects.", null=True
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="engine.run",
                    ),
                ),
            ],
            options={
                "ordering": ["position"],
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("plan", "Plan"),
                            ("overrun", "Overrun"),
                            ("checkpoint", "Checkpoint"),
                            ("budget", "Budget"),
                            ("drift", "Drift"),
                            ("failures", "Failures"),
                            ("unknown_outcome", "Unknown Outcome"),
                            ("judge", "Judge"),
                            ("blocked_task", "Blocked Task"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="open",
                        max_length=10,
                    ),
                ),
                ("digest", models.CharField(max_length=64)),
                ("opened_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("closed_by", engine.models.fields.JsonText(default=list, help_text="Names of those who decided.")),
                ("comment", models.TextField(blank=True)),
                ("document", engine.models.fields.JsonText()),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="holds", to="engine.run"
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="holds",
                        to="engine.step",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="effect",
            name="step",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="effects", to="engine.step"
            ),
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("crashed", "Crashed"),
                            ("rate_limited", "Rate Limited"),
                            ("rejected", "Rejected"),
                            ("protocol_violation", "Protocol Violation"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "budget",
                    models.CharField(blank=True, help_text="The budget of tries that it drew on.", max_length=20),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("error", models.TextField(blank=True)),
                ("data", engine.models.fields.JsonText(blank=True, null=True)),
                (
                    "effect",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="engine.effect",
                    ),
                ),
                (
                    "step",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="engine.step",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BudgetUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("period_start", models.DateField()),
                ("used", models.PositiveBigIntegerField(default=0)),
                (
                    "budget",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="uses",
                        to="engine.budget",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("budget", "period_start"), name="one_use_for_a_period")
                ],
            },
        ),
        migrations.CreateModel(
            name="Pin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("digest", models.CharField(max_length=64)),
                ("key_id", models.CharField(max_length=32)),
                ("signature", models.CharField(max_length=128)),
                ("document", engine.models.fields.JsonText()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pins",
                        to="engine.run",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
                "constraints": [models.UniqueConstraint(fields=("run", "number"), name="pins_never_fork")],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveBigIntegerField()),
                ("kind", models.CharField(max_length=40)),
                ("at", models.DateTimeField()),
                ("data", engine.models.fields.JsonText()),
                ("hash", models.CharField(max_length=64)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="engine.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("kind", "effects.moved"), _negated=True),
                        fields=["run", "number"],
                        name="event_timeline",
                    )
                ],
                "constraints": [models.UniqueConstraint(fields=("run", "number"), name="the_chain_never_forks")],
            },
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="run_due"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["-created_at"], name="run_newest"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["state", "-created_at"], name="run_by_state"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["workflow_name", "-created_at"], name="run_by_workflow"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["inputs_digest", "workflow_digest"], name="run_by_inputs"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("submitter", "idempotency_key"),
                name="one_run_for_a_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("run", "position"), name="one_step_for_a_node"),
        ),
        migrations.AddIndex(
            model_name="hold",
            index=models.Index(fields=["state", "opened_at"], name="hold_queue"),
        ),
        migrations.AddIndex(
            model_name="hold",
            index=models.Index(fields=["-opened_at"], name="hold_newest"),
        ),
        migrations.AddIndex(
            model_name="hold",
            index=models.Index(fields=["-closed_at"], name="hold_last_closed"),
        ),
        migrations.AddConstraint(
            model_name="hold",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "open")), fields=("run",), name="one_open_hold"
            ),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(fields=["step", "state", "index"], name="effect_by_state"),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(fields=["step", "currency", "amount", "index"], name="effect_by_amount"),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["step", "due_at"], name="effect_due"
            ),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(condition=models.Q(("state", "unknown")), fields=["step"], name="effect_in_doubt"),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(fields=("step", "index", "generation"), name="one_effect_for_a_key"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["step", "effect"], name="attempt_history"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["step", "id"], name="attempt_order"),
        ),
    ]
