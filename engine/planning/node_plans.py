"""The plan of each node that calls outside."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from engine.actions.catalog import Catalog
from engine.actions.openai import Chat
from engine.actions.protocol import Action, ActionClass
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Spend
from engine.core.values import in_node
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.autonomy import agent_bounds, model_calls, model_cost
from engine.planning.calls import CallEstimate, at_most, class_of, has_price
from engine.planning.each_plans import EachPlanner
from engine.planning.input_checks import absent_fields
from engine.planning.items import list_for, subjects_of
from engine.planning.partial_eval import PartialEval
from engine.planning.plan import UNKNOWN, Estimate, Item, NodePlan
from engine.planning.programs import plan_entry
from engine.planning.rendered_size import RenderedSize
from engine.planning.stated_currencies import currency_conflicts
from engine.planning.stray_keys import stray_arguments
from engine.planning.systems import Systems, action_of, tools_of
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.workflow.nodes import (
    AgentNode,
    CallNode,
    EachNode,
    EntryNode,
    JudgedNode,
    ModelNode,
    Node,
    TaskNode,
    WaitNode,
    Workflow,
)
from engine.workflow.paths import split
from engine.workflow.templates import Scope, render
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown
from engine.workflow.waits import wait_until

# From an action, a connection and items to the positions of those whose once_key has been sent.
SentBefore = Callable[[str, str, Sequence[Item]], Collection[int]]

_CONDITIONS_NAMED = 10
_NO_CALLS: Estimate[int] = Estimate("exact", 0)
_NO_MONEY: Estimate[Spend] = Estimate("exact", {})


class NodePlanner:
    def __init__(
        self,
        workflow: Workflow,
        catalog: Catalog,
        evaluator: PartialEval,
        systems: Systems,
        sent_before: SentBefore | None,
    ) -> None:
        self.sent_before = sent_before
        self.workflow = workflow
        self.catalog = catalog
        self.evaluator = evaluator
        self.systems = systems
        self.warnings: list[str] = []
        self.each = EachPlanner(workflow, evaluator, self._warn)

    def check_size(self) -> None:
        """Refuse a run whose known arguments are past the limit, before any node's are rendered."""
        size = RenderedSize()
        for node in self.workflow.nodes:
            if isinstance(node, CallNode) and (action := self._action_if_any(node)):
                rows = [row for row in subjects_of(self._known_rows(node)) if row is not None]
                size.add(node, ArgumentBinder(node, action, self.evaluator.scope(node)), rows)

    def mistakes(self, node: Node, planned: NodePlan | None, inputs: Json) -> Iterator[Problem]:
        """Yield the mistakes that keep a run from being submitted, and do not stop one that exists."""
        if isinstance(node, CallNode) and (action := self._action_if_any(node)):
            yield from stray_arguments(node, action)
            if planned:
                yield from currency_conflicts(self.workflow, inputs, node, planned, self._known_rows(node))

    def _action_if_any(self, node: CallNode) -> Action | None:
        with suppress(Invalid):  # `plan` reports it
            return action_of(node, self.workflow, self.catalog)
        return None

    def _known_rows(self, node: CallNode) -> Sequence[Any]:
        with suppress(Invalid):
            return () if node.id in self.evaluator.skipped else self._rows(node) or ()
        return ()

    def _rows(self, node: CallNode) -> Sequence[Any] | None:
        with suppress(NotKnown):
            return self.each.rows_of(node) if node.stage else list_for(node, self.evaluator.scope(node))
        return None

    def plan(self, node: Node) -> NodePlan | None:
        runs = node.id not in self.evaluator.skipped
        if node.parent not in self.evaluator.skipped:
            self._warn(node, *absent_fields(node, self.evaluator.scope(node), runs=runs))
        if isinstance(node, CallNode):
            planned = self._call(node, runs)
        elif isinstance(node, EntryNode):
            planned = plan_entry(node, self.workflow, self.catalog, self.systems, runs)
        elif isinstance(node, JudgedNode):
            planned = self._judged(node, runs)
        elif isinstance(node, EachNode):
            if runs:
                self.each.check(node)
            return None
        else:
            if isinstance(node, WaitNode) and runs:
                with suppress(NotKnown):
                    wait_until(node, self.evaluator.scope(node), datetime.now(UTC))
            return None
        if not planned.may_run:
            return planned
        self.systems.check_class(node, planned.action_class)
        if planned.unpriced:
            self._warn(
                node,
                f"It may move money that has no price ({', '.join(planned.unpriced)}), so its spend is unknown. "
                "An admin can give it an action with a price, or set moves_money to false on its connection.",
            )
        if hangs_on := self.evaluator.hangs_on[node.id][-_CONDITIONS_NAMED:]:
            if planned.writes:
                whose = " and ".join("its own" if each == node.id else f'that of "{each}"' for each in hangs_on)
                self._warn(node, f"It may be skipped: it hangs on a condition that is not yet known, {whose}.")
            return replace(planned, hangs_on=hangs_on, count=at_most(planned.count), spend=at_most(planned.spend))
        return planned

    def _call(self, node: CallNode, runs: bool) -> NodePlan:
        action, scope = action_of(node, self.workflow, self.catalog), self.evaluator.scope(node)
        url, problems, connection = None, list[Problem](), ""
        try:
            if is_http(action) and isinstance(node.args, dict) and "url" in node.args:
                url = _known_url(node, action, scope)
                connection = self.systems.connection_for_url(node, url) if runs or url or node.connection else ""
            else:
                connection = self.systems.connection_of(node, node.connection, action)
        except Invalid as error:
            problems += error.problems
        planned = _blank(node, action.id, class_of(node, action), action.noun, {action.id: connection})
        estimate = CallEstimate(node, action, scope, self.workflow.currency, self.systems.options(connection))
        if self.sent_before:
            estimate.sent_before = partial(self.sent_before, action.id, connection)
        estimate.spares_good_rows = self.evaluator.has_fetched
        try:
            planned = estimate.plan(planned, self._rows(node)) if runs else planned
        except Invalid as error:
            problems += error.problems
        if problems:
            raise Invalid(problems)
        if node.claimed_class not in (None, planned.action_class):
            self._warn(node, f"It claims to be {node.claimed_class}, but {action.id} is {planned.action_class}.")
        if planned.may_run:
            self.systems.use(node, action, connection, url)
            self._warn(node, *estimate.warnings)
        self._warn(node, *estimate.sent_warnings())  # also when that leaves the node nothing to do
        if node.stage:
            planned = self.each.stage(node, planned, action, self.systems.options(connection))
        return replace(planned, frozen=planned.frozen and self.evaluator.is_certain(node))

    def _judged(self, node: JudgedNode, runs: bool) -> NodePlan:
        calls, uses = model_calls(node), {}
        if calls:
            uses[Chat.id] = self.systems.connection(node, node.connection, Chat.provider)
        tools = tools_of(node, self.workflow, self.catalog) if isinstance(node, AgentNode) else []
        uses |= {tool.id: self.systems.connection_of(node, None, tool) for tool in tools if tool.id not in uses}
        count, spend = Estimate("exact", 1), _NO_MONEY
        if isinstance(node, TaskNode):
            planned = _blank(node, f"runner.{node.runner}", self.systems.runner_class(node), ("task", "tasks"), uses)
        elif isinstance(node, AgentNode):
            strictest = ActionClass.strictest(*(tool.action_class for tool in tools))
            planned = _blank(node, Chat.id, strictest, ("write", "writes"), uses)
            count, spend = agent_bounds(node, tools, self.workflow.currency)
            if runs and count.value and (unpriced := self._unpriced_tools(tools, uses)):
                planned, spend = replace(planned, unpriced=unpriced), UNKNOWN
        else:
            planned = _blank(node, Chat.id, ActionClass.READ, ("answer", "answers"), uses)
        if not runs:
            return planned
        self._check_texts(node)
        for tool in tools:
            self.systems.use(node, tool, uses[tool.id])
            self._warn(node, *tool.notes)
        if not calls:
            return replace(planned, count=count, spend=spend)
        self.systems.reach(uses[Chat.id])
        cost = model_cost(calls, self.systems.options(uses[Chat.id]))
        if cost.value is None:
            self._warn(node, "The model's own cost is unknown, since no price is known for it. Its calls are bounded.")
        return replace(planned, count=count, spend=spend, model_calls=sum(calls.values()), model_cost=cost)

    def _unpriced_tools(self, tools: list[Action], uses: Json) -> tuple[str, ...]:
        """Name the money that tools declare and have no price for. What only a call shows is caught at the gate."""
        return tuple(
            f"{name} of {tool.id}"
            for tool in tools
            if may_move_money(tool, self.systems.options(uses[tool.id])) and not has_price(tool, self.workflow.currency)
            for name in unpriced_fields(tool, {})[:1]
        )

    def _check_texts(self, node: JudgedNode) -> None:
        texts = {"input_from": node.input_from}
        if isinstance(node, ModelNode | AgentNode):
            texts |= {"system": node.system, "prompt": node.prompt if isinstance(node, ModelNode) else None}
        for where, value in texts.items():
            try:
                with suppress(NotKnown):
                    render(value, self.evaluator.scope(node), where)
            except Invalid as error:
                raise in_node(node.id, error) from None

    def _warn(self, node: Node, *sentences: str) -> None:
        self.warnings += [f'Node "{node.id}": {sentence}' for sentence in sentences]


def _blank(node: Node, action: str, action_class: ActionClass, noun: tuple[str, str], uses: Json) -> NodePlan:
    """Build the plan of a node that does nothing."""
    return NodePlan(
        id=node.id,
        type=node.type,
        label=node.label,
        action=action,
        action_class=action_class,
        noun=noun,
        count=_NO_CALLS,
        spend=_NO_MONEY,
        uses=uses,
        asks=node.asks,
    )


def _known_url(node: CallNode, action: Action, scope: Scope) -> str | None:
    """Return the node's url, or as much of its start as is known, if that takes in the whole host."""
    binder = ArgumentBinder(node, action, scope)
    with suppress(NotKnown, Invalid):
        return str(binder.bind(node.args["url"], "args.url")(NOTHING_KNOWN))
    start = ""
    with suppress(NotKnown, Invalid):
        for index, part in enumerate(split(str(node.args["url"]))):
            if isinstance(part, tuple) and index:
                break
            start += part if isinstance(part, str) else binder.text_at(part, "url")(NOTHING_KNOWN)
    start = start.partition("?")[0] if "?" in start else start.rpartition("/")[0]
    return start if start.count("/") >= 2 else None
