"""Read a step's stored attempts, and store the next."""

from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import QuerySet

from engine.core.data import Json, printable
from engine.models import Attempt, AttemptOutcome, Effect, HoldKind, HoldState, Step
from engine.models.holds import BlockedDetails
from engine.worker.nodes.attempt_policy import Draw, Past
from engine.worker.recovery import WORKER_CRASHES


@dataclass(frozen=True)
class Ending:
    """How an attempt ended. `facts` become its data, and hold the `output` if it made one."""

    outcome: AttemptOutcome
    draw: Draw = Draw.NOTHING
    error: str = ""
    facts: Json = field(default_factory=dict)


def failure(error: str, **facts: object) -> Ending:
    return Ending(AttemptOutcome.FAILED, Draw.FAILURE, error, facts)


class History:
    """A step's attempts, read once. The one under way has no row yet: it is the effects after the last row's."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._rows = step.attempts.filter(effect=None).exclude(budget=WORKER_CRASHES).order_by("id")
        self.past = [
            Past(draw, at, error, outcome == AttemptOutcome.SUCCEEDED)
            for draw, at, error, outcome in self._rows.values_list("budget", "at", "error", "outcome")
        ]

    @property
    def number(self) -> int:
        """The number of the attempt under way, from 1."""
        return len(self.past) + 1

    @cached_property
    def last(self) -> Json:
        """The data of the last attempt."""
        return self._rows.values_list("data", flat=True).last() or {}

    @property
    def first_index(self) -> int:
        return int(self.last.get("next_index", 0))

    @property
    def effects(self) -> QuerySet[Effect]:
        """The effects of the attempt under way."""
        return self._step.effects.filter(index__gte=self.first_index).order_by("index")

    def last_rejected(self) -> Json | None:
        return self._rows.filter(budget=Draw.REJECTION).values_list("data", flat=True).last()

    @cached_property
    def unblocked(self) -> tuple[int, str]:
        """After how many attempts a person last unblocked it, and with what comment."""
        holds = self._step.holds.filter(kind=HoldKind.BLOCKED_TASK, state=HoldState.APPROVED)
        said = [(hold.details, hold.comment) for hold in holds]
        return max(((at.attempts, text) for at, text in said if isinstance(at, BlockedDetails)), default=(0, ""))

    def close(self, ending: Ending) -> None:
        """Store the attempt under way, inside a commit."""
        step = self._step
        span = {"number": self.number, "first_index": self.first_index, "next_index": step.list_length}
        error = printable(ending.error)
        if step.ended_at is None:
            step.error = error
            step.save(update_fields=["error"])
        Attempt.objects.create(
            step=step, outcome=ending.outcome, budget=ending.draw, error=error, data=span | ending.facts
        )
