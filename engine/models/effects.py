"""Effects, which are calls to outside systems, and every attempt at them."""

import uuid
from enum import StrEnum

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


# The states in which a write counts against its allowance and its budgets.
METERED = (EffectState.SENDING, EffectState.SETTLING, EffectState.UNKNOWN, EffectState.SUCCEEDED)
UNFINISHED = (EffectState.PENDING, EffectState.SENDING, EffectState.SETTLING, EffectState.UNKNOWN)
STILL_FAILED = Q(state=EffectState.FAILED, superseded=False)  # no retry has replaced it


class Reason(models.TextChoices):
    """Why an effect is in its state."""

    LEFT_OUT = "left_out", "An approver left it out."
    ALREADY_SENT = "already_sent", "Its once_key was already sent."
    NOT_REACHED = "not_reached", "The run did not come to it."
    NO_LONGER_WANTED = "no_longer_wanted", "The workflow's data no longer asks for it."
    MADE_UP_FOR = "made_up_for", "Another step moved money for the same item or recipient."
    BAD_ROW = "bad_row", "Its row is wrong."
    REFUSED = "refused", "The provider refused it for a reason of the item's own."
    KEY_IN_USE = "key_in_use", "It waits for another call with the same once_key."
    CHECKING = "checking", "The engine will resend it or look it up."
    NEEDS_PERSON = "needs_person", "Only a person can tell whether it happened."
    BY_WORD = "by_word", "A person said that it happened."
    MAY_BOUNCE = "may_bounce", "The provider can still take it back."


SKIP_REASONS = (
    Reason.LEFT_OUT,
    Reason.ALREADY_SENT,
    Reason.NOT_REACHED,
    Reason.NO_LONGER_WANTED,
    Reason.MADE_UP_FOR,
    Reason.BAD_ROW,
)


def effect_key(run_id: uuid.UUID, step_position: int, name: str | int, generation: int) -> str:
    """Derive an effect's public id and idempotency key, so that a run restored from a backup replays it."""
    return f"{run_id.hex}-{step_position}-{name}-{generation}"


class Effect(models.Model):
    """One call with its final arguments. A retry never reopens one: it adds the next generation."""

    step = models.ForeignKey("Step", models.CASCADE, related_name="effects", db_index=False)
    index = models.PositiveIntegerField(help_text="Its number in the node: its place in the list that first had it.")
    generation = models.PositiveIntegerField(default=0)
    superseded = models.BooleanField(default=False)
    round = models.PositiveIntegerField(default=1)
    position = models.PositiveIntegerField(null=True, blank=True, help_text="Its place in the latest round's list.")
    identity = models.CharField(
        max_length=32, blank=True, help_text="Its content and occurrence. Effects of format 1 go by their index."
    )
    item = models.CharField(max_length=16, blank=True, help_text="A digest of the row that it was made for.")
    action = models.CharField(max_length=200)
    writes = models.BooleanField()
    units = models.PositiveBigIntegerField(default=1, help_text="What it adds to the node's count.")
    amount = models.PositiveBigIntegerField(default=0, help_text="Its price in minor units.")
    currency = models.CharField(max_length=3, blank=True)
    recipient = models.CharField(max_length=200, blank=True)
    once_key = models.TextField(blank=True, help_text="A digest of action, connection and key, for each of its keys.")
    fingerprint = models.BigIntegerField(
        null=True, blank=True, help_text="Equal writes of all runs share it. Only one that moves money has it."
    )
    lowered_fingerprint = models.BigIntegerField(
        null=True, blank=True, help_text="Its second: as an approver lowered it, or that of the write it stands in for."
    )
    seal = models.CharField(max_length=32)

    state = models.CharField(max_length=10, choices=EffectState, default=EffectState.PENDING)
    reason = models.CharField(max_length=20, choices=Reason, blank=True)
    due_at = models.DateTimeField(null=True, blank=True)
    sent_at = models.DateTimeField(null=True, blank=True, help_text="When its reservation was taken.")
    send_by = models.DateTimeField(null=True, blank=True)
    booked = JsonText(null=True, blank=True, help_text="The provider's size, where it differs from the price.")
    error = models.TextField(blank=True)
    error_code = models.CharField(max_length=100, blank=True)
    refusal = models.TextField(null=True, blank=True, help_text="The provider's own sentence, if it refused.")  # noqa: DJ001
    # Null until there is one, so that its index costs nothing before then.
    provider_id = models.CharField(max_length=200, null=True, blank=True)  # noqa: DJ001

    source = JsonText(null=True, blank=True, help_text="The row of the list that it was made for, to show to people.")
    original = JsonText(null=True, blank=True, help_text="Its `amount` and `args` before an approver lowered them.")
    args = JsonText()
    result = JsonText(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["step", "state", "index"], name="effect_by_state"),
            models.Index(fields=["step", "currency", "amount", "index"], name="effect_by_amount"),
            models.Index(fields=["step", "due_at"], condition=Q(due_at__isnull=False), name="effect_due"),
            models.Index(fields=["step"], condition=Q(state="unknown"), name="effect_in_doubt"),
            models.Index(fields=["provider_id"], condition=Q(provider_id__isnull=False), name="effect_by_provider_id"),
            models.Index(
                fields=["fingerprint", "sent_at"],
                condition=Q(fingerprint__isnull=False, sent_at__isnull=False),
                name="effect_by_fingerprint",
            ),
            models.Index(
                fields=["lowered_fingerprint", "sent_at"],
                condition=Q(lowered_fingerprint__isnull=False, sent_at__isnull=False),
                name="effect_by_lowered_fingerprint",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["step", "index", "generation"], name="one_effect_for_a_key"),
            models.CheckConstraint(
                name="an_effect_has_what_its_state_needs",
                condition=Q(state=EffectState.SENDING, reason="", sent_at__isnull=False, due_at=None)
                | Q(
                    state=EffectState.SUCCEEDED,
                    reason__in=["", Reason.BY_WORD, Reason.MAY_BOUNCE],
                    sent_at__isnull=False,
                )
                | Q(state=EffectState.PENDING, reason__in=["", Reason.KEY_IN_USE], sent_at=None)
                | Q(state=EffectState.SETTLING, reason="", sent_at__isnull=False)
                | Q(state=EffectState.UNKNOWN, reason=Reason.CHECKING, sent_at__isnull=False, due_at__isnull=False)
                | Q(state=EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, sent_at__isnull=False, due_at=None)
                | Q(state=EffectState.FAILED, reason__in=["", Reason.REFUSED], due_at=None)
                | Q(state=EffectState.SKIPPED, reason__in=SKIP_REASONS, due_at=None),
            ),
            models.CheckConstraint(
                name="only_an_unsent_effect_is_superseded",
                condition=Q(superseded=False) | Q(state__in=[EffectState.FAILED, EffectState.SKIPPED]),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.action}, item {self.index}"

    @property
    def key(self) -> str:
        return effect_key(self.step.run_id, self.step.position, self.identity or self.index, self.generation)

    @property
    def money(self) -> Money | None:
        return Money(self.amount, self.currency) if self.currency else None

    @property
    def skip_reason(self) -> str | None:
        return self.reason if self.state == EffectState.SKIPPED else None


class Recipient(models.Model):
    """One recipient of a write, for search. It is a table apart, so that sending never touches its index."""

    name = models.CharField(max_length=200, help_text="In lower case, with single spaces.")
    step = models.ForeignKey("Step", models.CASCADE, related_name="recipients", db_index=False)
    index = models.PositiveIntegerField()
    generation = models.PositiveIntegerField()

    class Meta:
        indexes = [
            models.Index(fields=["name"], name="recipient_by_name"),
            models.Index(fields=["step", "index"], name="recipient_by_step"),
        ]


class AttemptOutcome(models.TextChoices):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CRASHED = "crashed"
    RATE_LIMITED = "rate_limited"
    REJECTED = "rejected"
    PROTOCOL_VIOLATION = "protocol_violation"


LEFT_UNSENT = "unsent"  # the error code of a call in doubt that a person said did not happen, and is not to be resent


class Kind(StrEnum):
    """A kind of failure. Each has its own budget of attempts."""

    FAILURE = "failure"
    UNREACHED = "unreached"
    RATE_LIMIT = "rate_limit"
    LOST_ANSWER = "lost_answer"
    NO_RESEND = "no_resend"  # the provider said that asking again will not help
    CRASH = "crash"  # the worker died with this call alone in flight
    SHARED_CRASH = "shared_crash"  # it died with several, so none is to blame yet
    MEASURE = "measure"  # rolled back for touching too many records
    PERSON = "person"  # a person settled its doubt, and every budget starts afresh


class Attempt(models.Model):
    """One finished attempt at an effect or, with no effect, at a step. Append-only: retry counters derive from it."""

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
    """A claim on a `once_key`. It is taken with `sending`, and freed only when its effect certainly did nothing."""

    digest = models.CharField(max_length=64, primary_key=True)
    effect = models.ForeignKey(Effect, models.PROTECT, related_name="+")
    args_digest = models.CharField(max_length=64)
