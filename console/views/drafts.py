"""What an approver has typed on a request's page, kept while they sign in or use their second factor."""

import secrets

from django.core.cache import cache
from django.http import QueryDict

from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from engine.data import data_digest

KEPT_SECONDS = 3600


def keep_draft(approval: ApprovalRequest, reader: User, posted: QueryDict) -> str:
    """Returns its name. Only the browser that typed it learns that, so a stolen link cannot plant terms on a page."""
    name, typed = secrets.token_urlsafe(16), posted.copy()
    typed.pop("csrfmiddlewaretoken", None)
    cache.set(_key(approval, reader, name), typed, KEPT_SECONDS)
    return name


def find_draft(approval: ApprovalRequest, reader: User, name: str) -> QueryDict | None:
    """None if it has lapsed, is someone else's, or was typed before the request changed."""
    typed: QueryDict | None = cache.get(_key(approval, reader, name))
    return typed if typed and typed.get("digest") == approval.digest else None


def _key(approval: ApprovalRequest, reader: User, name: str) -> str:
    return f"draft:{data_digest([str(approval.pk), reader.pk, name])}"
