"""Keep a connection's secret out of causes and results, even when the other side echoes it."""

import base64
import json
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from engine.core.data import printable
from engine.workflow.paths import texts_in

HIDDEN = "[secret]"
# Anything shorter would also match ordinary data, and hiding it would corrupt that data.
_SHORTEST = 6
_CAUSE_CHARACTERS = 500
# Last words of a credential's fields that say where or who. Results are full of these, and need them whole.
_PUBLIC_FIELDS = frozenset(
    {"url", "host", "domain", "subdomain", "region", "environment", "version", "shop", "project", "channel"}
    | {"id", "sid", "email", "from", "number", "phone", "user", "username", "name"}
)


@lru_cache(maxsize=256)
def forms_of(secret: str) -> tuple[str, ...]:
    """List the ways in which a secret may come back, longest first. A JSON credential is secret field by field."""
    parts = {secret.strip()}
    if isinstance(fields := credential_of(secret), dict):
        parts |= {part for name, part in texts_in(fields) if not _is_public(name.replace(".", "_"), part)}
        secret = str(fields.get("secret", ""))
    if ":" in secret:  # user:password, or a key with no password
        user, _, password = secret.strip().partition(":")
        parts.add(password or user)
    forms: set[str] = set()
    for part in parts:
        if len(part) >= _SHORTEST:
            raw = part.encode(errors="replace")
            forms |= {part, quote(raw, safe=""), base64.b64encode(raw).decode(), json.dumps(part)[1:-1]}
    return tuple(sorted(forms, key=len, reverse=True))


def credential_of(secret: str) -> Any:
    """Return the secret as an object if it is a JSON object, else as text."""
    try:
        return json.loads(secret) if secret.lstrip().startswith("{") else secret
    except ValueError:
        return secret


def _is_public(field: str, value: str) -> bool:
    is_credential = re.search("hook|session|secret|token", field.lower().removesuffix("token_url"))
    url_with_secret = re.search(r"://.*[@?]", value)
    return field.lower().rpartition("_")[2] in _PUBLIC_FIELDS and not is_credential and not url_with_secret


def hide(value: Any, secret: str) -> Any:
    if isinstance(value, str):
        for form in forms_of(secret):
            value = value.replace(form, HIDDEN)
        return value
    if isinstance(value, dict):
        return {hide(key, secret): hide(item, secret) for key, item in value.items()}
    if isinstance(value, list):
        return [hide(item, secret) for item in value]
    return value


def hide_in_bytes(data: bytes, secret: str) -> bytes:
    for form in forms_of(secret):
        for written in (form, form.replace("/", "\\/")):
            data = data.replace(written.encode(), HIDDEN.encode())
    return data


def may_hold(json_text: str, secret: str) -> bool:
    """Whether JSON text may hold the secret: a quick test that spares `hide` a walk over a large answer."""
    forms = forms_of(secret)
    return bool(forms) and ("\\" in json_text or any(form in json_text for form in forms))


def safe_cause(text: str, secret: str) -> str:
    """Shorten a cause to one line. The secret is hidden first, so that the cut cannot leave half of it."""
    return printable(" ".join(hide(text[:100_000], secret).split()), _CAUSE_CHARACTERS)
