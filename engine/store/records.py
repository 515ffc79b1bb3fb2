"""What finished nodes have left for later ones to read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from engine.core.data import data_digest
from engine.core.errors import BrokenSeal
from engine.models import EffectState, Step, StepState
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.workflow.nodes import CallNode, Node, Workflow
from engine.workflow.templates import record_of


def output_seal(key: MasterKey, step: Step, output: Any) -> str:
    return key.seal(f"output {step.run_id.hex} {step.position} {data_digest(output)}")


def output_of(key: MasterKey, step: Step, node: Node) -> Any:
    """A fan-out's output has a place for every item, and null in that of each item which did not succeed."""
    if not isinstance(node, CallNode):
        output = Step.objects.values_list("output", flat=True).get(pk=step.pk)
        if step.output_seal != output_seal(key, step, output):
            raise BrokenSeal(f'the output of node "{step.node}" is not as it was stored')
        return output
    succeeded = step.effects.filter(state=EffectState.SUCCEEDED)
    if node.for_each is None:
        return succeeded.values_list("result", flat=True).first()
    results: list[Any] = [None] * step.list_length
    for start in range(0, step.list_length, CHUNK):
        for index, text in bulk.select(
            succeeded.filter(index__gte=start, index__lt=start + CHUNK), ["index", "result"]
        ):
            results[index] = None if text is None else json.loads(text)
    return results


class Records(Mapping[str, Any]):
    def __init__(self, key: MasterKey, workflow: Workflow, steps: Sequence[Step]) -> None:
        self._key = key
        self._nodes = {node.id: (step, node) for step, node in zip(steps, workflow.nodes, strict=True)}
        self._read: dict[str, Any] = {}

    def __getitem__(self, node_id: str) -> Any:
        if node_id not in self._read:
            step, node = self._nodes[node_id]
            done = step.state == StepState.DONE
            self._read[node_id] = record_of(node, output_of(self._key, step, node)) if done else None
        return self._read[node_id]

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._nodes

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)
