"""Make a plan: the most that a workflow can do, computed with no outside call."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

from engine.actions.catalog import Catalog
from engine.actions.protocol import ActionClass
from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.money import format_money, format_spend
from engine.core.rates import NO_RATES, Rates
from engine.core.sizes import add_spend
from engine.planning.input_checks import check_inputs
from engine.planning.node_plans import NodePlanner, SentBefore
from engine.planning.partial_eval import PartialEval
from engine.planning.plan import UNKNOWN, Estimate, Plan
from engine.planning.policy import Rule, evaluate, facts_of
from engine.planning.systems import ConnectionFacts, Systems, is_older
from engine.workflow.nodes import Workflow
from engine.workflow.templates import Scope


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
    version_approved: bool = False,
    rules: Collection[Rule] = (),
    rates: Rates = NO_RATES,
    connections: Mapping[str, ConnectionFacts] | None = None,
    runners: Mapping[str, ActionClass] | None = None,
    outputs: Mapping[str, Any] | None = None,
    skipped: Collection[str] = (),
    warnings: Iterable[str] = (),
    sent_before: SentBefore | None = None,
) -> Planned:
    """Plan a workflow. `inputs` are resolved, or None if unknown. `outputs` and `skipped` are of nodes that have run.

    With `outputs` the run exists already, so it is not held to checks that may be newer than it is.
    """
    inputs = None if inputs is None else {**workflow.context, **inputs}
    evaluator, systems = PartialEval(inputs, outputs or {}, skipped), Systems(connections, runners)
    planner = NodePlanner(workflow, catalog, evaluator, systems, sent_before)
    problems, doubts = ([], []) if inputs is None else check_inputs(workflow, inputs)
    problems += _old_modules(workflow, catalog)
    is_new = outputs is None
    problems += workflow.stray_keys if is_new else ()
    unvisited = {}
    for node in workflow.nodes:
        try:
            evaluator.visit(node)
        except Invalid as error:
            unvisited[node.id] = error.problems
    planner.check_size()
    nodes = []
    for node in workflow.nodes:
        planned = None
        try:
            problems += unvisited.get(node.id, ())
            if node.id not in unvisited and (planned := planner.plan(node)):
                nodes.append(planned)
        except Invalid as error:
            problems += error.problems
        if is_new:
            named = {problem.place.replace("args.", "") for problem in problems if problem.node == node.id}
            mistakes = planner.mistakes(node, planned, inputs or {})
            problems += [mistake for mistake in mistakes if mistake.place.replace("args.", "") not in named]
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
        each=tuple(planner.each.plans()),
    )
    _refuse_unsignable(plan)
    facts = facts_of(plan, submitter=submitter, workflow=name, version_approved=version_approved)
    verdict = evaluate(facts, rules, rates)
    sentences = [*warnings, *_ceiling_warnings(plan, workflow.currency), *planner.warnings, *doubts, *workflow.warnings]
    sentences += _absent_modules(workflow, catalog)
    plan = replace(plan, decision=verdict.decision, reasons=verdict.reasons, warnings=tuple(dict.fromkeys(sentences)))
    return Planned(plan, evaluator.outputs, frozenset(evaluator.skipped), evaluator.scope())


def _total(estimates: Sequence[Estimate[Any]], add: Any, nothing: Any) -> Estimate[Any]:
    if any(estimate.value is None for estimate in estimates):
        return UNKNOWN
    kind: Literal["exact", "at_most"] = "exact" if all(each.kind == "exact" for each in estimates) else "at_most"
    return Estimate(kind, reduce(add, (estimate.value for estimate in estimates), nothing))


def _old_modules(workflow: Workflow, catalog: Catalog) -> Iterable[Problem]:
    for module, minimum in workflow.minimum_versions:
        if (version := catalog.module_version(module)) and is_older(version, minimum):
            yield Problem("module_dependency", f"{module} is at {version}, and the workflow needs {minimum} or later.")


def _absent_modules(workflow: Workflow, catalog: Catalog) -> Iterable[str]:
    for module in dict.fromkeys(node.module for node in workflow.nodes):
        if module and catalog.module_version(module) is None:
            yield (
                f'The module "{module}" is not installed. Actions of the same names stand in for its own, '
                "and may read their arguments differently."
            )


def _refuse_unsignable(plan: Plan) -> None:
    counts = sum(node.count.value or 0 for node in plan.nodes)
    spend = reduce(add_spend, (node.spend.value or {} for node in plan.nodes), dict[str, int]())
    if max([counts, *spend.values()]) > limits.SIGNED_INTEGER:
        raise Invalid(f"The plan's count or spend is past the limit of {limits.SIGNED_INTEGER:,}.")


def _ceiling_warnings(plan: Plan, currency: str) -> Iterable[str]:
    spend = plan.spend.value or {}
    for code, most in plan.beyond_max_spend(spend).items():
        yield (
            f"The spend {'is' if plan.spend.kind == 'exact' else 'may reach'} {format_money(spend[code], code)}, "
            f"over the workflow's max_spend_cents of {format_money(most, code)}. No approval raises it."
        )
    if isinstance(plan.max_spend, int) and plan.max_spend and spend.keys() - {currency}:
        yield (
            f"max_spend_cents names no currency, so it allows {format_spend(dict.fromkeys(spend, plan.max_spend))}. "
            f'To name one, write {{"{currency}": {plan.max_spend}}}.'
        )
    if plan.max_spend is not None and any(node.unpriced for node in plan.nodes):
        yield "max_spend_cents cannot count money that has no price."
