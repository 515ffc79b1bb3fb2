"""A workflow's blast radius, computed with no outside call."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from typing import Any, Literal

from engine import limits
from engine.actions.catalog import Catalog
from engine.actions.protocol import Action, ActionClass
from engine.data import Json
from engine.errors import Invalid, Problem
from engine.planning.arguments import ArgumentBinder, is_http
from engine.planning.autonomy import agent_bounds, model_calls, model_cost
from engine.planning.calls import CallEstimate, class_of
from engine.planning.foresight import Foresight
from engine.planning.input_slips import check_inputs
from engine.planning.money import format_money
from engine.planning.plan import UNKNOWN, Estimate, NodePlan, Plan
from engine.planning.policy import Rule, evaluate, facts_of
from engine.planning.sizes import Spend, add_spend
from engine.planning.systems import (
    MODEL_ACTION,
    MODEL_PROVIDER,
    ConnectionFacts,
    Systems,
    action_of,
    is_older,
    tools_of,
)
from engine.workflow.nodes import AgentNode, CallNode, JudgedNode, ModelNode, Node, TaskNode, WaitNode, Workflow
from engine.workflow.paths import split
from engine.workflow.templates import Scope, render
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown
from engine.workflow.values import in_node
from engine.workflow.waits import wait_until

__all__ = ["ConnectionFacts", "Planned", "action_of", "make_plan", "tools_of"]

_NO_CALLS: Estimate[int] = Estimate("exact", 0)
_NO_MONEY: Estimate[Spend] = Estimate("exact", {})


@dataclass(frozen=True)
class Planned:
    plan: Plan
    outputs: dict[str, Any]  # of the transforms that ran now
    skipped: frozenset[str]
    scope: Scope


def make_plan(
    workflow: Workflow,
    inputs: Json | None,
    catalog: Catalog,
    *,
    submitter: str = "",
    name: str = "",
    rules: Iterable[Rule] = (),
    connections: Mapping[str, ConnectionFacts] | None = None,
    runners: Mapping[str, ActionClass] | None = None,
    outputs: Mapping[str, Any] | None = None,
    skipped: Collection[str] = (),
    warnings: Iterable[str] = (),
) -> Planned:
    """`inputs` are resolved ones, or None if none is known. `outputs` and `skipped` are of nodes that have run."""
    inputs = None if inputs is None else {**workflow.context, **inputs}
    sight, systems = Foresight(inputs, outputs or {}, skipped), Systems(connections, runners)
    planner = _NodePlanner(workflow, catalog, sight, systems)
    problems, doubts = ([], []) if inputs is None else check_inputs(workflow, inputs)
    problems += _old_modules(workflow, catalog)
    nodes = []
    for node in workflow.nodes:
        try:
            sight.visit(node)
            if planned := planner.plan(node):
                nodes.append(planned)
        except Invalid as error:
            problems += error.problems
    if problems:
        raise Invalid(dict.fromkeys(problems))
    plan = Plan(
        title=workflow.title,
        decision="require_human",
        reasons=(),
        warnings=(),
        count=_total([node.count for node in nodes if node.writes], int.__add__, 0),
        spend=_total([node.spend for node in nodes], add_spend, {}),
        nodes=tuple(nodes),
        systems=tuple(sorted(systems.names)),
        hosts=tuple(sorted(systems.hosts)),
        max_spend=workflow.capabilities.max_spend_cents,
        forbidden=tuple(dict.fromkeys(systems.forbidden)),
    )
    _refuse_unsignable(plan)
    verdict = evaluate(facts_of(plan, submitter=submitter, workflow=name), rules)
    sentences = [*warnings, *_over_ceiling(plan), *planner.warnings, *doubts, *workflow.warnings]
    plan = replace(plan, decision=verdict.decision, reasons=verdict.reasons, warnings=tuple(dict.fromkeys(sentences)))
    return Planned(plan, sight.outputs, frozenset(sight.skipped), sight.scope())


class _NodePlanner:
    def __init__(self, workflow: Workflow, catalog: Catalog, sight: Foresight, systems: Systems) -> None:
        self.workflow = workflow
        self.catalog = catalog
        self.sight = sight
        self.systems = systems
        self.warnings: list[str] = []

    def plan(self, node: Node) -> NodePlan | None:
        runs = node.id not in self.sight.skipped
        if isinstance(node, CallNode):
            planned = self._call(node, runs)
        elif isinstance(node, JudgedNode):
            planned = self._judged(node, runs)
        else:
            if isinstance(node, WaitNode) and runs:
                with suppress(NotKnown):
                    wait_until(node, self.sight.scope(node), datetime.now(UTC))
            return None
        if not planned.may_run:
            return planned
        self.systems.check_class(node, planned.action_class)
        if hangs_on := self.sight.hangs_on[node.id]:
            if planned.writes:
                whose = " and ".join("its own" if each == node.id else f'that of "{each}"' for each in hangs_on)
                self._warn(node, f"It may be skipped: it hangs on a condition that is not yet known, {whose}.")
            return replace(planned, hangs_on=hangs_on, count=_at_most(planned.count), spend=_at_most(planned.spend))
        return planned

    def _call(self, node: CallNode, runs: bool) -> NodePlan:
        action, scope = action_of(node, self.workflow, self.catalog), self.sight.scope(node)
        url, problems, connection = None, list[Problem](), ""
        try:
            if is_http(action) and isinstance(node.args, dict) and "url" in node.args:
                url = _known_url(node, action, scope)
                connection = self.systems.connection_for_url(node, url) if runs or url or node.connection else ""
            else:
                connection = self.systems.connection(node, node.connection, action.provider)
        except Invalid as error:
            problems += error.problems
        planned = _blank(node, action.id, class_of(node, action), action.noun, {action.id: connection})
        estimate = CallEstimate(node, action, scope, self.workflow.currency)
        try:
            planned = replace(planned, **estimate.plan(planned)) if runs else planned
        except Invalid as error:
            problems += error.problems
        if problems:
            raise Invalid(problems)
        if node.claimed_class not in (None, planned.action_class):
            self._warn(node, f"It claims to be {node.claimed_class}, but {action.id} is {planned.action_class}.")
        if planned.may_run:
            self.systems.use(node, action, connection, url)
            self._warn(node, *estimate.warnings)
        return replace(planned, frozen=planned.frozen and self.sight.is_certain(node))

    def _judged(self, node: JudgedNode, runs: bool) -> NodePlan:
        calls, uses = model_calls(node), {}
        if calls:
            uses[MODEL_ACTION] = self.systems.connection(node, node.connection, MODEL_PROVIDER)
        tools = tools_of(node, self.workflow, self.catalog) if isinstance(node, AgentNode) else []
        uses |= {tool.id: self.systems.connection(node, None, tool.provider) for tool in tools if tool.id not in uses}
        count, spend = Estimate("exact", 1), _NO_MONEY
        if isinstance(node, TaskNode):
            planned = _blank(node, f"runner.{node.runner}", self.systems.runner_class(node), ("task", "tasks"), uses)
        elif isinstance(node, AgentNode):
            classes = [ActionClass.READ, *(tool.action_class for tool in tools)]
            strictest = max(classes, key=lambda each: each.strictness)
            planned = _blank(node, MODEL_ACTION, strictest, ("write", "writes"), uses)
            count, spend = agent_bounds(node, tools, self.workflow.currency)
        else:
            planned = _blank(node, MODEL_ACTION, ActionClass.READ, ("answer", "answers"), uses)
        if not runs:
            return planned
        self._check_texts(node)
        for tool in tools:
            self.systems.use(node, tool, uses[tool.id])
            self._warn(node, *tool.notes)
        if not calls:
            return replace(planned, count=count, spend=spend)
        self.systems.reach(uses[MODEL_ACTION])
        facts = self.systems.facts(uses[MODEL_ACTION])
        cost = model_cost(calls, facts.options or {}) if facts else UNKNOWN
        if cost.value is None:
            self._warn(node, "The model's own cost is unknown, since no price is known for it. Its calls are bounded.")
        return replace(planned, count=count, spend=spend, model_calls=sum(calls.values()), model_cost=cost)

    def _check_texts(self, node: JudgedNode) -> None:
        texts = {"input_from": node.input_from}
        if isinstance(node, ModelNode | AgentNode):
            texts |= {"system": node.system, "prompt": node.prompt if isinstance(node, ModelNode) else None}
        for where, value in texts.items():
            try:
                with suppress(NotKnown):
                    render(value, self.sight.scope(node), where)
            except Invalid as error:
                raise in_node(node.id, error) from None

    def _warn(self, node: Node, *sentences: str) -> None:
        self.warnings += [f'Node "{node.id}": {sentence}' for sentence in sentences]


def _blank(node: Node, action: str, action_class: ActionClass, noun: tuple[str, str], uses: Json) -> NodePlan:
    """The plan of a node that does nothing."""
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
    """The node's url, or as much of its start as is known, if that takes in the whole host."""
    binder = ArgumentBinder(action, scope, fan_out=node.for_each is not None)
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


def _at_most(estimate: Estimate[Any]) -> Estimate[Any]:
    return replace(estimate, kind="at_most") if estimate.kind == "exact" and estimate.value else estimate


def _total(estimates: Sequence[Estimate[Any]], add: Any, nothing: Any) -> Estimate[Any]:
    if any(estimate.value is None for estimate in estimates):
        return UNKNOWN
    kind: Literal["exact", "at_most"] = "exact" if all(each.kind == "exact" for each in estimates) else "at_most"
    return Estimate(kind, reduce(add, (estimate.value for estimate in estimates), nothing))


def _old_modules(workflow: Workflow, catalog: Catalog) -> Iterable[Problem]:
    for module, minimum in workflow.minimum_versions:
        if (version := catalog.module_version(module)) and is_older(version, minimum):
            yield Problem("module_dependency", f"{module} is at {version}, and the workflow needs {minimum} or later.")


def _refuse_unsignable(plan: Plan) -> None:
    counts = sum(node.count.value or 0 for node in plan.nodes)
    spend = reduce(add_spend, (node.spend.value or {} for node in plan.nodes), dict[str, int]())
    if max([counts, *spend.values()]) > limits.SIGNED_INTEGER:
        raise Invalid(f"The plan's count or spend is past the limit of {limits.SIGNED_INTEGER:,}.")


def _over_ceiling(plan: Plan) -> Iterable[str]:
    for code, minor in (plan.spend.value or {}).items():
        if plan.max_spend is not None and minor > plan.max_spend:
            yield (
                f"The spend {'is' if plan.spend.kind == 'exact' else 'may reach'} {format_money(minor, code)}, over the "
                f"workflow's max_spend_cents of {format_money(plan.max_spend, code)}. No approval raises that ceiling."
            )
