"""Where a run stops for a person, and what that person signs."""

import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.models.fields import JsonText


class HoldKind(models.TextChoices):
    PLAN = "plan"
    OVERRUN = "overrun"
    CHECKPOINT = "checkpoint"
    BUDGET = "budget"
    DRIFT = "drift"
    FAILURES = "failures"
    UNKNOWN_OUTCOME = "unknown_outcome"
    JUDGE = "judge"
    BLOCKED_TASK = "blocked_task"


class HoldState(models.TextChoices):
    OPEN = "open"
    APPROVED = "approved"
    REJECTED = "rejected"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Hold(models.Model):
    """`document` is frozen when the hold opens. It is what approvers see, and `digest` names it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    run = models.ForeignKey("Run", models.CASCADE, related_name="holds")
    step = models.ForeignKey("Step", models.CASCADE, null=True, blank=True, related_name="holds")
    kind = models.CharField(max_length=20, choices=HoldKind)
    state = models.CharField(max_length=10, choices=HoldState, default=HoldState.OPEN)
    digest = models.CharField(max_length=64)
    opened_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = JsonText(default=list, help_text="Names of those who decided.")
    comment = models.TextField(blank=True)
    document = JsonText()

    class Meta:
        indexes = [
            models.Index(fields=["state", "opened_at"], name="hold_queue"),
            models.Index(fields=["-opened_at"], name="hold_newest"),
            models.Index(fields=["-closed_at"], name="hold_last_closed"),
        ]
        constraints = [models.UniqueConstraint(fields=["run"], condition=Q(state="open"), name="one_open_hold")]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} ({self.id.hex[:8]})"


class Pin(models.Model):
    """Never edited: an amendment is a new pin whose document names the digest of the last."""

    run = models.ForeignKey("Run", models.CASCADE, related_name="pins", db_index=False)
    number = models.PositiveIntegerField()
    digest = models.CharField(max_length=64)
    key_id = models.CharField(max_length=32)
    signature = models.CharField(max_length=128)
    document = JsonText()

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["run", "number"], name="pins_never_fork")]

    def __str__(self) -> str:
        return f"Pin {self.number}"
