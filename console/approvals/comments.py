"""Questions and answers on an open request, between its deciders and its submitter. They decide nothing."""

from collections.abc import Iterable

from django.db import transaction

from console.approvals.decide import checked_text, lock_request, require_open
from console.approvals.eligibility import deciders, yet_to_sign
from console.errors import Forbidden
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Comment
from console.models.outbox import Message
from engine.core.errors import Conflict, Invalid

MOST_BY_ONE_PERSON = 50  # on one request; each is a mail


def may_comment(request: ApprovalRequest, user: User) -> bool:
    return user.username == request.hold.run.submitter or deciders(request).filter(pk=user.pk).exists()


def require_may_comment(request: ApprovalRequest, user: User) -> None:
    if not may_comment(request, user):
        raise Forbidden("Only the submitter and those who may decide this request can write on it.")


@transaction.atomic
def add_comment(request: ApprovalRequest, *, by: User, text: str) -> Comment:
    """Store a question or an answer, and mail it to the other side. The same text twice in a row counts once."""
    request, text = lock_request(request), checked_text("text", text)
    require_may_comment(request, by)
    require_open(request)
    if not text:
        raise Invalid("text: is empty.")
    last = request.comments.last()
    if last and (last.user_id, last.text) == (by.pk, text):
        return last
    if request.comments.filter(user=by).count() >= MOST_BY_ONE_PERSON:
        raise Conflict(f"You have written {MOST_BY_ONE_PERSON} times on this request, which is the limit.")
    comment = request.comments.create(user=by, text=text)
    Message.objects.bulk_create(
        Message(kind=Message.Kind.COMMENT, user=reader, request=request, content={"comment": comment.pk})
        for reader in _other_side(request, by)
        if reader.email and reader != by
    )
    return comment


def _other_side(request: ApprovalRequest, writer: User) -> Iterable[User]:
    """Choose who is mailed. From the submitter: those who signed, and those who asked or, if none did, the rest."""
    submitter = request.hold.run.submitter
    if writer.username != submitter:
        return User.objects.filter(is_active=True, username=submitter)
    others = deciders(request).exclude(pk=writer.pk)
    askers = set(others.filter(pk__in=request.comments.values("user")))
    signers = set(others.filter(pk__in=request.decisions.values("user")))
    return signers | (askers or set(yet_to_sign(request)))
