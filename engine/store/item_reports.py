"""What became of items of an `each` at every stage, as people and programs are shown it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from engine.core.data import Json
from engine.models import EachItem, Effect, EffectState, ItemState, Reason, Step
from engine.store.items import among, effects_of
from engine.store.sources import SourceRow, source_row
from engine.workflow.paths import INPUTS_NODE

# An item's calls at one stage are summed up by the first of these states that any of them is in.
_GRAVEST = (
    *(EffectState.UNKNOWN, EffectState.SENDING, EffectState.SETTLING, EffectState.PENDING),
    *(EffectState.FAILED, EffectState.SUCCEEDED, EffectState.SKIPPED),
)


class StageReport(NamedTuple):
    """An item at one stage. `state` is an effect's, or `waiting` before the item has come to the stage."""

    name: str
    state: str
    reason: str | None = None
    error: Json | None = None
    effects: Sequence[Effect] = ()
    output: Any = None  # of a transform or a model


class ItemReport(NamedTuple):
    item: EachItem
    source: SourceRow
    stages: list[StageReport]


def stages_of(step: Step) -> list[Step]:
    """List the stages of an `each` that people wrote, which leaves out the inputs of its sub-workflows."""
    return [one for one in step.run.steps.all() if one.within == step.node and not one.node.endswith(INPUTS_NODE)]


def stage_name(stage: Step) -> str:
    return stage.node.removeprefix(f"{stage.within}/")


def item_reports(step: Step, items: Sequence[EachItem], *, with_data: bool = False) -> list[ItemReport]:
    """Report on a page of items. Their effects come with arguments and results only `with_data`."""
    columns = [_column(step, stage, items, with_data) for stage in stages_of(step)]
    return [
        ItemReport(item, source_row(step, item.row, item.position), [column[place] for column in columns])
        for place, item in enumerate(items)
    ]


def _column(step: Step, stage: Step, items: Sequence[EachItem], with_data: bool) -> list[StageReport]:
    places = [effects_of(stage, item.index, item.notes.get(stage.node, {})) for item in items]
    wanted, found = defaultdict[int, list[int]](list), dict[tuple[int, int], Effect]()
    for step_id, indexes in places if stage.is_call else ():
        wanted[step_id] += indexes
    for step_id, indexes in wanted.items():
        effects = (
            Effect.objects.filter(among(indexes), step=step_id, superseded=False) if indexes else Effect.objects.none()
        )
        found |= {
            (step_id, one.index): one for one in effects.defer("source", *() if with_data else ("args", "result"))
        }
    reports = []
    for item, (step_id, indexes) in zip(items, places, strict=True):
        calls = [one for index in indexes if (one := found.get((step_id, index))) and one.position == item.index]
        is_ahead = item.state == ItemState.WAITING and item.stage < stage.position - step.position
        reports.append(_report(stage_name(stage), item.notes.get(stage.node), calls, is_ahead))
    return reports


def _report(name: str, note: Json | None, calls: list[Effect], is_ahead: bool) -> StageReport:
    note = note or {"state": "waiting" if is_ahead else "skipped"}
    if not calls or (note["state"] == "failed" and all(call.state != EffectState.FAILED for call in calls)):
        state = "succeeded" if note["state"] == "waiting" and "calls" in note else note["state"]
        return StageReport(name, state, note.get("reason"), note.get("error"), calls, note.get("output"))
    call = min(calls, key=lambda call: _GRAVEST.index(EffectState(call.state)))
    error = {"code": call.error_code, "message": call.error} if call.error and not call.skip_reason else None
    reason = call.reason if call.skip_reason or call.reason == Reason.REFUSED else None
    return StageReport(name, call.state, reason, error, calls, note.get("output"))
