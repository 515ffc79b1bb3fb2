"""The items of an `each` in memory: their seal, what became of each at every stage, and their stages' results."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from engine.core.data import Json, loads
from engine.core.errors import BrokenSeal
from engine.models import EachItem, Effect, EffectState, ItemState, Reason, Step
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.store.once_keys import first_results
from engine.workflow.nodes import CallNode, Node

_NOT_SUCCEEDED = [state for state in EffectState if state != EffectState.SUCCEEDED]
_COLUMNS = ("id", "index", "state", "reason", "admitted", "stage", "seal", "row", "notes")


@dataclass(slots=True)
class StoredItem:
    """One row of the items table.

    `notes` has, for each stage that the item came to, a `state` (waiting, succeeded, failed or skipped) and perhaps:
    `error` and `refused` for a failure, `reason` where a call was skipped, `output` of a transform or a model,
    `calls`, the indexes of a fan-out's effects, and `step` where those are on a recheck's step.
    """

    id: int
    index: int
    state: str
    reason: str
    admitted: bool
    stage: int
    row_text: str
    notes: dict[str, Json]

    @property
    def row(self) -> Any:
        return loads(self.row_text)


def item_sealer(key: MasterKey, step: Step) -> Callable[[int, str, str], str]:
    """Make a function that seals what an item's later calls are rendered from: its index, its row and its notes."""
    prefix = f"item {step.run_id.hex} {step.position}"
    return lambda index, row_text, notes_text: key.seal(f"{prefix} {index} {row_text} {notes_text}")


def windows(step: Step, items: QuerySet[EachItem]) -> Iterator[QuerySet[EachItem]]:
    """Divide some of a step's items into windows of indexes, in order, passing over those that hold none."""
    start = 0
    while start < step.list_length:
        first = items.filter(index__gte=start).order_by("index").values_list("index", flat=True).first()
        if first is None:
            return
        yield items.filter(index__range=(first, first + CHUNK - 1))
        start = first + CHUNK


def item_chunks(key: MasterKey, step: Step, items: QuerySet[EachItem]) -> Iterator[list[StoredItem]]:
    seal_of = item_sealer(key, step)
    for window in windows(step, items):
        found = []
        for pk, index, state, reason, admitted, stage, seal, row, notes in bulk.select(window, _COLUMNS):
            if seal != seal_of(index, row, notes):
                raise BrokenSeal(f'item {index} of node "{step.node}" is not as it was stored')
            found.append(StoredItem(pk, index, state, reason, bool(admitted), stage, row, loads(notes)))
        yield sorted(found, key=attrgetter("index"))


class StageCall(NamedTuple):
    """The current effect of a stage for an item. `result` is its stored text, if that was asked for."""

    number: int
    state: str
    reason: str
    code: str
    error: str
    refusal: str | None
    once_key: str
    result: str | None = None


def effects_of(step: Step, index: int, note: Json) -> tuple[int, list[int]]:
    """Name the step and the indexes of the effects that an item has at a stage."""
    return note.get("step", step.id), note.get("calls", [index])


def calls_of(step: Step, items: Sequence[StoredItem], *, results: bool = False) -> dict[int, list[StageCall]]:
    """Read these items' calls at one stage, by item. One whose once_key was sent before has the first run's result."""
    wanted, places = defaultdict[int, list[int]](list), {}
    for item in items:
        if (note := item.notes.get(step.node)) is not None:
            step_id, indexes = places[item.index] = effects_of(step, item.index, note)
            wanted[step_id] += indexes
    columns = ["index", "state", "reason", "error_code", "error", "refusal", "once_key"] + ["result"] * results
    found: dict[tuple[int, int], StageCall] = {}
    for step_id, indexes in wanted.items():
        for start in range(0, len(indexes), CHUNK):
            effects = Effect.objects.filter(among(indexes[start : start + CHUNK]), step=step_id, superseded=False)
            calls = [StageCall(*row) for row in bulk.select(effects, columns)]
            if keys := results and [call.once_key for call in calls if call.reason == Reason.ALREADY_SENT]:
                firsts = first_results(keys)
                calls = [call._replace(result=firsts.get(call.once_key, call.result)) for call in calls]
            found |= {(step_id, call.number): call for call in calls}
    return {
        item: [call for index in indexes if (call := found.get((step_id, index)))]
        for item, (step_id, indexes) in places.items()
    }


def among(indexes: Sequence[int]) -> Q:
    """Select some indexes and perhaps those between them, since the ORM is slow to compile a long list."""
    low, high = min(indexes), max(indexes)
    return Q(index__range=(low, high)) if high - low < 2 * len(indexes) else Q(index__in=indexes)


def all_succeeded(step: Step, items: Sequence[StoredItem]) -> bool:
    """Whether every call that these items have at a writing stage has succeeded, which is quicker than reading them."""
    others = step.effects.filter(state__in=_NOT_SUCCEEDED, superseded=False)
    if not (items and others.exists()):
        return True
    indexes = [index for item in items for index in effects_of(step, item.index, item.notes[step.node])[1]]
    return not indexes or not others.filter(index__range=(min(indexes), max(indexes))).exists()


def is_sent(call: StageCall) -> bool:
    return call.state == EffectState.SUCCEEDED or call.reason == Reason.ALREADY_SENT


def results_of(step: Step, node: Node, items: Sequence[StoredItem]) -> dict[int, Any]:
    """Read a stage's result for each of these items that it ran for. That of a failed call is None."""
    notes = {item.index: note for item in items if (note := item.notes.get(node.id)) and note["state"] != "skipped"}
    if not (isinstance(node, CallNode) and node.stage) or node.stage.model:
        return {index: note.get("output") for index, note in notes.items()}
    found = calls_of(step, [item for item in items if item.index in notes], results=True)
    results = {
        index: [json.loads(call.result) if call.result and is_sent(call) else None for call in calls]
        for index, calls in found.items()
    }
    if node.stage.subitems is None:
        return {index: next(iter(one), None) for index, one in results.items()}
    return results


def items_output(key: MasterKey, step: Step, stages: Sequence[tuple[Step, Node]]) -> list[Json]:
    """Give the output of an `each`: its latest list, with every item's state and results."""
    listed = step.items.filter(position__isnull=False)
    places, output = {row[0]: row[1] for row in bulk.select(listed, ["index", "position"])}, {}
    named = {node.id.removeprefix(f"{step.node}/"): (stage, node) for stage, node in stages}
    for items in item_chunks(key, step, listed):
        results = {name: results_of(*stage, items) for name, stage in named.items() if "/" not in name}
        for item in items:
            nodes = {name: found.get(item.index) for name, found in results.items()}
            output[places[item.index]] = {"item": item.row, "state": item.state, "nodes": nodes}
    return [output[position] for position in sorted(output)]


def waiting(step: Step) -> QuerySet[EachItem]:
    return step.items.filter(state=ItemState.WAITING)
