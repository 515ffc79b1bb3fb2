"""Serve the gateway beside Django, whose sessions, middleware and decoding of paths have no place in a relayed call."""

import base64
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from django.db import connection

from console.models.accounts import ApiToken
from console.teams.access import connections_of, why_not_use
from engine import api
from engine.actions.incoming import Incoming
from engine.core.limits import GATEWAY_BYTES
from engine.models import Run

log = logging.getLogger(__name__)

PREFIX = "/gateway/"
_POSTGRESQL_THREADS = 4
_READ_UNCHECKED = 64 * 1024


def gateway_url() -> str:
    return settings.PLANPIN_URL + PREFIX.removesuffix("/")


def may_run(run: Run, token_id: int) -> bool:
    """Whether this token could still ask for the run's key. A key has no power that its token has lost."""
    token = ApiToken.objects.filter(pk=token_id, revoked_at=None).select_related("user").first()
    if token is None or token.expired or not token.user.has_role("author"):
        return False
    return not why_not_use(token.user.username, connections_of(run))


@cache
def _gateway() -> api.Gateway:
    return api.Gateway(_POSTGRESQL_THREADS if connection.vendor == "postgresql" else 1, may_run)


def with_gateway(console: WSGIApplication, gateway: api.Gateway | None = None) -> WSGIApplication:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not environ["PATH_INFO"].startswith(PREFIX):
            return console(environ, start_response)
        try:
            answer = _answer(gateway or _gateway(), environ)
        except Exception as error:  # only the type: the text may quote a request or a secret
            log.error("The gateway failed with %s.", type(error).__name__)
            answer = api.gateway_error("unknown", 500, "fault", "The gateway failed, so the call may be in doubt.")
        headers = [*answer.headers.items(), ("Planpin-Outcome", answer.outcome), ("Cache-Control", "no-store")]
        # A provider's page must never run as one of the console's, and a proxy must not hold a stream back.
        headers += [("Content-Security-Policy", "sandbox"), ("X-Content-Type-Options", "nosniff")]
        headers += [("X-Accel-Buffering", "no")]
        start_response(f"{answer.status} {_phrase(answer.status)}", headers)
        return [answer.body] if isinstance(answer.body, bytes) else answer.body

    return application


def _phrase(status: int) -> str:
    return next((known.phrase for known in HTTPStatus if known == status), "Unknown")


def too_large() -> api.Answer:
    limit = f"The request is larger than the limit of {GATEWAY_BYTES >> 20} MB."
    return api.gateway_error("refused", 413, "too_large", f"{limit} Nothing was sent.")


def too_many() -> api.Answer:
    busy = api.gateway_error("refused", 429, "busy", "The gateway has too many calls open. Nothing was sent.")
    return replace(busy, headers={**busy.headers, "retry-after": "1"})


def _answer(gateway: api.Gateway, environ: WSGIEnvironment) -> api.Answer:
    length = int(environ.get("CONTENT_LENGTH") or 0)
    if length > GATEWAY_BYTES:
        return too_large()
    # The path as it was sent: once decoded, an encoded slash could not be told from a real one.
    target, _, query = (environ.get("REQUEST_URI") or environ.get("RAW_URI", "")).partition("?")
    found = re.fullmatch(f"{PREFIX}([^/]+)(.*)", target)
    if found is None or (not length and environ.get("HTTP_TRANSFER_ENCODING")):
        shape = f"A call goes to {PREFIX}CONNECTION/PATH, and states its length."
        return api.gateway_error("refused", 403, "not_understood", f"{shape} Nothing was sent.")
    key, headers = "", {}
    for name, value in _headers(environ):
        if carried := _key_in(value):
            key = carried
        else:
            headers[name] = value
    if length > _READ_UNCHECKED and (refused := gateway.refusal_of(key)):
        return refused
    request = Incoming(environ["REQUEST_METHOD"], found[2], query, headers, environ["wsgi.input"].read(length))
    return gateway.answer(key, found[1], request, gateway_url())


def _headers(environ: WSGIEnvironment) -> Iterator[tuple[str, str]]:
    for name, value in environ.items():
        if name.startswith("HTTP_") or name == "CONTENT_TYPE":
            yield name.removeprefix("HTTP_").lower().replace("_", "-"), value


def _key_in(value: str) -> str | None:
    """Find the key where the provider's secret would be: in a header, bare, after a scheme, or in Basic's encoding."""
    if value[:6].lower() == "basic ":
        with suppress(ValueError):
            value = base64.b64decode(value[6:]).decode()
    found = api.PROGRAM_KEY.search(value)
    return found and found[0]
