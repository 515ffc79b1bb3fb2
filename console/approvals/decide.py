"""Decide a request. The page, the mailed link, Slack, the API and the admin panel all call this."""

from dataclasses import replace
from typing import Literal
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from console.approvals import notify
from console.approvals.eligibility import already_signed, panel_of, signatures
from console.approvals.wording import names_text, noun_of, outcome_text, size_text
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision, Signature
from engine import api
from engine.core.data import data_digest, printable
from engine.core.errors import Conflict, Invalid

Via = Literal["page", "link", "api", "admin", "slack"]
Proof = Literal["link", "sign_in", "second_factor"]

COMMENT_LENGTH = 2000


def decide(
    request_id: UUID,
    *,
    by: User,
    decision: str,
    digest: str,
    comment: str = "",
    terms: api.Terms | None = None,
    via: Via,
    proof: Proof,
) -> Decision:
    """Record one person's decision, and close the request if that settles it. Call it outside any transaction.

    An approval with no terms signs the standing proposal. One for another set replaces that proposal.
    """
    comment = checked_comment(decision, comment)
    request = ApprovalRequest.objects.select_related("hold__run").get(pk=request_id)
    check_decider(request, by, digest)
    grant = None
    if decision == Signature.Choice.APPROVE and not _lapsed(request):
        grant = _preview(request, terms)  # it may read a million items, so it comes before the lock

    with transaction.atomic():
        request = lock_request(request)
        check_decider(request, by, digest)
        if not _lapsed(request):
            made = Decision(
                request=request, user=by, decision=decision, seen_digest=digest, comment=comment, via=via, proof=proof
            )
            return (
                _approve(request, made, grant, proposes=bool(terms and grant.terms))
                if grant
                else _reject(request, made)
            )
        api.expire(request.hold)
    raise Conflict("This request expired before your decision arrived. Nothing was decided.")


def lock_request(request: ApprovalRequest) -> ApprovalRequest:
    """Reread a request under its run's lock. Its own row is locked too, against a change of policy."""
    hold = api.lock_hold(request.pk)
    request = ApprovalRequest.objects.select_for_update(no_key=True).get(pk=hold.pk)
    request.hold = hold
    return request


def checked_comment(decision: str, comment: str) -> str:
    if decision not in Signature.Choice.values:
        raise Invalid('decision: must be "approve" or "reject".')
    return checked_text("comment", comment)


def checked_text(place: str, text: str) -> str:
    text = text.replace("\r\n", "\n")  # a browser counts a line break as one character and sends two
    if len(text) > COMMENT_LENGTH:
        raise Invalid(f"{place}: has {len(text):,} characters and may have {COMMENT_LENGTH:,}.")
    return printable(text.strip(), COMMENT_LENGTH)


def _lapsed(request: ApprovalRequest) -> bool:
    return timezone.now() >= request.expires_at


def require_open(request: ApprovalRequest) -> None:
    if not request.is_open:
        raise Conflict(f"This request is closed. {outcome_text(request.hold)}.")


def check_decider(request: ApprovalRequest, by: User, digest: str) -> None:
    """Raise unless this person may decide the request now, as they saw it."""
    panel_of(request).admit(by)
    require_open(request)
    if digest == request.digest:
        return
    if request.proposed_by:
        size = size_text(request.size, noun_of(request.hold))
        raise Conflict(f"{request.proposed_by} has changed this request to {size}. Read it again, then decide.")
    raise Conflict("The digest is not that of this request. Read the request again, then decide.")


def _preview(request: ApprovalRequest, terms: api.Terms | None) -> api.Grant:
    terms = terms or api.Terms()
    api.require_answer_on_repeats(request.hold, terms)
    word, others = terms.repeats if request.hold.repeats else "", replace(terms, repeats="")
    try:  # a word on repeats alone leaves the rest of the proposal as it is
        return api.preview(request.hold, replace(others or api.Terms.from_json(request.terms), repeats=word))
    except (Invalid, Conflict):
        # A rival who closed the request meanwhile has moved its items: that is the cause to report.
        request.hold.refresh_from_db()
        require_open(request)
        raise


def _reject(request: ApprovalRequest, made: Decision) -> Decision:
    made.digest, made.on_behalf_of = request.digest, panel_of(request).principal_of(made.user)
    _record(made)
    api.refuse(request.hold, by=made.user.username, comment=made.comment)
    return made


def _approve(request: ApprovalRequest, made: Decision, grant: api.Grant, *, proposes: bool) -> Decision:
    verdict = grant.verdict.to_json()
    panel = panel_of(request, verdict)
    panel.admit(made.user, made.proof)

    changed = grant.digest != request.grant_digest and bool(proposes or request.grant_digest)
    if changed:
        request.digest = data_digest([request.digest, grant.digest])
        request.terms, request.proposed_by = grant.terms.to_json(), made.user.username
    request.grant_digest, request.size, request.verdict = grant.digest, grant.size.to_json(), verdict
    request.save()

    counted = signatures(request)
    if earlier := panel.signature_for(made.user, counted):
        # They count once. Asking again still settles a request whose quorum has since been lowered.
        if len(counted) < panel.quorum:
            signed = names_text(signature.user.username for signature in counted)
            raise Conflict(f"{already_signed(made.user, earlier)} It needs {panel.quorum} people, and has {signed}.")
        made = earlier
    else:
        made.digest, made.grant_digest = request.digest, grant.digest
        made.terms, made.size = request.terms, request.size
        made.on_behalf_of = panel.principal_of(made.user, counted)
        _record(made)
        counted.append(made)

    if len(counted) >= panel.quorum:
        approvers = [api.Approver(signature.user.username, signature.at, signature.via) for signature in counted]
        comments = "\n".join(signature.comment for signature in counted if signature.comment)
        api.grant(request.hold, grant, approvers=approvers, comment=comments)
    elif changed:
        notify.ask(request, "changed")
    return made


def _record(made: Decision) -> None:
    made.save()
    api.record_decision(
        made.request.hold, by=made.user.username, decision=made.decision, grant_digest=made.grant_digest, via=made.via
    )
