from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("engine", "0003_format_2_data")]

    operations = [
        migrations.RemoveField(
            model_name="budgetuse",
            name="period_start",
        ),
        migrations.AddIndex(
            model_name="budgetuse",
            index=models.Index(fields=["budget", "recipient", "hour", "used", "parts"], name="use_with_its_sums"),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("provider_id__isnull", False)), fields=["provider_id"], name="effect_by_provider_id"
            ),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("fingerprint__isnull", False), ("sent_at__isnull", False)),
                fields=["fingerprint", "sent_at"],
                name="effect_by_fingerprint",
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
        migrations.AddConstraint(
            model_name="budgetuse",
            constraint=models.UniqueConstraint(
                condition=models.Q(("recipient", 0)), fields=("budget", "hour"), name="one_total_for_an_hour"
            ),
        ),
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
                    models.Q(("due_at", None), ("reason__in", ["", "refused"]), ("state", "failed")),
                    models.Q(
                        ("due_at", None),
                        (
                            "reason__in",
                            ("left_out", "already_sent", "not_reached", "no_longer_wanted", "made_up_for", "bad_row"),
                        ),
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
        migrations.AddIndex(
            model_name="eachitem",
            index=models.Index(fields=["step", "state", "index"], name="item_by_state"),
        ),
        migrations.AddConstraint(
            model_name="eachitem",
            constraint=models.UniqueConstraint(fields=("step", "index"), name="one_item_for_a_number"),
        ),
        migrations.AddConstraint(
            model_name="eachitem",
            constraint=models.CheckConstraint(
                condition=models.Q(("state__in", ["waiting", "done", "handled", "failed", "skipped"])),
                name="an_item_has_a_known_state",
            ),
        ),
        migrations.AddIndex(
            model_name="programcall",
            index=models.Index(fields=["step", "content"], name="call_by_content"),
        ),
        migrations.AddIndex(
            model_name="programcall",
            index=models.Index(fields=["step", "target", "sent_in"], name="call_by_target"),
        ),
        migrations.AddIndex(
            model_name="programcall",
            index=models.Index(fields=["key"], name="call_by_key"),
        ),
        migrations.AddIndex(
            model_name="programcall",
            index=models.Index(condition=models.Q(("made_up", True)), fields=["step"], name="call_with_made_up_id"),
        ),
        migrations.AddConstraint(
            model_name="programcall",
            constraint=models.UniqueConstraint(fields=("step", "index"), name="one_call_for_an_index"),
        ),
        migrations.AddIndex(
            model_name="recipient",
            index=models.Index(fields=["name"], name="recipient_by_name"),
        ),
        migrations.AddIndex(
            model_name="recipient",
            index=models.Index(fields=["step", "index"], name="recipient_by_step"),
        ),
        migrations.AddConstraint(
            model_name="tool",
            constraint=models.UniqueConstraint(fields=("connection", "name"), name="one_tool_of_a_name"),
        ),
    ]
