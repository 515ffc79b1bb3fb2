"""Calls to the outside world, and every try at them."""

import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.core.sizes import Money
from engine.models.fields import JsonText


class EffectState(models.TextChoices):
    PENDING = "pending"
    SENDING = "sending"
    SETTLING = "settling"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    UNKNOWN = "unknown"
    SKIPPED = "skipped"


def effect_key(run_id: uuid.UUID, step_position: int, index: int, generation: int) -> str:
    """An effect's public id and idempotency key. It is derived, so a run restored from a backup replays it."""
    return f"{run_id.hex}-{step_position}-{index}-{generation}"


class Effect(models.Model):
    """A write holds a reservation exactly while it is sending, settling or unknown.

    An unknown effect with a due time is still the engine's to settle; without one it waits for a person.
    """

    step = models.ForeignKey("Step", models.CASCADE, related_name="effects", db_index=False)
    index = models.PositiveIntegerField(help_text="Its place in the node's list, from 0.")
    generation = models.PositiveIntegerField(default=0, help_text="Each retry by a person makes the next one.")
    superseded = models.BooleanField(default=False)
    action = models.CharField(max_length=200)
    writes = models.BooleanField()
    units = models.PositiveBigIntegerField(default=1, help_text="What it adds to the node's count.")
    amount = models.PositiveBigIntegerField(default=0, help_text="Its price in minor units.")
    currency = models.CharField(max_length=3, blank=True)
    recipient = models.CharField(max_length=200, blank=True)
    once_key = models.CharField(max_length=64, blank=True, help_text="A digest of action, connection and key.")
    seal = models.CharField(max_length=32)

    state = models.CharField(max_length=10, choices=EffectState, default=EffectState.PENDING)
    due_at = models.DateTimeField(null=True, blank=True)
    sent_at = models.DateTimeField(null=True, blank=True, help_text="When its reservation was taken.")
    send_by = models.DateTimeField(null=True, blank=True)
    booked = JsonText(null=True, blank=True, help_text="The provider's size, where it differs from the price.")
    error = models.TextField(blank=True)

    args = JsonText()
    result = JsonText(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["step", "state", "index"], name="effect_by_state"),
            models.Index(fields=["step", "currency", "amount", "index"], name="effect_by_amount"),
            models.Index(fields=["step", "due_at"], condition=Q(due_at__isnull=False), name="effect_due"),
            models.Index(fields=["step"], condition=Q(state="unknown"), name="effect_in_doubt"),
        ]
        constraints = [models.UniqueConstraint(fields=["step", "index", "generation"], name="one_effect_for_a_key")]

    def __str__(self) -> str:
        return f"{self.action}, item {self.index}"

    @property
    def key(self) -> str:
        return effect_key(self.step.run_id, self.step.position, self.index, self.generation)

    @property
    def money(self) -> Money | None:
        return Money(self.amount, self.currency) if self.currency else None


class AttemptOutcome(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CRASHED = "crashed"
    RATE_LIMITED = "rate_limited"
    REJECTED = "rejected"
    PROTOCOL_VIOLATION = "protocol_violation"


class Attempt(models.Model):
    """One finished try at an effect or, with no effect, at a step. Append-only: retry counters derive from it."""

    step = models.ForeignKey("Step", models.CASCADE, related_name="attempts", db_index=False)
    effect = models.ForeignKey(Effect, models.DO_NOTHING, null=True, db_index=False, db_constraint=False)
    outcome = models.CharField(max_length=20, choices=AttemptOutcome)
    budget = models.CharField(max_length=20, blank=True, help_text="The budget of tries that it drew on.")
    at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)
    data = JsonText(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["step", "effect"], name="attempt_history"),
            models.Index(fields=["step", "id"], name="attempt_order"),
        ]

    def __str__(self) -> str:
        return self.outcome


class OnceKey(models.Model):
    """Taken together with `sending`, and freed only when its effect certainly did nothing."""

    digest = models.CharField(max_length=64, primary_key=True)
    effect = models.ForeignKey(Effect, models.PROTECT, related_name="+")
    args_digest = models.CharField(max_length=64)
