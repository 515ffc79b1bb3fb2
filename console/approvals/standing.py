"""Request, sign and revoke standing approvals: an author asks, a quorum signs, and one person can revoke."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from console.approvals.decide import Proof, Via, checked_comment
from console.approvals.eligibility import Panel, already_signed
from console.approvals.wording import moment_text, names_text, size_text
from console.audit import trail
from console.config.addresses import address_of
from console.errors import Forbidden
from console.models.accounts import User
from console.models.approvals import Signature, StandingDecision
from console.notifications import notices
from console.notifications.notices import Notice
from console.runs import commands
from console.teams.access import in_all, teams_of
from console.workflows.saved import latest_document
from engine import api
from engine.core.data import printable
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.sizes import Size
from engine.models import Budget, StandingApproval

State = StandingApproval.State


def request(
    user: User,
    name: str,
    *,
    submitters: Sequence[str],
    ceilings: Mapping[str, Size],
    budget: Size,
    period: str,
    expires_at: datetime,
) -> StandingApproval:
    """Ask for the latest version of a saved workflow to run unattended, within these bounds."""
    commands.require_author(user)
    document, name = commands.resolve(name)
    authors = set(User.objects.with_role("author").values_list("username", flat=True))
    if unknown := [printable(submitter, 150) for submitter in submitters if submitter not in authors]:
        raise Invalid(Problem("submitters", f'no active author is named "{each}"') for each in unknown)
    with transaction.atomic():
        standing = api.request_standing(
            document,
            name=name,
            saved=latest_document,
            requester=user.username,
            submitters=sorted(set(submitters)),
            ceilings=ceilings,
            budget=budget,
            period=period,
            expires_at=expires_at,
        )
        panel = panel_of(standing)
        paragraphs = ["Runs within these bounds would start with nobody asked. Sign in to decide."]
        readers = {*panel.deciders()}
        if too_few := panel.shortfall():
            paragraphs.append(too_few)
            readers |= {user, *User.objects.with_role("admin")}
        notice = _publish(standing, user, "requested", paragraphs)
        notices.notify(readers, notice)
    return standing


@transaction.atomic
def decide(
    standing_id: UUID, *, by: User, decision: str, digest: str, comment: str = "", via: Via, proof: Proof
) -> StandingDecision:
    comment = checked_comment(decision, comment)
    approves = decision == Signature.Choice.APPROVE
    standing = StandingApproval.objects.select_for_update(no_key=True).get(pk=standing_id)
    panel = panel_of(standing)
    panel.admit(by, proof if approves else None)
    if state_of(standing) != State.REQUESTED:
        raise _settled(standing)
    if digest != standing.digest:
        raise Conflict("The digest is not that of this standing approval. Read it again, then decide.")

    counted = panel.count(standing.decisions.select_related("user"))
    made = panel.signature_for(by, counted) if approves else None
    if made and len(counted) < panel.quorum:
        raise Conflict(f"{already_signed(by, made)} It needs {panel.quorum} people.")
    if not made:
        made = standing.decisions.create(
            user=by,
            on_behalf_of=panel.principal_of(by, counted if approves else ()),
            decision=decision,
            digest=digest,
            comment=comment,
            via=via,
            proof=proof,
        )
        trail.record(by.username, "standing.decided", str(standing), decision=decision, digest=digest, via=via)
        counted.append(made)

    if not approves:
        api.close_standing(standing, by=by.username)
        _conclude(
            standing, by, "rejected", [f"Rejected by {by.username}.", *([f"Reason: {comment}"] if comment else [])]
        )
    elif len(counted) >= panel.quorum:
        approvers = [api.Approver(signature.user.username, signature.at, signature.via) for signature in counted]
        api.sign_standing(standing, approvers=approvers)
        _conclude(standing, by, "signed", [f"Signed by {names_text(approver.name for approver in approvers)}."])
    return made


@transaction.atomic
def revoke(standing_id: UUID, *, by: User) -> StandingApproval:
    """End a standing approval that is in force, or withdraw the request for one."""
    standing = StandingApproval.objects.select_for_update(no_key=True).get(pk=standing_id)
    if not may_revoke(by, standing):
        raise Forbidden("Only the person who asked for it, an approver or an admin may revoke a standing approval.")
    if standing.state not in (State.REQUESTED, State.ACTIVE):
        raise _settled(standing)
    word = "revoked" if standing.state == State.ACTIVE else "withdrawn"
    api.close_standing(standing, by=by.username)
    _conclude(standing, by, word, [f"It was {word} by {by.username}. New runs of this workflow ask for approval."])
    return standing


def panel_of(standing: StandingApproval) -> Panel:
    """Return who may sign it. Those whose runs it would approve cannot, any more than they could approve one run."""
    interested = [standing.requester, *standing.document["submitters"]]
    return Panel.of(api.standing_verdict(standing).to_json(), interested, teams_of(standing))


def may_revoke(user: User, standing: StandingApproval) -> bool:
    return user.username == standing.requester or bool(user.roles & {"approver", "admin"})


def signatures(standing: StandingApproval) -> list[StandingDecision]:
    """List the approvals that count now while it is requested, and afterwards all that were given."""
    given = standing.decisions.filter(decision=Signature.Choice.APPROVE).select_related("user")
    return panel_of(standing).count(given) if standing.state == State.REQUESTED else list(given)


def state_of(standing: StandingApproval) -> str:
    live = standing.state in (State.REQUESTED, State.ACTIVE)
    return "expired" if live and timezone.now() >= standing.expires_at else standing.state


def budgets(standing: StandingApproval) -> list[tuple[Budget, int]]:
    """List its budgets, for writes and for each currency, with what is used of each in this period."""
    own = Budget.objects.filter(scope=Budget.Scope.STANDING, target=str(standing.pk))
    return [(budget, api.budget_used(budget)) for budget in own]


def left(standing: StandingApproval) -> Size:
    """Return what is left of its budget in this period. Nothing, unless it is in force."""
    if state_of(standing) != State.ACTIVE:
        return Size()
    rest = {budget.currency: max(0, budget.limit - used) for budget, used in budgets(standing)}
    return Size(rest.pop("", 0), rest)


def _settled(standing: StandingApproval) -> Conflict:
    state = state_of(standing)
    names = [signature.user.username for signature in signatures(standing)] if state == State.ACTIVE else []
    by = f", signed by {names_text(names)}" if names else f" by {standing.closed_by}" if standing.closed_by else ""
    return Conflict(f"This standing approval is already {state}{by}.")


def _conclude(standing: StandingApproval, by: User, word: str, paragraphs: list[str]) -> None:
    standing.refresh_from_db()
    notice = _publish(standing, by, word, paragraphs)
    askers = {standing.requester, *standing.document["submitters"]}
    people = in_all(User.objects.filter(is_active=True), teams_of(standing)).exclude(pk=by.pk)
    notices.notify(people.filter(username__in=askers), notice)
    signers = people.filter(pk__in=standing.decisions.values("user")).exclude(username__in=askers)
    notices.notify(signers, replace(notice, url=""))


def _publish(standing: StandingApproval, by: User, word: str, paragraphs: list[str]) -> Notice:
    """Put a change in the audit trail and tell the channels. Return the notice, for mail."""
    trail.record(by.username, f"standing.{word}", str(standing), standing=str(standing.pk), digest=standing.digest)
    heading = f"Standing approval {word}"
    url = address_of("standing", standing.pk)
    notice = Notice(f"{heading}: {standing.workflow_name}", heading, paragraphs, list(_facts(standing)), url, "See it")
    data = {"standing": str(standing.pk), "workflow": standing.workflow_name, "state": standing.state}
    notices.announce(f"standing.{word}", notice, data, teams_of(standing), outcome=word != "requested")
    return notice


def _facts(standing: StandingApproval) -> Iterable[tuple[str, str]]:
    document = standing.document
    yield "Workflow", standing.workflow_name
    yield "Asked by", standing.requester
    yield "May be submitted by", names_text(document["submitters"])
    for node, ceiling in document["ceilings"].items():
        yield f"Each run, node {node}", f"at most {size_text(ceiling)}"
    yield f"Each {document['period']}", f"at most {size_text(document['budget'])}"
    yield "Expires", moment_text(standing.expires_at)
