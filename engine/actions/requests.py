"""Build and send a request on a connection: its query, its headers, its credential, and redirects of reads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode, urljoin

from urllib3 import HTTPHeaderDict

from engine.actions.addresses import is_under
from engine.actions.answers import (
    Stop,
    Verdict,
    fault_in,
    meaning_of_status,
    setback_of_error,
    setback_of_fault,
    setback_of_reply,
)
from engine.actions.arguments import sendable_text
from engine.actions.bodies import body_of, text_of
from engine.actions.credentials import unpack
from engine.actions.oauth import access_token
from engine.actions.protocol import Arguments, BadArgument, Endpoint, Failed
from engine.actions.replies import note_reply
from engine.actions.secrets import hide, hide_in_bytes, safe_cause
from engine.actions.transport import Reply, TransportError, basic_credential, deadline_of, exchange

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
    """Encode a query or a form. A list repeats its key. Null is refused: a filter left out would widen the call."""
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
    """Check headers, and percent-encode line breaks and other characters outside printable ASCII."""
    return {
        check_header_name(name, place): quote(wire_text(value, f"{place}.{name}"), safe=_PRINTABLE_ASCII).strip()
        for name, value in headers.items()
    }


def header_safe_secret(endpoint: Endpoint) -> str:
    secret = unpack(endpoint.secret).secret.strip()
    if not (secret.isascii() and secret.isprintable()):
        cause = f"The secret of {endpoint.name} holds a character that a header cannot carry."
        raise Stop(Failed(cause, code="bad_secret"))
    return secret


def fixed_headers(endpoint: Endpoint) -> dict[str, str]:
    """Return the headers that a connection's options add to every request."""
    account = {"stripe-account": endpoint.options["account"]} if "account" in endpoint.options else {}
    return encode_headers(endpoint.options.get("headers", {}) | account, "options.headers")


def _connection_headers(endpoint: Endpoint, token: str) -> dict[str, str]:
    headers = fixed_headers(endpoint)
    if secret := token or unpack(endpoint.secret).secret:
        name = check_header_name(endpoint.options.get("auth_header", "Authorization"), "options.auth_header")
        scheme = endpoint.options.get("auth_scheme", "Bearer" if name == "authorization" else "")
        basic = scheme.lower() == "basic"
        credential = token or (basic_credential(secret.strip()) if basic else header_safe_secret(endpoint))
        headers[name] = f"{scheme} {credential}".strip()
    return headers


def headers_of(endpoint: Endpoint, request: Request, token: str = "") -> dict[str, str]:
    usual = {"accept": "application/json, */*;q=0.5", "accept-encoding": "gzip", "user-agent": "Planpin"}
    return {**usual, **request.headers, **_connection_headers(endpoint, token)}


def _exchange(endpoint: Endpoint, request: Request, deadline: float, token: str = "") -> Reply:
    headers = headers_of(endpoint, request, token)
    repeatable = request.idempotent or not request.writes
    try:
        reply = exchange(
            endpoint, request.method, request.url, headers, request.body, deadline=deadline, repeatable=repeatable
        )
    except TransportError as error:
        raise Stop(setback_of_error(error, writes=request.writes)) from None
    if token:
        reply = Reply(reply.status, _without(token, reply.headers), hide_in_bytes(reply.body, token))
    note_reply(reply, writes=request.writes)
    return reply


def _without(token: str, headers: Mapping[str, str]) -> Mapping[str, str]:
    return HTTPHeaderDict({name: hide(value, token) for name, value in headers.items()})


def send_once(endpoint: Endpoint, request: Request, deadline: float) -> Reply:
    """Send a request and follow no redirect. A 401 proves that nothing was done, so a new OAuth token gets one try."""
    if "oauth" not in endpoint.options:
        return _exchange(endpoint, request, deadline)
    token = access_token(endpoint, deadline)
    reply = _exchange(endpoint, request, deadline, token)
    if reply.status == 401 and (renewed := access_token(endpoint, deadline, rejected=token)) != token:
        return _exchange(endpoint, request, deadline, renewed)
    return reply


def perform(endpoint: Endpoint, request: Request) -> tuple[str, Reply]:
    """Send a request, and return the last URL and its reply of any status. A write's redirect is never followed."""
    deadline = deadline_of(endpoint)
    for _ in range(_MOST_REDIRECTS + 1):
        reply = send_once(endpoint, request, deadline)
        follows = not request.writes and request.method in ("GET", "HEAD")
        if not follows or reply.status not in _REDIRECTS or "Location" not in reply.headers:
            return request.url, reply
        request = replace(request, url=resolve_url(endpoint, request.url, reply.headers["Location"], "redirected to"))
    raise Stop(Failed(f"{endpoint.name} redirected more than {_MOST_REDIRECTS} times.", code=str(reply.status)))


def resolve_url(endpoint: Endpoint, current: str, reference: str, did: str) -> str:
    """Resolve a URL that the other side gave, which must lie under the connection's address too."""
    try:
        url = urljoin(current, reference).partition("#")[0]
    except ValueError:
        url = ""
    if not is_under(endpoint.base_url, url):
        shown = safe_cause(reference.partition("?")[0], endpoint.secret)
        cause = f"{endpoint.name} {did} {shown}, which is outside its address. It was not followed."
        raise Stop(Failed(cause, code="outside_address"))
    return url


def accepted_body(endpoint: Endpoint, reply: Reply, *, writes: bool) -> Any:
    """Return the body of a successful answer. Any other status, or a body that reports a failure, stops the call."""
    body = successful_body(endpoint, reply, writes=writes)
    if fault := fault_in(body, reply.status, writes=writes):
        raise Stop(setback_of_fault(endpoint, fault, body, reply.status, writes=writes))
    return body


def successful_body(endpoint: Endpoint, reply: Reply, *, writes: bool) -> Any:
    """Return the body of an answer whose status is a success, whatever the body says."""
    meaning = meaning_of_status(reply.status)
    if (meaning.write if writes else meaning.read) not in (Verdict.DONE, Verdict.ACCEPTED):
        raise Stop(setback_of_reply(endpoint, reply, writes=writes))
    try:
        return body_of(reply, endpoint.secret)
    except ValueError as error:
        if writes:  # the write happened, however badly its answer is written
            return hide(text_of(reply), endpoint.secret)
        raise Stop(Failed(f"The answer from {endpoint.name} cannot be read: {error}.", code="unreadable")) from None
