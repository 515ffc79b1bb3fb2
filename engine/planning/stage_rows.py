"""The list that one stage of an `each` works on, and what can be told of those lists before the first write."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from engine.core.data import data_digest
from engine.core.errors import Invalid
from engine.core.values import item_place
from engine.planning.items import BadRow, bad_row, list_for, passes
from engine.workflow.conditions import holds
from engine.workflow.nodes import CallNode, EachNode, Node, TransformNode
from engine.workflow.templates import ItemScope, Scope, record_of
from engine.workflow.transforms import known_part, run_transform
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown


class StageRows(list[Any]):
    """An item's row for each call that a stage makes, beside the scope that the call is rendered in."""

    def __init__(self, node: CallNode, whole: Sequence[Any] = ()) -> None:
        """Start a stage's list. `whole` is that of the `each`, if at hand, for a table's columns and row numbers."""
        assert node.stage
        self._node, self._stage, self._whole = node, node.stage, whole
        self.scopes: list[ItemScope] = []
        self.certain = True  # every one of these calls will be made
        self.leads = False  # it is the first call of its `each`, so it speaks for the list in warnings
        vars(self).update({name: getattr(whole, name) for name in _OF_A_TABLE if hasattr(whole, name)})

    def place_of(self, position: int) -> str:
        return item_place(self._whole, self.scopes[position].number)

    def add(self, scope: ItemScope) -> None:
        """Add an item's call, or one for each of its subitems."""
        scopes = [scope] if self._stage.subitems is None else list(self._with_subitems(scope))
        self.scopes += scopes
        self += [scope.item] * len(scopes)

    def _with_subitems(self, scope: ItemScope) -> Iterator[ItemScope]:
        try:
            subitems = list_for(replace(self._node, for_each=self._stage.subitems), scope)
        except NotKnown:
            self.certain = False
            yield replace(scope, subitem=NOTHING_KNOWN, times=self._stage.most_subitems)
            return
        seen = Counter[str]()
        for subitem in (one for one in subitems if one is not None):
            digest = data_digest(subitem) if self._stage.key_names else ""
            seen[digest] += 1
            yield replace(scope, subitem=subitem, subitem_name=f"{digest} {seen[digest]}")


_OF_A_TABLE = ("source", "columns", "amount_columns", "captions")


def is_passed_over(node: Node, scope: ItemScope) -> bool:
    """Whether a stage's parent or condition rules it out for an item."""
    if node.parent and (scope.results if node.parent in scope.results else scope.records)[node.parent] is None:
        return True
    return node.cond is not None and not holds(node.cond, scope)


class EachPartialEval:
    """Takes items through an `each` with no outside call, to find every call that they could come to."""

    def __init__(self, each: EachNode, stages: Sequence[Node], scope: Scope, whole: Sequence[Any]) -> None:
        self._each, self._stages, self._scope, self._whole = each, stages, scope, whole
        self.rows = {node.id: StageRows(node, whole) for node in stages if isinstance(node, CallNode)}
        self.bad_rows: list[BadRow] = []
        self.wanted: list[int] = []  # the items that pass the condition of the `each`, or may
        for number, rows in enumerate(self.rows.values()):
            rows.leads = rows.certain = number == 0

    def see(self, position: int) -> None:
        """Take the item at this place in the list through every stage."""
        row, each = self._whole[position], self._each
        scope = ItemScope(self._scope.ctx, self._scope.records, row, position)
        node: Node = each
        try:
            doubtful: set[str] = set()
            try:
                if each.item_cond is not None and not passes(each, self._scope, row):
                    return
            except NotKnown:
                doubtful.add(each.id)
            for node in self._stages:
                scope.results[node.id] = self._result(node, scope, doubtful)
            self.wanted.append(position)
        except Invalid as error:
            self.bad_rows.append(bad_row(node, error, self._whole, position))

    def _result(self, node: Node, scope: ItemScope, doubtful: set[str]) -> Any:
        """Work out a stage's result for an item. `doubtful` gathers the nodes whose conditions cannot be tested yet."""
        if node.handles and scope.results[node.handles] is None:
            return None
        if node.parent in doubtful or self._each.id in doubtful or node.handles:
            doubtful.add(node.id)
        try:
            if is_passed_over(node, scope):
                return None
        except NotKnown:
            doubtful.add(node.id)
            with suppress(NotKnown):  # its parent may be what is not known
                if not holds(node.cond, scope):
                    return None
        if isinstance(node, CallNode):
            self.rows[node.id].add(scope)
            self.rows[node.id].certain &= node.id not in doubtful
        elif isinstance(node, TransformNode):
            return self._transformed(node, scope, doubtful)
        return NOTHING_KNOWN

    def _transformed(self, node: TransformNode, scope: ItemScope, doubtful: set[str]) -> Any:
        """Run a transform. If it may be passed over its result is unknown, unless its readers would all be too."""
        if node.id in doubtful and not all(self._hangs_on(other, node) for other in self._readers(node)):
            return NOTHING_KNOWN
        try:
            return record_of(node, run_transform(node, scope))
        except NotKnown:
            if node.code is None and isinstance(node.input_from, dict):
                return record_of(node, known_part(node, scope))
        except Invalid:
            if node.id not in doubtful:  # or its condition may be there to keep it from just this
                raise
        return NOTHING_KNOWN

    def _readers(self, node: Node) -> Iterator[Node]:
        return (other for other in self._stages if node.id in other.reads_stages)

    def _hangs_on(self, reader: Node, node: Node) -> bool:
        beside = node.cond is None and node.handles == reader.handles and node.parent in (None, reader.parent)
        return reader.parent == node.id or (beside and self._each.item_cond is None)
