"""Read who an OpenID Connect provider says that someone is."""

import hashlib
import json

from engine.core.data import Json

# Microsoft Entra sends no email_verified. Its optional claim xms_edov says that the domain's owner vouches for it.
_VERIFYING_CLAIMS = ("email_verified", "xms_edov")


def identity_key(issuer: str, subject: str) -> str:
    """Hash an issuer and a subject. A subject is unique only under its issuer, and the pair may not fit a column."""
    return hashlib.sha256(json.dumps([issuer.rstrip("/"), subject]).encode()).hexdigest()


def identity_in(answer: Json) -> str | None:
    """Return the ID token's `identity_key`, or None if there is no token or the user info is about another."""
    token = answer.get("id_token") or {}
    subject = token.get("sub")
    if not subject or (answer.get("userinfo") or token).get("sub") != subject:
        return None
    return identity_key(token["iss"], str(subject))


def verified_address(answer: Json) -> str | None:
    """Return the e-mail address, only if it stands beside a claim that verifies it."""
    for claims in (answer.get("userinfo") or {}, answer["id_token"]):
        address = claims.get("email")
        if isinstance(address, str) and any(str(claims.get(n)).lower() in ("true", "1") for n in _VERIFYING_CLAIMS):
            return address
    return None
