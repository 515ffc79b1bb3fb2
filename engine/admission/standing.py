"""Standing approvals: signed ahead for one version of a workflow, so that its runs need nobody."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from engine.admission.budgets import plan_shares
from engine.admission.copies import lookalikes, parse_for_budgets
from engine.admission.holds import require_quorum, verdict_at
from engine.admission.plans import frozen_lists, pin_subject, plan_allowances
from engine.core.data import Json, data_digest, printable
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.sizes import Size, max_spend
from engine.ledger.pins import Approver, seal_pin
from engine.ledger.runs import lock_run, update_run, wake
from engine.models import Budget, PolicyRule, Run, StandingApproval, Step
from engine.models.runs import ENDED
from engine.planning.allowances import Allowance, total_of
from engine.planning.grants import within_limit
from engine.planning.plan import NodePlan, Plan
from engine.planning.policy import Verdict
from engine.planning.terms import Ceiling
from engine.planning.wording import size_words
from engine.sealing.canonical import digest, timestamp
from engine.sealing.signatures import Signed
from engine.store import keys
from engine.store.registry import Setup, changes, plan_here
from engine.workflow.parse import Saved

State = StandingApproval.State


def request_standing(
    document: Any,
    *,
    name: str,
    saved: Saved | None = None,
    requester: str,
    submitters: Sequence[str],
    ceilings: Mapping[str, Size],
    budget: Size,
    period: str,
    expires_at: datetime,
) -> StandingApproval:
    """Store a request. `ceilings` are for each writing node in one run; `budget` is for all runs in a period."""
    workflow, counts_as = parse_for_budgets(document, saved)
    run = Run(workflow_name=name, saved=True, counts_as=counts_as, workflow_digest=data_digest(workflow.document))
    plan = plan_here(workflow, None, submitter=requester, name=name).plan
    plan = replace(plan, resembles=tuple(lookalikes(run, plan, saved)))
    writing = [node.id for node in plan.nodes if node.writes]
    mistakes = [("ceilings", f'"{node}" is not a node that writes.') for node in ceilings if node not in writing]
    mistakes += [("ceilings", f'node "{node}" needs one.') for node in writing if node not in ceilings]
    mistakes += [
        ("ceilings", f'node "{node.id}" may move money that has no price, which no ceiling bounds.')
        for node in plan.nodes
        if node.unpriced
    ]
    spent = sum(ceilings.values(), Size()).spend
    mistakes += [("budget", f"it names no amount of {code}.") for code in spent if not budget.spend.get(code)]
    checks = [
        (budget.count > 0, "budget", "it needs a count of writes."),
        (bool(submitters), "submitters", "name at least one."),
        (period in Budget.Period.values, "period", "it must be day or month."),
        (expires_at > timezone.now(), "expires_at", "it is in the past."),
    ]
    if mistakes := mistakes + [(place, cause) for fine, place, cause in checks if not fine]:
        raise Invalid(Problem(*mistake) for mistake in mistakes)
    standing = StandingApproval(
        workflow_name=name, workflow_digest=run.workflow_digest, requester=requester, expires_at=expires_at
    )
    # Signed JSON has no room for every value that an author may write, so the plan goes without known arguments.
    outline = replace(plan, nodes=tuple(replace(node, known={}) for node in plan.nodes))
    standing.document = Setup(plan).bindings() | {
        "type": "standing_approval",
        "format": 1,
        "id": str(standing.id),
        "workflow": standing.workflow_digest,
        "title": printable(workflow.title, 200),
        "plan": outline.to_json(),
        "requester": requester,
        "submitters": sorted(set(submitters)),
        "ceilings": {node: size.to_json() for node, size in ceilings.items()},
        "budget": budget.to_json(),
        "period": period,
        "expires_at": timestamp(expires_at),
    }
    standing.digest = digest(standing.document)
    standing.save()
    return standing


def standing_verdict(standing: StandingApproval) -> Verdict:
    """Apply policy to the most that it allows in a period, for whichever of its submitters needs the most."""
    stated = standing.document
    plan, budget = Plan.from_json(stated["plan"]), Size.from_json(stated["budget"])
    granted = {
        node.id: Allowance(size=Size.from_json(stated["ceilings"][node.id]), largest=node.largest)
        for node in plan.nodes
        if node.writes
    }
    per_run = total_of(granted)
    total = Size(max(budget.count, per_run.count), max_spend(budget.spend, per_run.spend))
    granted[""] = Allowance(size=total - per_run, largest={})  # further runs add to the sums, and no larger amount
    version = {"saved": True, "workflow_name": standing.workflow_name, "workflow_digest": standing.workflow_digest}
    verdicts = [verdict_at(Run(submitter=who, **version), plan, granted) for who in stated["submitters"]]
    strictest = max(verdicts, key=lambda verdict: (verdict.decision == "block", verdict.quorum))
    return replace(
        strictest,
        groups=tuple(sorted({group for verdict in verdicts for group in verdict.groups})),
        proof=max((verdict.proof for verdict in verdicts), key=PolicyRule.Proof.values.index),
    )


def _lock(standing: StandingApproval) -> None:
    standing.refresh_from_db(from_queryset=StandingApproval.objects.select_for_update(no_key=True))


@transaction.atomic
def sign_standing(standing: StandingApproval, *, approvers: Sequence[Approver]) -> None:
    _lock(standing)
    if standing.state != State.REQUESTED or standing.expires_at <= timezone.now():
        raise Conflict("This standing approval is no longer waiting to be signed.")
    if digest(standing.document) != standing.digest:
        raise Conflict("This standing approval is not as it was requested.")
    require_quorum(standing_verdict(standing), approvers)
    signed = keys.sign(standing.document | {"approvals": [approver.to_json() for approver in approvers]})
    standing.document, standing.digest, standing.key_id, standing.signature = signed
    standing.state = State.ACTIVE
    standing.save()
    budget = Size.from_json(standing.document["budget"])
    for currency, limit in [("", budget.count), *budget.spend.items()]:
        Budget.objects.create(
            name=printable(f"Standing approval of {standing.workflow_name}", 200),
            scope=Budget.Scope.STANDING,
            target=str(standing.id),
            period=standing.document["period"],
            currency=currency,
            limit=limit,
        )


@transaction.atomic
def close_standing(standing: StandingApproval, *, by: str) -> None:
    """Reject a request, or revoke an approval. Runs that are under way hold before their next write."""
    _lock(standing)
    if standing.state not in (State.REQUESTED, State.ACTIVE):
        raise Conflict(f"This standing approval was already {standing.state} by {standing.closed_by}.")
    standing.state = State.REVOKED if standing.state == State.ACTIVE else State.REJECTED
    standing.closed_at, standing.closed_by = timezone.now(), by
    standing.save()
    for run_id in standing.runs.exclude(state__in=ENDED).order_by("id").values_list("id", flat=True):
        wake(lock_run(run_id))


def is_in_force(standing_id: str) -> bool:
    return StandingApproval.objects.filter(pk=standing_id, state=State.ACTIVE, expires_at__gt=timezone.now()).exists()


def seal_under_standing(run: Run, plan: Plan, steps: Sequence[Step], bindings: Json) -> bool:
    """Seal the run's first pin if a standing approval covers its plan. The caller holds the run's lock."""
    active = StandingApproval.objects.filter(workflow_digest=run.workflow_digest, state=State.ACTIVE)
    for standing in active.select_for_update(no_key=True).order_by("-created_at"):
        stated, allowances = standing.document, _cover(standing, run, plan, steps, bindings)
        if isinstance(allowances, str):
            continue
        subject = pin_subject(run, plan.to_json(), bindings) | {"standing": str(standing.id)}
        update_run(run, standing=standing)
        seal_pin(run, subject, allowances, basis="standing", approvals=stated["approvals"], hold=standing.digest)
        return True
    return False


def why_not_covered(standing: StandingApproval, run: Run, plan: Plan, at: datetime) -> str | None:
    """Say why a run with this plan, if it started then, would still wait for a person. `run` need not be stored."""
    allowances = _cover(standing, run, plan, (), Setup(plan).bindings())
    if isinstance(allowances, str):
        return allowances
    if standing.expires_at <= at:
        return "Its standing approval expires before the next run."
    if asking := next((node for node in plan.nodes if node.asks and node.may_run), None):
        return f'Node "{asking.id}" asks for a person, whatever its standing approval says.'
    run.standing, now = standing, timezone.now()
    for share in plan_shares(run, replace(plan, nodes=tuple(node for node in plan.nodes if node.frozen))):
        period = {"day": "%F", "month": "%Y-%m"}.get(share.budget.period, "")
        renewed = at.astimezone(UTC).strftime(period) > now.strftime(period) and not share.unmeasured
        if share.wanted > share.budget.limit if renewed else not share.fits:
            return f'The budget "{share.budget.name}" has too little left for it.'
    return None


def _cover(
    standing: StandingApproval, run: Run, plan: Plan, steps: Sequence[Step], bindings: Json
) -> dict[str, Allowance] | str:
    """Work out what a standing approval allows a run, or say why nothing. What only may need more meets the gate."""
    stated = standing.document
    if (stated["id"], stated["workflow"]) != (str(standing.id), run.workflow_digest):
        return "Its standing approval is for another version of the workflow."
    if run.submitter not in stated["submitters"]:
        return f"Its standing approval does not name {run.submitter} as a submitter."
    if standing.state != State.ACTIVE:
        return "Its standing approval is not signed yet."
    if not keys.is_genuine(Signed(stated, standing.digest, standing.key_id, standing.signature)):
        return "Its standing approval does not match its signature."
    if datetime.fromisoformat(stated["expires_at"]) <= timezone.now():
        return "Its standing approval has expired."
    if not all(bound.items() <= stated[part].items() for part, bound in bindings.items()):
        return " ".join(["Its standing approval no longer applies.", *changes(stated, bindings)])
    ceilings = {node: Ceiling(size["count"], size["spend"]) for node, size in stated["ceilings"].items()}
    allowances = within_limit(plan_allowances(plan, frozen_lists(steps), ceilings), plan.max_spend)
    for node in plan.nodes:
        if node.writes and (node.id not in ceilings or _needs_more(node, allowances[node.id].size)):
            needs = size_words(node.count, node.spend, node.noun)
            return f'Node "{node.id}" needs {needs}, more than its standing approval allows.'
    if verdict_at(run, plan, allowances).decision == "block":
        return "Policy blocks what its standing approval would allow."
    return allowances


def _needs_more(node: NodePlan, size: Size) -> bool:
    if node.count.kind == "exact" and (node.count.value or 0) > size.count:
        return True
    return node.spend.kind == "exact" and max_spend(node.spend.value or {}, size.spend) != size.spend
