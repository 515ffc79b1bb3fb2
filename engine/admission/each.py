"""Move the items of an `each` from one stage into the next, which freezes their calls there as ordinary effects.

An item enters a stage in the commit that stores its effects, so work that is cut off goes on where it stopped.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from django.db.models import Exists, OuterRef, QuerySet

from engine.actions.catalog import Catalog
from engine.actions.completions import value_of, why_no_answer
from engine.actions.protocol import Action
from engine.admission.fallback_keys import Refusals
from engine.admission.freezing import Commit, Freezer
from engine.admission.holds import is_frozen_ahead
from engine.admission.stage_calls import StageCalls
from engine.core.data import Json, printable
from engine.core.errors import BrokenSeal, Invalid
from engine.ledger.items import move_items
from engine.models import EachItem, Effect, EffectState, ItemState, Reason, Run, Step
from engine.models.effects import UNFINISHED
from engine.planning.item_flow import comes_to, failure, outcome
from engine.planning.items import bad_row
from engine.planning.plan import NodePlan, Plan
from engine.planning.stage_rows import StageRows, is_passed_over
from engine.sealing.keys import MasterKey
from engine.store.items import StageCall, StoredItem, all_succeeded, calls_of, is_sent, item_chunks, results_of, waiting
from engine.workflow.nodes import CallNode, EachNode, Node, TransformNode, Workflow
from engine.workflow.templates import ItemScope, Scope, record_of
from engine.workflow.transforms import run_transform

_PASSED: Json = {"state": "skipped"}


@dataclass
class Stage:
    number: int
    step: Step
    node: Node


@dataclass
class CallStage(Stage):
    node: CallNode
    planned: NodePlan
    action: Action


class Each:
    """One `each` of one run."""

    def __init__(
        self,
        key: MasterKey,
        workflow: Workflow,
        plan: Plan,
        catalog: Catalog,
        steps: Sequence[Step],
        node: EachNode,
        commit: Commit,
    ) -> None:
        self.key, self.node, self.currency, self.commit = key, node, workflow.currency, commit
        self.step = next(step for step in steps if step.node == node.id)
        self.stages: list[Stage] = []
        for number, inner in enumerate(workflow.stages_of(node)):
            step, planned = steps[self.step.position + number + 1], plan.node(inner.id)
            if not isinstance(inner, CallNode):
                self.stages.append(Stage(number, step, inner))
            elif planned and (action := catalog.get(planned.action)):
                self.stages.append(CallStage(number, step, inner, planned, action))
            else:
                raise BrokenSeal(f'node "{inner.id}" would call an action that its plan does not name')
        self.calls = [stage for stage in self.stages if isinstance(stage, CallStage)]
        self.ahead = next((stage for stage in self.calls if is_frozen_ahead(plan, stage.node.id)), None)
        self.lowered: Mapping[str, Mapping[int, int]] = {}  # the amounts that approvers have lowered, by stage
        self.retry_terms: Json = {}
        self.recheck_of: Callable[[Step], Step] | None = None  # gives the step on which a read is made again
        self._moves: list[tuple[StoredItem, str]] = []

    def freezer(self, stage: CallStage, step: Step | None = None) -> Freezer:
        return Freezer(self.key, step or stage.step, stage.action, stage.planned.uses[stage.action.id], self._saving)

    def _fresh_freezer(self, stage: CallStage, recheck_of: Callable[[Step], Step]) -> Freezer:
        return self.freezer(stage, recheck_of(stage.step))

    @contextmanager
    def _saving(self) -> Iterator[Run]:
        with self.commit() as run:
            move_items(self.key, self.step, self._moves)
            self._moves = []
            yield run

    def save(self, moves: list[tuple[StoredItem, str]]) -> None:
        self._moves += moves
        if self._moves:
            with self._saving():
                pass

    def ready_for(self, number: int) -> QuerySet[EachItem]:
        """Find the items that have ended the stage before this one. Those that are parked there are not among them."""
        items = waiting(self.step).filter(stage=number)
        if not (number and isinstance(before := self.stages[number - 1], CallStage) and before.node.stage):
            return items
        if before.action.writes and before.node.stage.subitems is None:  # each is looked up, however many are parked
            unfinished = before.step.effects.filter(state__in=UNFINISHED)
            return items.exclude(Exists(unfinished.filter(index=OuterRef("index")))) if unfinished.exists() else items
        steps = Step.with_rechecks.filter(run=before.step.run_id, position=before.step.position)
        parked = Effect.objects.filter(step__in=steps, state__in=UNFINISHED, position__isnull=False)
        return items.exclude(index__in=parked.values("position"))

    def enter_all(
        self, stage: Stage, scope: Scope, *, admitted: bool = False, between: Callable[[], None] = lambda: None
    ) -> None:
        """Bring into a stage every item that is ready for it, or only those that have been `admitted`."""
        ready = self.ready_for(stage.number)
        calls = None
        if isinstance(stage, CallStage):
            again = self.recheck_of and partial(self._fresh_freezer, stage, self.recheck_of)
            calls = StageCalls(stage.node, self.freezer(stage), scope, self.currency, self.retry_terms, again)
            calls.amounts = self.lowered.get(stage.node.id, {})
        for items in item_chunks(self.key, self.step, ready.filter(admitted=True) if admitted else ready):
            self._enter(stage, items, scope, calls)
            between()

    def _refusals(self, handler: Node, scope: Scope, items: Sequence[StoredItem]) -> Iterator[Refusals]:
        """Find the writes that a handler stands in for, along its chain of refusals."""
        by_id = {stage.node.id: stage for stage in self.calls}
        while handler.handles:
            stage = by_id[handler.handles]
            handler = stage.node
            if items and stage.action.writes:
                yield Refusals(stage.node, self.freezer(stage), scope, items)

    def _enter(self, stage: Stage, items: list[StoredItem], scope: Scope, calls: StageCalls | None) -> None:
        node = stage.node
        self.note_answers(stage.number - 1, items)
        # A note that is there already is one that a retry has kept.
        open_items = [item for item in items if node.id not in item.notes]
        coming = [item for item in open_items if not item.reason and comes_to(node, item.notes)]
        rows = StageRows(node) if isinstance(node, CallNode) else None
        for item, its_scope in zip(coming, self._scopes(node, coming, scope), strict=True):
            item.notes[node.id] = _note_on_entering(node, its_scope, rows)
        for item in items:
            item.stage += 1
        self._moves = [(item, ItemState.WAITING) for item in items]
        if calls and rows is not None:
            calls.store(open_items, rows, list(self._refusals(node, scope, coming)))
        self.save([])

    def _scopes(self, node: Node, items: list[StoredItem], scope: Scope) -> Iterator[ItemScope]:
        read = [stage for stage in self.stages if stage.node.id in node.reads_stages]
        results = [(stage.node, results_of(stage.step, stage.node, items)) for stage in read]
        parent = next((stage.node.id for stage in self.stages if stage.node.id == node.parent), None)
        for item in items:
            records = {}
            for one, found in results:
                records[one.id] = record_of(one, found[item.index]) if item.index in found else None
            if parent and parent not in records:  # only whether it ran matters
                records[parent] = None if item.notes.get(parent, _PASSED)["state"] == "skipped" else {}
            errors = {name: note["error"] for name, note in item.notes.items() if "refused" in note}
            yield ItemScope(scope.ctx, scope.records, item.row, item.index, records, errors)

    def note_answers(self, number: int, items: Sequence[StoredItem]) -> None:
        """Write into these items' notes how their calls at a stage ended, for those whose calls all have."""
        if number < 0 or not isinstance(stage := self.stages[number], CallStage):
            return
        name, shape = stage.node.id, stage.node.stage
        assert shape
        asking = [item for item in items if item.notes.get(name, _PASSED)["state"] == "waiting"]
        if stage.action.writes and not shape.model and all_succeeded(stage.step, asking):
            for item in asking:
                item.notes[name]["state"] = "succeeded"
            return
        found = calls_of(stage.step, asking, results=bool(shape.model))
        for item in asking:
            calls = found[item.index]
            if stage.node.handles:  # it owes nothing for those of the item's subitems that were paid the first way
                calls = [call for call in calls if call.reason != Reason.MADE_UP_FOR] or calls
            note = item.notes[name] = item.notes[name] | answer_of(calls)
            if shape.model and note["state"] == "succeeded":
                note |= _model_answer(calls, fans_out=shape.subitems is not None)

    def finish_items(self, between: Callable[[], None]) -> None:
        """Give its final state to each item that has ended the last stage."""
        for items in item_chunks(self.key, self.step, self.ready_for(len(self.stages))):
            self.note_answers(len(self.stages) - 1, items)
            self.save([(item, ItemState.SKIPPED if item.reason else outcome(item.notes)) for item in items])
            between()


def _note_on_entering(node: Node, scope: ItemScope, rows: StageRows | None) -> Json:
    try:
        if is_passed_over(node, scope):
            return dict(_PASSED)
        if rows is not None:
            rows.add(scope)
            return {"state": "waiting"}
        assert isinstance(node, TransformNode)
        return {"state": "succeeded", "output": run_transform(node, scope)}
    except Invalid as error:
        return failure(printable(str(bad_row(node, error, (), scope.number))))


def answer_of(calls: Sequence[StageCall]) -> Json:
    """Sum up an item's calls at one stage. They count as refused only if nothing else went wrong with any."""
    unsent = [call for call in calls if not is_sent(call)]
    if not unsent:
        return {"state": "succeeded"}
    if any(call.state in UNFINISHED for call in unsent):
        return {"state": "waiting"}
    worst = min(unsent, key=lambda call: (call.reason == Reason.REFUSED, call.state == EffectState.SKIPPED))
    if worst.state == EffectState.SKIPPED:
        return {"state": "skipped", "reason": worst.reason}
    return failure(worst.refusal or worst.error, worst.code, refused=worst.reason == Reason.REFUSED)


def _model_answer(calls: Sequence[StageCall], *, fans_out: bool) -> Json:
    results = [json.loads(call.result or "{}") for call in calls]
    for result in results:
        if fault := why_no_answer(result) or ("" if result["message"]["content"].strip() else "Its answer was empty."):
            return failure(fault)
    outputs = [value_of(result["message"]["content"]) for result in results]
    return {"output": outputs if fans_out else outputs[0]}
