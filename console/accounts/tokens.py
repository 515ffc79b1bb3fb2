"""Issuing, revoking and recognising API tokens."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, get_authorization_header
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from console.audit import trail
from console.models.accounts import ApiToken, User, digest_of

PREFIX = "planpin_"  # lets secret scanners recognise a leaked token
_USE_NOTED_EVERY = timedelta(minutes=5)


@transaction.atomic
def issue_token(user: User, name: str, *, by: str = trail.COMMAND_LINE) -> str:
    """Returns the token itself, which is not kept."""
    token = PREFIX + secrets.token_urlsafe(32)
    ApiToken.objects.create(user=user, name=name, token_hash=digest_of(token))
    trail.record(by, "token.issued", user.username, name=name)
    return token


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
        now = timezone.now()
        if token.last_used_at is None or now - token.last_used_at > _USE_NOTED_EVERY:
            ApiToken.objects.filter(pk=token.pk).update(last_used_at=now)
        return token.user, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
