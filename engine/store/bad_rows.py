"""Read the rows of fetched lists that made no call."""

from collections.abc import Iterable

from engine.core.data import Json
from engine.models import EffectState, ItemState, Reason, Step

NAMED = 1_000  # for each list; its results file has them all


def bad_rows_of(steps: Iterable[Step]) -> list[Json]:
    found: list[Json] = []
    for step in (step for step in steps if step.bad_rows):
        if step.is_each:
            items = step.items.filter(state=ItemState.SKIPPED, reason=Reason.BAD_ROW).order_by("index")[:NAMED]
            causes = [(item.index, next(iter(item.notes.values()))["error"]["message"]) for item in items]
        else:
            effects = step.effects.filter(state=EffectState.SKIPPED, reason=Reason.BAD_ROW).order_by("index")
            causes = list(effects.values_list("index", "error")[:NAMED])
        found += [{"node": step.node, "index": index, "cause": cause} for index, cause in causes]
    return found
