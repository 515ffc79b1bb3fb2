"""Personal links. Each is made as its mail is sent and kept only as a hash, so that nobody can read a colleague's."""

import hashlib
import secrets
from datetime import timedelta

from django.conf import settings
from django.urls import get_script_prefix, reverse
from django.utils import timezone

from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Link

SHOWS_OUTCOME_FOR = timedelta(days=14)


def address_of(page: str, *args: object) -> str:
    """The full address of a page. A path in PLANPIN_URL is its prefix, whether or not a request is being served."""
    return str(settings.PLANPIN_URL) + "/" + reverse(page, args=args).removeprefix(get_script_prefix())


def make_link(request: ApprovalRequest, user: User) -> str:
    token = secrets.token_hex(24)
    Link.objects.create(token_hash=_hash(token), request=request, user=user, address=user.email)
    return address_of("link", token)


def open_link(token: str) -> Link | None:
    """Changes nothing. A link to a closed request opens for a while longer, to show what became of it."""
    link = Link.objects.select_related("request__hold__run", "user").filter(token_hash=_hash(token)).first()
    if link is None or not link.user.is_active or not link.user.roles or link.user.email != link.address:
        return None
    ended = link.request.hold.closed_at or link.request.expires_at
    return link if timezone.now() < ended + SHOWS_OUTCOME_FOR else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
