"""The plan of an `each`: its list, and what its stages' own plans cannot see."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from engine.actions.protocol import Action
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import at_node
from engine.planning.autonomy import model_cost
from engine.planning.calls import at_most
from engine.planning.items import list_for
from engine.planning.partial_eval import PartialEval
from engine.planning.plan import UNKNOWN, EachPlan, Estimate, NodePlan
from engine.planning.stage_rows import EachPartialEval, StageRows
from engine.planning.warnings import misspelt_columns
from engine.workflow.nodes import CallNode, EachNode, Node, TransformNode, Workflow
from engine.workflow.unknown import NotKnown

_PROBLEMS_NAMED = 200


class EachPlanner:
    def __init__(self, workflow: Workflow, evaluator: PartialEval, warn: Callable[[Node, str], None]) -> None:
        self._workflow, self._evaluator, self._warn = workflow, evaluator, warn
        self._nodes = {node.id: node for node in workflow.nodes if isinstance(node, EachNode)}
        self._ahead: dict[str, str] = {}
        self._seen: dict[str, tuple[Sequence[Any], EachPartialEval] | None] = {}

    def _evaluate(self, each: EachNode) -> tuple[Sequence[Any], EachPartialEval] | None:
        """Take every item through the stages, once. None if the list is not known."""
        if each.id not in self._seen:
            scope, self._seen[each.id] = self._evaluator.scope(each), None
            try:
                rows = [] if each.id in self._evaluator.skipped else list_for(each, scope)
            except (NotKnown, Invalid):  # `check` reports a mistake
                return None
            seen = EachPartialEval(each, self._workflow.stages_of(each), scope, rows)
            for position in (position for position, row in enumerate(rows) if row is not None):
                seen.see(position)
            self._seen[each.id] = rows, seen
        return self._seen[each.id]

    def rows_of(self, stage: CallNode) -> StageRows | None:
        found = self._evaluate(self._nodes[stage.within or ""])
        return found and found[1].rows[stage.id]

    def check(self, each: EachNode) -> None:
        """Raise `Invalid` with what is wrong with its list, or with a row in a condition or a transform."""
        bound = each.for_each_max_size
        try:
            list_for(each, self._evaluator.scope(each))
        except NotKnown:
            size = f"it may have up to {bound:,}" if bound else "nothing bounds it; for_each_max_size would"
            return self._warn(each, f"Its items are not yet known: the list is made during the run, and {size}.")
        rows, seen = self._evaluate(each) or ((), None)
        assert seen
        others = [each, *(node for node in self._workflow.stages_of(each) if isinstance(node, TransformNode))]
        calls = [node for node in self._workflow.stages_of(each) if isinstance(node, CallNode)]
        others += [node for node in calls if not seen.rows[node.id]]  # a misspelt condition may be why it has none
        problems: list[Problem] = [mistake for node in others for mistake in misspelt_columns(node, rows)]
        if seen.bad_rows and self._evaluator.has_fetched:
            self._warn(each, f"{len(seen.bad_rows):,} of its rows will be left out. The first: {seen.bad_rows[0]}")
        elif not problems:
            problems += seen.bad_rows[:_PROBLEMS_NAMED]
        if problems:
            raise Invalid(problems)
        if bound and len(seen.wanted) > bound:
            self._warn(each, f"The list has {len(seen.wanted):,} items, more than its for_each_max_size of {bound:,}.")
        return None

    def stage(self, node: CallNode, planned: NodePlan, action: Action, options: Json) -> NodePlan:
        """Finish a stage's plan. Only the first call of an `each` can be frozen ahead: the others wait on it."""
        each = self._nodes[node.within or ""]
        assert node.stage
        # Only one write for each item can be stored ahead, since the pin then names it by the item's number.
        is_first = node is next(one for one in self._workflow.stages_of(each) if isinstance(one, CallNode))
        if ahead := is_first and action.writes and node.stage.subitems is None and not planned.has_own_gate:
            self._ahead[each.id] = node.id
        frozen = ahead and planned.frozen and self._is_frozen(each)
        if self._evaluator.has_fetched:  # a row that is wrong in another stage drops out of this one too
            planned = replace(planned, count=at_most(planned.count), spend=at_most(planned.spend))
        if not (node.stage.model and planned.may_run):
            return replace(planned, frozen=frozen)
        if planned.count.value is None:
            cause = "nothing bounds its calls. Give a for_each_max_size to each list that is made during the run."
            raise Invalid([at_node(node.id, cause)])
        calls = planned.count.value * (node.retry.max + 1)
        cost = model_cost({node.stage.model: calls}, options)
        if cost.value is None:
            self._warn(node, "The model's own cost is unknown, since no price is known for it. Its calls are bounded.")
        return replace(planned, frozen=False, known={}, model_calls=calls, model_cost=cost)

    def _is_frozen(self, each: EachNode) -> bool:
        return (
            self._evaluate(each) is not None
            and each.id not in self._evaluator.skipped
            and self._evaluator.is_certain(each)
        )

    def plans(self) -> Iterator[EachPlan]:
        for each in self._nodes.values():
            bound, found = each.for_each_max_size, self._evaluate(each)
            count: Estimate[int] = Estimate("at_most", bound) if bound else UNKNOWN
            if found:
                count = Estimate("exact", len(found[1].wanted))
            stages = tuple(
                {"id": node.id, "handles": node.handles, "fans_out": node.stage.subitems is not None}
                for node in self._workflow.stages_of(each)
                if isinstance(node, CallNode) and node.stage
            )
            yield EachPlan(
                id=each.id,
                label=each.label,
                count=at_most(count) if self._evaluator.hangs_on[each.id] else count,
                stages=stages,
                frozen=self._is_frozen(each),
                asks=each.asks,
                ahead=self._ahead.get(each.id),
            )
