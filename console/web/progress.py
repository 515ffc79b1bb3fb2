"""How far a run has come, how fast it goes, and how much of its pin it has used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from console.web.terms import name_of
from engine.core.sizes import Size
from engine.models import EffectState, Pin, Step, StepState
from engine.planning.plan import Plan

RATE_WINDOW = timedelta(seconds=30)
RATE_SAMPLE = 1_000
# In the order in which the bar stacks them.
SEGMENTS = (EffectState.SUCCEEDED, EffectState.SETTLING, EffectState.UNKNOWN, EffectState.FAILED, EffectState.SKIPPED)


class Segment(NamedTuple):
    state: str
    items: int
    end: int


@dataclass(frozen=True)
class Progress:
    tally: Mapping[str, int]
    rate: float | None = None  # writes a second

    @property
    def total(self) -> int:
        return sum(self.tally.values())

    @property
    def left(self) -> int:
        return self.tally[EffectState.PENDING] + self.tally[EffectState.SENDING]

    @property
    def seconds_left(self) -> float | None:
        return self.left / self.rate if self.rate and self.left else None

    @property
    def segments(self) -> list[Segment]:
        segments, end = [], 0
        for state in SEGMENTS:
            if items := self.tally[state]:
                end += items
                segments.append(Segment(state, items, end))
        return segments


def rate_of(steps: Sequence[Step]) -> float | None:
    """Measure the rate from the latest successes alone, so that a pause an hour ago does not count."""
    step = next(
        (step for step in reversed(steps) if step.state == StepState.ACTIVE and step.tally.get("succeeded")), None
    )
    if step is None:
        return None
    now = timezone.now()
    latest = step.effects.filter(state=EffectState.SUCCEEDED).order_by("-index").values_list("sent_at", flat=True)
    recent = [moment for moment in latest[:RATE_SAMPLE] if moment and now - moment < RATE_WINDOW]
    return len(recent) / max((now - min(recent)).total_seconds(), 1) if len(recent) > 1 else None


class Use(NamedTuple):
    currency: str  # empty for the count
    used: int
    allowed: int


class NodeUse(NamedTuple):
    step: Step
    name: str
    noun: Sequence[str]
    uses: list[Use]


def uses_of(pin: Pin | None, plan: Plan, steps: Sequence[Step]) -> list[NodeUse]:
    """Compare each node that writes, against its allowance. What is in flight or in doubt counts as used."""
    allowances = pin.document["allowances"] if pin else {}
    found = []
    for step in steps:
        node = plan.node(step.node)
        if node and node.writes:
            allowed, used = Size.from_json(allowances.get(step.node, {})), step.used
            codes = sorted({*allowed.spend, *used.spend})
            amounts = [Use(code, used.spend.get(code, 0), allowed.spend.get(code, 0)) for code in codes]
            found.append(NodeUse(step, name_of(step, node), node.noun, [Use("", used.count, allowed.count), *amounts]))
    return found


def size_of(pin: Pin) -> Size:
    return sum(map(Size.from_json, pin.document["allowances"].values()), Size())
