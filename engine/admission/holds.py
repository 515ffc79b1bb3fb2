"""The document that a hold's approvers see and sign, and what policy says of it."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from engine.core.data import Json
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.ledger.pins import Approver
from engine.models import Hold, HoldKind, HoldState, Run, Step
from engine.models.holds import Details
from engine.planning.allowances import total_of
from engine.planning.gate import Demand, Excess
from engine.planning.plan import Plan
from engine.planning.policy import Verdict, evaluate, facts_of
from engine.store.pins import VerifiedPin
from engine.store.registry import rules
from engine.workflow.dependencies import with_sources
from engine.workflow.parse import parse

# Holds whose approval grants the items that are waiting.
GRANTS_ITEMS = frozenset({HoldKind.OVERRUN, HoldKind.CHECKPOINT})


def verdict_at(plan: Plan, total: Size, *, submitter: str, workflow: str) -> Verdict:
    """Apply policy to a grant that brings a run to `total`. It always needs at least one person."""
    verdict = evaluate(facts_of(plan, submitter=submitter, workflow=workflow, total=total), rules())
    if verdict.decision == "block":
        return verdict
    return replace(verdict, decision="require_human", quorum=max(verdict.quorum, 1))


def refuse_if_blocked(verdict: Verdict) -> None:
    if verdict.decision == "block":
        raise Invalid(" ".join(["Policy does not allow this much to be approved.", *verdict.reasons]))


def require_quorum(verdict: Verdict, approvers: Sequence[Approver]) -> None:
    refuse_if_blocked(verdict)
    if len({approver.name for approver in approvers}) < verdict.quorum:
        raise Conflict(f"Policy wants {verdict.quorum} people to approve this.")


def describe(
    run: Run,
    plan: Plan,
    pin: VerifiedPin,
    step: Step | None,
    reason: str,
    details: Details,
    demand: Demand | None = None,
    *,
    excess: Sequence[Excess] = (),
    bindings: Json | None = None,
) -> Json:
    """Build the document of a hold on a run that has a pin."""
    kind, node = details.kind, plan.node(step.node) if step else None
    demand, total = demand or Demand(), total_of(pin.allowances)
    approved = pin.allowance(step.node).size if step else total
    sent = step.used if step else sum((each.used for each in run.steps.all()), Size())
    if kind in GRANTS_ITEMS:
        total = total - approved + sent + demand.size
    return {
        "run": str(run.id),
        "kind": str(kind),
        "pin": pin.number,
        "node": step.node if step else None,
        "action": node.action if node else None,
        "noun": list(node.noun) if node else ["write", "writes"],
        "reason": reason,
        "approved": approved.to_json(),
        "requested": demand.size.to_json(),
        "sent": sent.to_json(),
        "largest": dict(demand.largest),
        "known": dict(demand.constants),
        "list": demand.list_digest,
        "excess": [entry._asdict() for entry in excess],
        "verdict": verdict_at(plan, total, submitter=run.submitter, workflow=run.saved_name).to_json(),
        "forced": forced_before(run, step),
        "details": asdict(details),
        "bindings": bindings,
    }


def forced_before(run: Run, step: Step | None) -> list[str]:
    """Find the nodes whose output no judge accepted, among those that a step reads, however indirectly."""
    forced = list(run.steps.filter(forced=True).values_list("node", flat=True))
    if not forced or step is None:
        return forced
    sources = with_sources({step.node}, parse(run.stored("workflow")).nodes)
    return [node for node in forced if node in sources]


def refusals(run: Run) -> list[Hold]:
    """Find the requests whose rejection or expiry ended the run."""
    refused = run.holds.filter(state__in=[HoldState.REJECTED, HoldState.EXPIRED])
    return [hold for hold in refused if not hold.is_reconciliation]
