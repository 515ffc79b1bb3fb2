"""Evaluate a workflow with no outside call: each node's output, as far as that can be known."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import in_node
from engine.workflow.conditions import holds
from engine.workflow.nodes import Node, TransformNode
from engine.workflow.templates import Scope, record_of
from engine.workflow.transforms import check_subworkflow_inputs, known_part, run_transform
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown


@dataclass(frozen=True)
class _Records(Mapping[str, Any]):
    """The records that a node can read. One that hangs on conditions is known only to nodes with the same ones."""

    known: Mapping[str, tuple[Any, str | None]]  # a record, and the last of the nodes that it hangs on
    assumed: tuple[str, ...]

    def __getitem__(self, node_id: str) -> Any:
        if node_id not in self.known or self.known[node_id][1] not in (None, *self.assumed):
            raise NotKnown
        return self.known[node_id][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.known)

    def __len__(self) -> int:
        return len(self.known)


class PartialEval:
    def __init__(self, inputs: Json | None, ran: Mapping[str, Any], skipped: Collection[str]) -> None:
        self.outputs: Json = {}
        self.skipped = set(skipped)
        self.hangs_on: dict[str, tuple[str, ...]] = {}
        self._ctx: Mapping[str, Any] = NOTHING_KNOWN if inputs is None else inputs
        self._ran = ran
        self.has_fetched = bool(ran)  # the run has looked first, so its lists are no longer its submitter's to correct
        self._records: dict[str, tuple[Any, str | None]] = {}

    def scope(self, node: Node | None = None) -> Scope:
        assumed = self.hangs_on.get(node.id, ()) if node else ()
        return Scope(self._ctx, _Records(self._records, assumed))

    def is_certain(self, node: Node) -> bool:
        """Whether the records that it reads stand however the run's conditions turn out."""
        return not any(self._records[read][1] for read in node.reads if read in self._records)

    def visit(self, node: Node) -> None:
        self.hangs_on[node.id] = ()
        if node.within:  # it has no one record, and its condition is for each item
            self.hangs_on[node.id] = self.hangs_on[node.within]
            self.skipped |= {node.id} if node.within in self.skipped else set()
        elif node.id in self._ran and node.id not in self.skipped:
            self._records[node.id] = record_of(node, self._ran[node.id]), None
        elif self._is_skipped(node):
            self.skipped.add(node.id)
            self._records[node.id] = None, None
        elif isinstance(node, TransformNode):
            self._transform(node)

    def _is_skipped(self, node: Node) -> bool:
        if node.id in self.skipped or node.parent in self.skipped:
            return True
        self.hangs_on[node.id] = self.hangs_on.get(node.parent or "", ())
        try:
            return not holds(node.cond, self.scope(node))
        except NotKnown:
            self.hangs_on[node.id] += (node.id,)
        except Invalid as error:
            self.hangs_on[node.id] += (node.id,)
            raise in_node(node.id, error) from None
        return False

    def _transform(self, node: TransformNode) -> None:
        condition = next(reversed(self.hangs_on[node.id]), None)
        try:
            output = run_transform(node, self.scope(node))
        except NotKnown:
            if node.code is None and isinstance(node.input_from, dict):
                part = known_part(node, self.scope(node))
                self._records[node.id] = record_of(node, part), condition
                if not condition:
                    given = {name: value for name, value in part.known.items() if name in node.input_from}
                    check_subworkflow_inputs(node, given)
            return
        except Invalid:
            if condition:
                return  # its condition may be there to keep it from just this
            raise
        self._records[node.id] = record_of(node, output), condition
        if not condition:
            self.outputs[node.id] = output
