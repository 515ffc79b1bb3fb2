"""Failed and doubtful items, grouped by their cause."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import Count, Min, Q

from engine.models import Effect, EffectState, Step

MOST_CAUSES = 8
TROUBLE = (EffectState.FAILED, EffectState.UNKNOWN)


class Cause(NamedTuple):
    step: Step
    state: str
    error: str
    items: int
    first: int  # the first item's number, from 1


def _calls(steps: Iterable[Step]) -> list[int]:
    return [step.pk for step in steps if step.is_call or step.is_entry]


def causes_of(steps: Sequence[Step]) -> list[Cause]:
    by_id = {step.pk: step for step in steps}
    troubled = Effect.objects.filter(step__in=list(by_id), state__in=TROUBLE, superseded=False)
    troubled = troubled.filter(Q(writes=True) | Q(step__in=_calls(steps)))
    groups = troubled.values_list("step", "state", "error").annotate(items=Count("id"), first=Min("index"))
    return [
        Cause(by_id[step], state, error, items, first + 1)
        for step, state, error, items, first in groups.order_by("-items", "first")[:MOST_CAUSES]
    ]
