"""Build the document that a hold's approvers see and sign, and apply policy to it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from engine.core.data import Json
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size, max_spend
from engine.ledger.pins import Approver
from engine.models import Hold, HoldKind, HoldState, Run, Step
from engine.models.holds import Details
from engine.planning.allowances import Allowance, total_of
from engine.planning.gate import Demand, Excess
from engine.planning.plan import Estimate, Plan
from engine.planning.policy import Verdict
from engine.planning.wording import WRITES, size_words
from engine.store.bad_rows import bad_rows_of
from engine.store.pins import VerifiedPin
from engine.store.registry import verdict_here
from engine.store.repeats import NO_REPEATS, waiting_repeats
from engine.workflow.dependencies import with_sources
from engine.workflow.parse import parse

# Holds whose approval grants the items that are waiting.
GRANTS_ITEMS = frozenset({HoldKind.OVERRUN, HoldKind.CHECKPOINT})
SEALS_A_PIN = GRANTS_ITEMS | {HoldKind.PLAN, HoldKind.BUDGET, HoldKind.DRIFT}


def verdict_at(run: Run, plan: Plan, granted: Mapping[str, Allowance]) -> Verdict:
    """Apply policy to a grant that leaves a run with these allowances. It always needs at least one person."""
    verdict = verdict_here(run, plan, granted)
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
    later: Mapping[str, Size] = {},
    by_stage: Json | None = None,
) -> Json:
    """Build the document of a hold on a run that has a pin.

    `later` is what its later steps are known to need, and `by_stage` divides the demand of an `each`.
    """
    kind, node = details.kind, plan.node(step.node) if step else None
    demand, wanted = demand or Demand(), dict(pin.allowances)
    approved = pin.allowance(step.node).size if step else total_of(pin.allowances)
    sent = step.used if step else sum((each.used for each in run.steps.all()), Size())
    repeats = NO_REPEATS
    if step and step.is_each:
        stages = [one for one in run.steps.all() if one.within == step.node]
        approved = sum((pin.allowance(one.node).size for one in stages), Size())
        sent = sum((one.used for one in stages), Size())
        wanted |= {name: Allowance.from_json(stage["wanted"]) for name, stage in (by_stage or {}).items()}
        repeats = waiting_repeats(run, [one for one in stages if is_frozen_ahead(plan, one.node)], pin.allowances)
    elif step and kind in GRANTS_ITEMS:
        repeats = waiting_repeats(run, [step], pin.allowances)
        old = pin.allowance(step.node)
        largest = old.largest if step.type == "agent" else max_spend(old.largest or {}, demand.largest)
        unpriced = old.unpriced or bool(demand.unpriced)
        wanted[step.node] = Allowance(size=sent + demand.size, largest=largest, unpriced=unpriced)
    return repeats.to_json() | {
        "run": str(run.id),
        "kind": str(kind),
        "pin": pin.number,
        "node": step.node if step else None,
        "action": node.action if node else None,
        "noun": list(node.noun) if node else ["write", "writes"],
        "reason": " ".join(filter(None, [reason, repeats.explain(), _explain_later(demand.size, later)])),
        "later": {name: size.to_json() for name, size in later.items()},
        "approved": approved.to_json(),
        "requested": demand.size.to_json(),
        "sent": sent.to_json(),
        "largest": dict(demand.largest),
        "unpriced": list(demand.unpriced),
        "known": dict(demand.constants),
        "list": demand.list_digest,
        "excess": [entry._asdict() for entry in excess],
        "verdict": verdict_at(run, plan, wanted).to_json(),
        "bad_rows": bad_rows_of([step]) if step and kind in GRANTS_ITEMS else [],
        "forced": forced_before(run, step),
        "details": asdict(details),
        "bindings": bindings,
        "stages": by_stage,
    }


def _explain_later(now: Size, later: Mapping[str, Size]) -> str:
    whole = sum(later.values(), now)
    words = size_words(Estimate("exact", whole.count), Estimate("exact", whole.spend), WRITES)
    return f"With its later steps, the run is known to need {words}." if later else ""


def is_frozen_ahead(plan: Plan, node: str) -> bool:
    """Whether a node is the stage of an `each` whose calls are stored before its items are approved."""
    each = plan.each_of(node)
    return each is not None and each.ahead == node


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
