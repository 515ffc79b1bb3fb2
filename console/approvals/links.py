"""Personal links. Each is made as its mail is sent and kept only as a hash, so that nobody can read a colleague's."""

import secrets
from datetime import timedelta

from django.utils import timezone

from console.config.addresses import address_of
from console.models.accounts import User, digest_of
from console.models.approvals import ApprovalRequest, Link
from console.teams.access import may_see

SHOWS_OUTCOME_FOR = timedelta(days=14)


def make_link(request: ApprovalRequest, user: User) -> str:
    token = secrets.token_hex(24)
    Link.objects.create(token_hash=digest_of(token), request=request, user=user, address=user.email)
    return address_of("link", token)


def open_link(token: str) -> Link | None:
    """Find a link by its token. One to a closed request opens for a while longer, to show what became of it."""
    link = Link.objects.select_related("request__hold__run", "user").filter(token_hash=digest_of(token)).first()
    if link is None or not link.user.is_active or not link.user.roles or link.user.email != link.address:
        return None
    if not may_see(link.user, link.request.hold.run):
        return None
    ended = link.request.hold.closed_at or link.request.expires_at
    return link if timezone.now() < ended + SHOWS_OUTCOME_FOR else None
