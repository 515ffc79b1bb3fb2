"""What finished nodes have left for later ones to read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from django.db.models import QuerySet

from engine.core.data import Json, data_digest
from engine.core.errors import BrokenSeal
from engine.models import Effect, EffectState, Reason, Step, StepState
from engine.planning.items import list_for
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.store.items import items_output
from engine.store.once_keys import first_results
from engine.workflow.nodes import CallNode, EachNode, Node, Workflow
from engine.workflow.templates import Scope, record_of


def output_seal(key: MasterKey, step: Step, output: Any) -> str:
    return key.seal(f"output {step.run_id.hex} {step.position} {data_digest(output)}")


def listed(step: Step) -> Iterator[QuerySet[Effect]]:
    """Yield the effects of the step's latest list, a window of indexes at a time."""
    for start in range(0, step.list_length, CHUNK):
        yield step.effects.filter(superseded=False, position__isnull=False, index__range=(start, start + CHUNK - 1))


def output_of(key: MasterKey, step: Step, node: Node) -> Any:
    """Read a step's output. A fan-out's has a place for every item, with null for those that did not succeed."""
    if not isinstance(node, CallNode):
        output = Step.with_rechecks.values_list("output", flat=True).get(pk=step.pk)
        if step.output_seal != output_seal(key, step, output):
            raise BrokenSeal(f'the output of node "{step.node}" is not as it was stored')
        return output
    results: list[Any] = [None] * step.output_length
    for effects in listed(step):
        for position, text in bulk.select(effects.filter(state=EffectState.SUCCEEDED), ["position", "result"]):
            results[position] = text and json.loads(text)
    return results if node.for_each is not None else next(iter(results), None)


def outcomes_of(step: Step, node: CallNode, scope: Scope) -> list[Json]:
    """Say what became of each item of a fan-out. A null row, or one that fails its `cond`, was not reached."""
    unreached = {"state": EffectState.SKIPPED.value, "reason": Reason.NOT_REACHED.value, "result": None, "error": None}
    outcomes = [{"item": row} | unreached for row in list_for(node, scope)]
    columns = ["position", "state", "reason", "result", "error_code", "error", "once_key", "index"]
    for effects in listed(step):
        firsts = first_results(
            [key for (key,) in bulk.select(effects.filter(reason=Reason.ALREADY_SENT), ["once_key"])]
        )
        failed = step.effects.filter(state=EffectState.FAILED).order_by("generation")
        made_up = failed.filter(index__in=effects.filter(reason=Reason.MADE_UP_FOR).values("index"))
        causes = {index: cause for index, *cause in made_up.values_list("index", "error_code", "error")}
        for position, state, reason, text, code, message, once_key, index in bulk.select(effects, columns):
            reason = reason if state == EffectState.SKIPPED else None
            if index in causes:  # it stays a failure here, or the fallback that made up for it would lose its item
                state, (code, message) = EffectState.FAILED.value, causes[index]
            text = firsts.get(once_key) if reason == Reason.ALREADY_SENT else text
            outcomes[position] |= {
                "state": state,
                "reason": reason,
                "result": text and json.loads(text),
                "error": {"code": code, "message": message} if state == EffectState.FAILED else None,
            }
    return outcomes


class Records(Mapping[str, Any]):
    """The records of a run's steps by node, each read when a template first asks for it."""

    def __init__(self, key: MasterKey, workflow: Workflow, steps: Sequence[Step], ctx: Mapping[str, Any]) -> None:
        self._key, self._ctx = key, ctx
        self._nodes = {node.id: (step, node) for step, node in zip(steps, workflow.nodes, strict=True)}
        self._read: dict[str, Any] = {}

    def __getitem__(self, node_id: str) -> Any:
        if node_id not in self._read:
            step, node = self._nodes[node_id]
            if step.state != StepState.DONE:
                return None
            if isinstance(node, EachNode):
                output = items_output(
                    self._key, step, [one for one in self._nodes.values() if one[1].within == node_id]
                )
            else:
                output = output_of(self._key, step, node)
            record = self._read[node_id] = record_of(node, output)
            if isinstance(node, CallNode):
                record.read_outcomes = partial(outcomes_of, step, node, Scope(self._ctx, self))
        return self._read[node_id]

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)
