"""Issue, revoke and authenticate API tokens."""

import secrets
from collections.abc import Collection, Iterator
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from console.audit import trail
from console.models.accounts import TOKEN_SCOPES, ApiToken, User, digest_of
from console.models.workflows import SavedWorkflow
from engine.core.data import printable
from engine.core.errors import Invalid, Problem

PREFIX = "planpin_"  # lets secret scanners recognise a leaked token
LONGEST_DAYS = 3650
_USE_NOTED_EVERY = timedelta(minutes=5)


@transaction.atomic
def issue_token(
    user: User,
    name: str,
    *,
    scopes: Collection[str] = (),
    workflows: Collection[str] = (),
    days: int | None = None,
    by: str = trail.COMMAND_LINE,
) -> str:
    """Return a new token, which is not kept. Naming workflows and no scope means `submit`."""
    scopes = scopes or (["submit"] if workflows else [])
    if problems := list(_problems(scopes, workflows, days)):
        raise Invalid(problems)
    secret = PREFIX + secrets.token_urlsafe(32)
    token = ApiToken.objects.create(
        user=user,
        name=name,
        token_hash=digest_of(secret),
        scopes=[scope for scope in TOKEN_SCOPES if scope in scopes],
        workflows=sorted(set(workflows)),
        expires_at=timezone.now() + timedelta(days=days) if days else None,
    )
    limits = {"scopes": token.scopes, "workflows": token.workflows, "days": days}
    trail.record(by, "token.issued", user.username, name=name, **{key: each for key, each in limits.items() if each})
    return secret


def _problems(scopes: Collection[str], workflows: Collection[str], days: int | None) -> Iterator[Problem]:
    for scope in scopes:
        if scope not in TOKEN_SCOPES:
            yield Problem("scopes", f'There is no scope "{scope}". The scopes are {", ".join(TOKEN_SCOPES)}.')
    if workflows and ("submit" not in scopes or {"save", "decide"} & set(scopes)):
        yield Problem("workflows", "A token for certain workflows has the scope submit, and at most read beside it.")
    saved = set(SavedWorkflow.objects.values_list("name", flat=True))
    for name in workflows:
        if name not in saved:
            yield Problem("workflows", f'No workflow is saved as "{printable(name, 200)}".')
    if days is not None and not 1 <= days <= LONGEST_DAYS:
        yield Problem("days", f"A token can last from 1 to {LONGEST_DAYS:,} days.")


@transaction.atomic
def revoke_tokens(tokens: QuerySet[ApiToken], *, by: str) -> int:
    live = list(tokens.filter(revoked_at=None).select_related("user"))
    for token in live:
        token.revoked_at = timezone.now()
        token.save(update_fields=["revoked_at"])
        trail.record(by, "token.revoked", token.user.username, name=token.name)
    return len(live)


class TokenAuthentication(BaseAuthentication):
    """Reads `Authorization: Bearer TOKEN`."""

    def authenticate(self, request: Request) -> tuple[User, ApiToken] | None:
        scheme, _, secret = get_authorization_header(request).decode("latin-1").partition(" ")
        if scheme.lower() != "bearer":
            return None
        live = ApiToken.objects.filter(revoked_at=None, user__is_active=True).select_related("user")
        token = live.filter(token_hash=digest_of(secret.strip())).first()
        if token is None:
            raise AuthenticationFailed("This token is unknown or revoked. Make a new one on your account page.")
        if token.expired:
            raise AuthenticationFailed("This token has expired. Make a new one on your account page.")
        now = timezone.now()
        if token.last_used_at is None or now - token.last_used_at > _USE_NOTED_EVERY:
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
