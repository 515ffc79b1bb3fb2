"""Apply policy to a finished plan: seal a pin at once, open a request, or reject the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from django.db import transaction

from engine.actions.catalog import Catalog
from engine.actions.protocol import ActionClass
from engine.admission.findings.report import findings_of
from engine.admission.holds import verdict_at
from engine.core.data import Json, data_digest
from engine.core.errors import Invalid
from engine.core.sizes import Size, max_spend
from engine.core.values import at_node
from engine.ledger.effects import discard_steps
from engine.ledger.ending import end_run
from engine.ledger.holds import open_hold
from engine.ledger.pins import seal_pin
from engine.ledger.runs import start_run, wake
from engine.models import HoldKind, Run, RunState, Step
from engine.planning.allowances import Allowance, ranges_through, total_of
from engine.planning.grants import planned_allowance, within_limit
from engine.planning.plan import EachPlan, Estimate, NodePlan, Plan
from engine.planning.programs import rehearsed_program
from engine.planning.terms import Ceiling
from engine.store.bad_rows import bad_rows_of
from engine.store.registry import verdict_here
from engine.store.repeats import NO_REPEATS, Repeats, waiting_repeats
from engine.workflow.nodes import CallNode, Node, ProgramNode, TransformNode, Workflow


def estimate_of(plan: Plan) -> Json:
    stated = plan.to_json()
    return {"count": stated["count"], "spend": stated["spend"]}


def ends_look_first(plan: Plan, node: Node) -> bool:
    """Whether looking first stops here: a read after a write may depend on it, and a model's call costs money."""
    planned = plan.node(node.id)
    return not (isinstance(node, TransformNode) or (isinstance(node, CallNode) and planned and not planned.writes))


def may_look(run: Run, workflow: Workflow, plan: Plan) -> bool:
    """Whether there is something to see first, and policy would let those reads run by themselves."""
    leading = list(takewhile(lambda node: not ends_look_first(plan, node), workflow.nodes))
    reads = tuple(planned for node in leading if (planned := plan.node(node.id)))
    if plan.decision != "require_human" or not reads or len(leading) == len(workflow.nodes):
        return False
    alone = replace(plan, nodes=reads, count=Estimate("exact", 0), spend=Estimate("exact", {}))
    return verdict_here(run, alone).decision == "auto_approve"


def must_rehearse(run: Run, workflow: Workflow, plan: Plan) -> bool:
    """Whether the run begins with a rehearsal. That needs nobody, so policy must let its reads run by themselves."""
    program = rehearsed_program(workflow)
    if program is None or plan.decision == "block":
        return False
    first = next(node for node in workflow.nodes if ends_look_first(plan, node))
    for node in workflow.nodes:
        if isinstance(node, ProgramNode) and node.rehearse and node is not first:
            raise Invalid([at_node(node.id, "only reads and transforms may come before a rehearsal.", "rehearse")])
    seen = {node.id for node in workflow.nodes[: workflow.nodes.index(program)]}
    seen |= {node.id for node in workflow.nodes if node.type == "entry" and node.parent == program.id}
    nothing: Json = {"count": Estimate("exact", 0), "spend": Estimate("exact", {})}
    reading: Json = {"action_class": ActionClass.READ, "count": Estimate("exact", 1), "spend": nothing["spend"]}
    reads = tuple(replace(node, **reading) for node in plan.nodes if node.id in seen)
    if (verdict := verdict_here(run, replace(plan, nodes=reads, **nothing))).decision != "auto_approve":
        cause = "a rehearsal reads with nobody asked, and policy does not let these reads run so. Use allow."
        raise Invalid([at_node(program.id, " ".join([cause, *verdict.reasons]), "rehearse")])
    return True


def discard_draft(run: Run) -> None:
    """Delete a run whose submission failed or was cut off."""
    if Run.with_drafts.filter(pk=run.pk, state=RunState.DRAFT).exists():
        discard_steps(run, transaction.atomic)
        Run.with_drafts.filter(pk=run.pk).delete()


def frozen_lists(steps: Sequence[Step]) -> Json:
    return {step.node: {"digest": step.list_digest, "length": step.list_length} for step in steps if step.frozen}


def plan_allowances(plan: Plan, lists: Json, ceilings: Mapping[str, Ceiling]) -> dict[str, Allowance]:
    def allowance(node: NodePlan) -> Allowance:
        planned = planned_allowance(node, ceilings.get(node.id))
        if node.id not in lists:
            return planned
        items = planned.items if node.asks else ranges_through(lists[node.id]["length"] - 1)
        return replace(planned, list_digest=lists[node.id]["digest"], items=items)

    def admission(each: EachPlan) -> Allowance:
        """Build the allowance of an `each`. It sends nothing itself, so this only names the items that may enter."""
        listed = lists.get(each.id)
        items = () if each.asks else listed and ranges_through(listed["length"] - 1)
        return Allowance(list_digest=listed and listed["digest"], items=items, rest="ask" if each.asks else "skip")

    allowances = {node.id: allowance(node) for node in plan.nodes if node.writes}
    for each in plan.each:
        allowances[each.id] = admission(each)
        if each.asks and each.ahead:  # its calls are stored already, and must wait with their items
            allowances[each.ahead] = replace(allowances[each.ahead], items=(), rest="ask")
    return allowances


def pin_subject(run: Run, plan: Json, bindings: Json) -> Json:
    return bindings | {
        "workflow": run.workflow_digest,
        "inputs": run.inputs_digest,
        "plan": data_digest(plan),
        "max_spend": Plan.from_json(plan).max_spend,
        "budgets": {},
        "standing": None,
    }


def steps_for(run: Run, workflow: Workflow) -> list[Step]:
    return [
        Step(run=run, position=position, node=node.id, type=node.type, within=node.within or "")
        for position, node in enumerate(workflow.nodes)
    ]


def planned_repeats(run: Run, plan: Plan, steps: Sequence[Step]) -> Repeats:
    """Find the repeats in the lists that a plan's approval grants. A node with a checkpoint is asked about there."""
    return waiting_repeats(run, [step for step in steps if (node := plan.node(step.node)) and not node.asks])


def planned_findings(
    run: Run, plan: Plan, workflow: Workflow, steps: Sequence[Step], actions: Catalog, repeats: Repeats = NO_REPEATS
) -> Json:
    """Examine a plan's lists, if people are to be asked. This is its request's `findings`."""
    if plan.decision == "block" or (plan.decision == "auto_approve" and not repeats):
        return {}
    return findings_of(run, plan, workflow, steps, actions, {"kind": HoldKind.PLAN} | repeats.to_json())


def put_to_policy(
    run: Run,
    plan: Plan,
    steps: Sequence[Step],
    bindings: Json,
    findings: Json,
    repeats: Repeats = NO_REPEATS,
    **facts: Json,
) -> None:
    """Reject the run, seal its pin or open its request, which also states `facts`. No rule approves repeats."""
    lists = frozen_lists(steps)
    allowances = within_limit(plan_allowances(plan, lists, {}), plan.max_spend)
    if plan.decision == "block":
        end_run(run, RunState.REJECTED, " ".join(["Policy blocks this run.", *plan.reasons]))
        wake(run)
    elif plan.decision == "auto_approve" and not repeats:
        rule = verdict_here(run, plan).rule
        seal_pin(run, pin_subject(run, plan.to_json(), bindings), allowances, basis="policy", rule=rule)
        start_run(run)
    else:
        document = _document(run, plan, lists, bindings) | repeats.to_json() | {"findings": findings} | facts
        document["bad_rows"] = bad_rows_of(steps)
        open_hold(run, None, document | {"reason": f"{document['reason']} {repeats.explain()}".strip()})


def _document(run: Run, plan: Plan, lists: Json, bindings: Json) -> Json:
    allowances = plan_allowances(plan, lists, {})
    total, nouns = total_of(allowances), {node.noun for node in plan.nodes if node.writes}
    largest: dict[str, int] = {}
    for allowance in allowances.values():
        largest = max_spend(largest, allowance.largest or {})
    return {
        "run": str(run.id),
        "kind": HoldKind.PLAN.value,
        "node": None,
        "action": None,
        "noun": list(nouns.pop()) if len(nouns) == 1 else ["write", "writes"],
        "reason": " ".join(plan.reasons),
        "approved": Size().to_json(),
        "requested": total.to_json(),
        "sent": Size().to_json(),
        "largest": largest,
        "excess": [],
        "verdict": verdict_at(run, plan, allowances).to_json(),
        "forced": [],
        "details": {},
        "plan": plan.to_json(),
        "lists": lists,
        "subject": pin_subject(run, plan.to_json(), bindings),
    }
