"""Holds, where a run stops for a person, and pins, the approvals that are signed."""

import uuid
from dataclasses import dataclass, field
from typing import ClassVar

from django.db import models
from django.db.models import Q
from django.utils import timezone

from engine.core.data import Json
from engine.core.sizes import Size
from engine.models.fields import JsonText
from engine.planning.allowances import indexes_in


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


@dataclass(frozen=True)
class Details:
    """What one kind of hold adds to its document. Each kind has a subclass."""

    kind: ClassVar[HoldKind]


@dataclass(frozen=True)
class PlanDetails(Details):
    kind = HoldKind.PLAN


@dataclass(frozen=True)
class OverrunDetails(Details):
    kind = HoldKind.OVERRUN


@dataclass(frozen=True)
class CheckpointDetails(Details):
    kind = HoldKind.CHECKPOINT


@dataclass(frozen=True)
class BudgetDetails(Details):
    kind = HoldKind.BUDGET
    budget: int
    name: str
    currency: str
    limit: int
    used: int
    amount: int  # by how much going on exceeds it
    over: dict[str, int] = field(default_factory=dict)  # that for every budget which is short, by its key in a pin


@dataclass(frozen=True)
class DriftDetails(Details):
    kind = HoldKind.DRIFT
    changes: list[str]


@dataclass(frozen=True)
class FailuresDetails(Details):
    kind = HoldKind.FAILURES
    failed: int
    of: int


@dataclass(frozen=True)
class DoubtDetails(Details):
    kind = HoldKind.UNKNOWN_OUTCOME
    effects: list[str]
    may_resend: bool
    last_index: int = -1
    asked_by: str = ""  # who asked to reconcile a run that had ended


@dataclass(frozen=True)
class JudgeDetails(Details):
    kind = HoldKind.JUDGE
    reason: str
    attempts: int


@dataclass(frozen=True)
class BlockedDetails(Details):
    kind = HoldKind.BLOCKED_TASK
    cause: str
    last_error: str
    attempts: int


_DETAILS: dict[str, type[Details]] = {details.kind: details for details in Details.__subclasses__()}


class Hold(models.Model):
    """A stop for a person. `document` is frozen when it opens: it is what approvers see, and `digest` names it."""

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
        constraints = [
            models.UniqueConstraint(fields=["run"], condition=Q(state="open"), name="one_open_hold"),
            models.CheckConstraint(condition=Q(state__in=HoldState.values), name="a_hold_has_a_known_state"),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} ({self.id.hex[:8]})"

    @property
    def details(self) -> Details:
        return _DETAILS[self.kind](**self.document["details"])

    @property
    def repeats(self) -> Size:
        """The size of its writes that equal what another run had sent when it opened."""
        return Size.from_json(self.document.get("repeats", {}))

    @property
    def repeated(self) -> dict[str, list[int]]:
        """The indexes of those writes, by node."""
        return {node: list(indexes_in(spans)) for node, spans in self.document.get("repeated", {}).items()}

    @property
    def findings(self) -> Json:
        """What its lists showed when it opened: `flags`, a summary of each of its `lists`, and the `last_run`."""
        found: Json = self.document.get("findings") or {"flags": [], "lists": {}, "last_run": None}
        return found

    @property
    def bad_rows(self) -> list[Json]:
        """The `node`, `index` and `cause` of the rows that approving it goes on without."""
        return list(self.document.get("bad_rows", ()))

    @property
    def doubts(self) -> list[str]:
        """The keys of the effects that it asks about."""
        return details.effects if isinstance(details := self.details, DoubtDetails) else []

    @property
    def call_index(self) -> int | None:
        """The index of the one call of a program that it asks about, if it is such a request."""
        index: int | None = self.document.get("call", {}).get("index")
        return index

    @property
    def is_reconciliation(self) -> bool:
        """Whether it asks about the doubt of a run that had already ended."""
        return isinstance(details := self.details, DoubtDetails) and bool(details.asked_by)


class Pin(models.Model):
    """A signed approval. It is never edited: an amendment is a new pin whose document names the digest of the last."""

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
