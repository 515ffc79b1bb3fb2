"""Builds and sends a request on a connection: its query, its headers, its credential, and redirects of reads."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode, urljoin

from engine.actions.addresses import is_under
from engine.actions.answers import Stop, body_of, describe, setback_of_error, setback_of_status, text_of
from engine.actions.arguments import sendable_text
from engine.actions.protocol import Arguments, BadArgument, Endpoint, Failed
from engine.actions.secrets import hide, safe_cause
from engine.actions.transport import Reply, TransportError, deadline_of, exchange

_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_MOST_REDIRECTS = 5
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_PRINTABLE_ASCII = "".join(map(chr, range(0x20, 0x7F)))
# These would change where the request goes, where it ends, or what its method is.
_RESERVED_HEADERS = frozenset(
    {"host", "content-length", "transfer-encoding", "connection", "upgrade", "expect"}
    | {"x-http-method", "x-http-method-override", "x-method-override"}
)


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes | None = None
    writes: bool = False
    idempotent: bool = False


def wire_text(value: Any, name: str) -> str:
    return str(value).lower() if isinstance(value, bool) else sendable_text(value, name)


def encode_fields(fields: Arguments, name: str) -> str:
    """A query or a form. A list repeats its key. Null is refused: a filter left out would widen the call."""
    pairs = []
    for key, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            pairs.append((sendable_text(key, name), wire_text(item, f"{name}.{key}")))
    return urlencode(pairs, quote_via=quote)


def with_query(url: str, query: Arguments) -> str:
    encoded = encode_fields(query, "query")
    return f"{url}{'&' if '?' in url else '?'}{encoded}" if encoded else url


def check_header_name(name: Any, place: str) -> str:
    if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
        raise BadArgument(place, f"{name!r} is not a header's name")
    if name.lower().replace("_", "-") in _RESERVED_HEADERS:
        raise BadArgument(place, f"{name} cannot be set")
    return name.lower()


def encode_headers(headers: Arguments, place: str = "headers") -> dict[str, str]:
    """Line breaks and other characters outside printable ASCII are percent-encoded."""
    return {
        check_header_name(name, place): quote(wire_text(value, f"{place}.{name}"), safe=_PRINTABLE_ASCII).strip()
        for name, value in headers.items()
    }


def header_safe_secret(endpoint: Endpoint) -> str:
    secret = endpoint.secret.strip()
    if not (secret.isascii() and secret.isprintable()):
        raise Stop(Failed(f"The secret of {endpoint.name} holds a character that a header cannot carry."))
    return secret


def _connection_headers(endpoint: Endpoint) -> dict[str, str]:
    headers = encode_headers(endpoint.options.get("headers", {}), "options.headers")
    if endpoint.secret:
        name = check_header_name(endpoint.options.get("auth_header", "Authorization"), "options.auth_header")
        scheme = endpoint.options.get("auth_scheme", "Bearer" if name == "authorization" else "")
        if scheme.lower() == "basic":
            credential = base64.b64encode(endpoint.secret.strip().encode()).decode()
        else:
            credential = header_safe_secret(endpoint)
        headers[name] = f"{scheme} {credential}".strip()
    return headers


def perform(endpoint: Endpoint, request: Request) -> tuple[str, Reply]:
    """The last URL and its answer, whatever the status. A write is sent once: its redirect is never followed."""
    deadline = deadline_of(endpoint)
    usual = {"accept": "application/json, */*;q=0.5", "accept-encoding": "gzip", "user-agent": "Planpin"}
    headers = {**usual, **request.headers, **_connection_headers(endpoint)}
    repeatable = request.idempotent or not request.writes
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            reply = exchange(
                endpoint, request.method, request.url, headers, request.body, deadline=deadline, repeatable=repeatable
            )
        except TransportError as error:
            raise Stop(setback_of_error(error, writes=request.writes)) from None
        follows = not request.writes and request.method in ("GET", "HEAD")
        if not follows or reply.status not in _REDIRECTS or "Location" not in reply.headers:
            return request.url, reply
        request = replace(request, url=resolve_url(endpoint, request.url, reply.headers["Location"], "redirected to"))
    raise Stop(Failed(f"{endpoint.name} redirected more than {_MOST_REDIRECTS} times."))


def resolve_url(endpoint: Endpoint, current: str, reference: str, did: str) -> str:
    """Resolves a URL that the other side gave, which must lie under the connection's address too."""
    try:
        url = urljoin(current, reference).partition("#")[0]
    except ValueError:
        url = ""
    if not is_under(endpoint.base_url, url):
        shown = safe_cause(reference.partition("?")[0], endpoint.secret)
        raise Stop(Failed(f"{endpoint.name} {did} {shown}, which is outside its address. It was not followed."))
    return url


def accepted_body(endpoint: Endpoint, reply: Reply, *, writes: bool) -> Any:
    """The body of a 2xx answer. Any other status stops the call."""
    if not 200 <= reply.status < 300:
        raise Stop(setback_of_status(reply, describe(endpoint, reply), writes=writes))
    try:
        return body_of(reply, endpoint.secret)
    except ValueError as error:
        if writes:  # the write happened, however badly its answer is written
            return hide(text_of(reply), endpoint.secret)
        raise Stop(Failed(f"The answer from {endpoint.name} cannot be read: {error}.")) from None
