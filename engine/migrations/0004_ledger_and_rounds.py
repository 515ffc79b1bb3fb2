import django.db.models.manager
from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Count, F
from django.db.models.functions import Cast

import engine.models.fields


def type_the_states(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Write down what format 1 told by an error's wording or a missing due time. No key or seal changes."""
    runs, steps, effects = (apps.get_model("engine", name).objects for name in ("Run", "Step", "Effect"))
    effects.update(position=F("index"))
    steps.update(output_length=F("list_length"))
    skipped, unknown = effects.filter(state="skipped"), effects.filter(state="unknown")
    skipped.update(reason="not_reached")
    skipped.filter(error="An approver left it out.").update(reason="left_out")
    skipped.filter(error__startswith="Its once_key was already sent").update(reason="already_sent")
    unknown.filter(due_at=None).update(reason="needs_person")
    unknown.exclude(due_at=None).update(reason="checking")
    effects.filter(state="pending", error="", due_at__isnull=False).exclude(once_key="").update(reason="key_in_use")
    results = effects.annotate(text=Cast("result", models.TextField()))
    results.filter(state="succeeded", text__startswith='{"confirmed_by":').update(reason="by_word")
    steps.filter(run__ended_at__isnull=False, state__in=["freezing", "active"]).update(state="stopped")
    retried = (
        apps.get_model("engine", "Event").objects.filter(kind="run.retry").values_list("run").annotate(Count("id"))
    )
    for run_id, retries in retried:
        runs.filter(pk=run_id).update(round=retries + 1)
        steps.filter(run=run_id).update(round=retries + 1)
    if editor.connection.vendor == "postgresql":  # it alters no table that has deferred checks pending
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [
        ("engine", "0003_runner_trusted"),
    ]

    operations = [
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
            model_name="step",
            name="one_step_for_a_node",
        ),
        migrations.AddField(
            model_name="effect",
            name="error_code",
            field=models.CharField(blank=True, max_length=100),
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
            name="position",
            field=models.PositiveIntegerField(blank=True, help_text="Its place in the latest round's list.", null=True),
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
            name="round",
            field=models.PositiveIntegerField(default=1),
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
            model_name="step",
            name="argument_bytes",
            field=models.PositiveBigIntegerField(default=0),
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
                        "Fresh data no longer lists some items of an earlier step, and Planpin cannot tell which of these are theirs.",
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
        migrations.RunPython(type_the_states),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("due_at", None), ("reason", ""), ("sent_at__isnull", False), ("state", "sending")),
                    models.Q(
                        ("reason__in", ["", "by_word", "may_bounce"]),
                        ("sent_at__isnull", False),
                        ("state", "succeeded"),
                    ),
                    models.Q(("reason__in", ["", "key_in_use"]), ("sent_at", None), ("state", "pending")),
                    models.Q(("reason", ""), ("sent_at__isnull", False), ("state", "settling")),
                    models.Q(
                        ("due_at__isnull", False),
                        ("reason", "checking"),
                        ("sent_at__isnull", False),
                        ("state", "unknown"),
                    ),
                    models.Q(
                        ("due_at", None), ("reason", "needs_person"), ("sent_at__isnull", False), ("state", "unknown")
                    ),
                    models.Q(("due_at", None), ("reason", ""), ("state", "failed")),
                    models.Q(
                        ("due_at", None),
                        ("reason__in", ("left_out", "already_sent", "not_reached", "no_longer_wanted", "made_up_for")),
                        ("state", "skipped"),
                    ),
                    _connector="OR",
                ),
                name="an_effect_has_what_its_state_needs",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.CheckConstraint(
                condition=models.Q(("superseded", False), ("state__in", ["failed", "skipped"]), _connector="OR"),
                name="only_an_unsent_effect_is_superseded",
            ),
        ),
        migrations.AddConstraint(
            model_name="hold",
            constraint=models.CheckConstraint(
                condition=models.Q(("state__in", ["open", "approved", "rejected", "expired", "cancelled"])),
                name="a_hold_has_a_known_state",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("ended_at__isnull", False),
                        ("state__in", ["cancelled", "failed", "partial", "rejected", "succeeded"]),
                        ("stop", ""),
                    ),
                    models.Q(
                        ("ended_at", None), ("state__in", ["awaiting_approval", "draft", "held", "paused", "running"])
                    ),
                    _connector="OR",
                ),
                name="a_run_has_what_its_state_needs",
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                condition=models.Q(("recheck", False)), fields=("run", "position"), name="one_step_for_a_node"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                fields=("run", "position", "round", "recheck"), name="one_recheck_in_a_round"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("state__in", ["waiting", "freezing", "active", "done", "skipped", "failed", "stopped"])
                ),
                name="a_step_has_a_known_state",
            ),
        ),
    ]
