"""Opening and closing holds. A hold's document is everything that its approvers see and sign."""

from collections.abc import Sequence
from dataclasses import replace

from django.db import transaction
from django.utils import timezone

from engine.core.data import Json, data_digest
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.ledger.pins import Approver, VerifiedPin
from engine.ledger.runs import append_event, lock_run, update_run
from engine.models import Hold, HoldKind, HoldState, Run, RunState, Step
from engine.planning.allowances import total_of
from engine.planning.gate import Demand, Excess
from engine.planning.plan import Plan
from engine.planning.policy import Verdict, evaluate, facts_of
from engine.signals import hold_closed, hold_opened
from engine.store.registry import rules
from engine.workflow.dependencies import with_sources
from engine.workflow.parse import parse

# Holds whose approval grants the items that are waiting.
GRANTS_ITEMS = frozenset({HoldKind.OVERRUN, HoldKind.CHECKPOINT})


def verdict_at(plan: Plan, total: Size, *, submitter: str, workflow: str) -> Verdict:
    """Policy on a grant that brings a run to `total`. What has stopped for a person needs at least one."""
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
    kind: str,
    step: Step | None,
    reason: str,
    *,
    demand: Demand | None = None,
    excess: Sequence[Excess] = (),
    details: Json | None = None,
    bindings: Json | None = None,
) -> Json:
    node = plan.node(step.node) if step else None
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
        "details": details or {},
        "bindings": bindings,
    }


def forced_before(run: Run, step: Step | None) -> list[str]:
    """The nodes whose output no judge accepted, among those that a step reads, however indirectly."""
    forced = list(run.steps.filter(forced=True).values_list("node", flat=True))
    if not forced or step is None:
        return forced
    sources = with_sources({step.node}, parse(run.stored("workflow")).nodes)
    return [node for node in forced if node in sources]


def open_hold(run: Run, step: Step | None, document: Json) -> None:
    """The caller holds the run's lock. A run that has ended stays so: no answer can make it send again."""
    kind = document["kind"]
    hold = Hold.objects.create(run=run, step=step, kind=kind, document=document, digest=data_digest(document))
    if not run.ended:
        update_run(run, state=RunState.AWAITING_APPROVAL if kind == HoldKind.PLAN else RunState.HELD)
    append_event(run, "hold.opened", hold=str(hold.id), kind=kind, node=document["node"], digest=hold.digest)
    hold_opened.send(Hold, hold=hold)


def lock_hold(hold_id: object) -> Hold:
    """Inside a transaction: lock the hold's run, and read both afresh."""
    holds = Hold.objects.filter(pk=str(hold_id))
    run = lock_run(holds.values_list("run_id", flat=True).get())
    hold = holds.get()
    hold.run = run
    return hold


def close_hold(hold: Hold, state: HoldState, by: Sequence[str] = (), comment: str = "") -> None:
    """The caller holds the run's lock."""
    if hold.state != HoldState.OPEN:
        who = f" by {', '.join(hold.closed_by)}" if hold.closed_by else ""
        raise Conflict(f"This request is closed: it was {hold.state}{who}.")
    hold.state, hold.closed_at, hold.closed_by, hold.comment = state, timezone.now(), list(by), comment
    hold.save(update_fields=["state", "closed_at", "closed_by", "comment"])
    append_event(hold.run, "hold.closed", hold=str(hold.id), kind=hold.kind, state=str(state), by=list(by))
    hold_closed.send(Hold, hold=hold)


def refusals(run: Run) -> list[Hold]:
    """The requests whose rejection or expiry ended the run, which one to reconcile it afterwards does not."""
    refused = run.holds.filter(state__in=[HoldState.REJECTED, HoldState.EXPIRED])
    return [hold for hold in refused if "asked_by" not in hold.document["details"]]


@transaction.atomic
def record_decision(hold: Hold, *, by: str, decision: str, grant_digest: str, via: str) -> None:
    run = lock_run(hold.run_id)
    append_event(run, "decision.made", hold=str(hold.id), by=by, decision=decision, grant=grant_digest or "", via=via)
