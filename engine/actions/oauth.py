"""Get and cache access tokens by OAuth 2's client credentials grant (RFC 6749, section 4.4)."""

import math
import os
import threading
import time
from dataclasses import replace
from functools import lru_cache
from urllib.parse import quote, urlencode

from engine.actions.addresses import is_loopback, parse_url
from engine.actions.answers import Stop, code_in_text, meaning_of_status, retry_after_s, setback_of, setback_of_error
from engine.actions.arguments import optional_object, optional_text, refuse_others, required_text
from engine.actions.bodies import parse_json, text_of, value_at
from engine.actions.credentials import unpack
from engine.actions.protocol import Arguments, BadArgument, Endpoint, Failed, Unreached
from engine.actions.transport import Reply, TransportError, basic_credential, exchange
from engine.core.data import dumps

_FORM_FIELDS = ("scope", "audience", "resource")
_UNSTATED_LIFETIME_S = 600.0


def check_oauth(options: Arguments) -> None:
    """Raise `BadArgument` for a mistake in the connection option `oauth`."""
    oauth = optional_object(options, "oauth")
    if "client_secret" in oauth:
        raise BadArgument("oauth.client_secret", "options are not encrypted; give it as the connection's secret")
    refuse_others(oauth, ("token_url", "client_id", "client_auth", *_FORM_FIELDS), "oauth.")
    try:
        required_text(oauth, "client_id")
        for name in _FORM_FIELDS:
            optional_text(oauth, name)
        address = parse_url(required_text(oauth, "token_url"), "token_url")
    except BadArgument as error:
        raise BadArgument(f"oauth.{error.name}", error.cause) from None
    if address.scheme != "https" and not is_loopback(address.host):
        raise BadArgument("oauth.token_url", "http:// would send the secret in the clear; use https://")
    if oauth.get("client_auth", "basic") not in ("basic", "body"):
        raise BadArgument("oauth.client_auth", 'it must be "basic" or "body"')


class _Kept:
    """One connection's token. The lock lets one thread ask for it while the others wait."""

    def __init__(self) -> None:
        self.lock, self.token, self.renew_at = threading.Lock(), "", 0.0


@lru_cache(maxsize=128)
def _kept(process: int, name: str, oauth: str, secret: str) -> _Kept:
    """Return a connection's token cache. It is keyed by process as well, since a fork may copy a lock that is held."""
    return _Kept()


def access_token(endpoint: Endpoint, deadline: float, *, rejected: str = "") -> str:
    """Return a valid token other than `rejected`. A `Stop` from here means that the call itself never left."""
    kept = _kept(os.getpid(), endpoint.name, dumps(endpoint.options["oauth"]), endpoint.secret)
    if not kept.lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
        raise Stop(Unreached(f"The token server of {endpoint.name} did not answer in time."))
    try:
        if kept.token == rejected or time.monotonic() >= kept.renew_at:
            asked_at = time.monotonic()
            kept.token, lifetime_s = _read_grant(endpoint, _ask(endpoint, deadline))
            kept.renew_at = asked_at + lifetime_s * 0.9
        return kept.token
    finally:
        kept.lock.release()


def _ask(endpoint: Endpoint, deadline: float) -> Reply:
    oauth, secret = endpoint.options["oauth"], unpack(endpoint.secret).secret.strip()
    form = {"grant_type": "client_credentials"} | {name: oauth[name] for name in _FORM_FIELDS if oauth.get(name)}
    headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
    if secret and oauth.get("client_auth", "basic") == "basic":
        user, password = quote(str(oauth["client_id"]), safe=""), quote(secret, safe="")
        headers["authorization"] = f"Basic {basic_credential(f'{user}:{password}')}"
    else:  # with no secret, the client certificate is the proof (RFC 8705)
        form |= {"client_id": oauth["client_id"]} | ({"client_secret": secret} if secret else {})
    url = oauth["token_url"].partition("#")[0]
    server = replace(endpoint, name=f"The token server of {endpoint.name}", base_url=url.partition("?")[0])
    try:
        return exchange(server, "POST", url, headers, urlencode(form).encode(), deadline=deadline, repeatable=True)
    except TransportError as error:
        raise Stop(setback_of_error(error, writes=False)) from None


def _read_grant(endpoint: Endpoint, reply: Reply) -> tuple[str, float]:
    """Read the token and its lifetime. The body is never quoted, since it may hold a token."""
    if reply.status >= 300:
        code = code_in_text(text_of(reply), endpoint.secret)
        cause = f"The token server of {endpoint.name} answered {reply.status}{f' ({code})' if code else ''}."
        meaning = meaning_of_status(reply.status)._replace(items_fault=False)
        raise Stop(
            setback_of(meaning, cause, writes=False, code=code or str(reply.status), wait_s=retry_after_s(reply))
        )
    try:
        grant = parse_json(text_of(reply), "")
    except ValueError:
        grant = None
    token, lifetime = value_at(grant, "access_token"), str(value_at(grant, "expires_in"))
    if not (isinstance(token, str) and token and token.isascii() and token.isprintable()):
        raise Stop(Failed(f"The token server of {endpoint.name} gave no access token.", code="no_token"))
    try:
        lifetime_s = float(lifetime)
    except ValueError:
        lifetime_s = math.nan
    return token, lifetime_s if math.isfinite(lifetime_s) else _UNSTATED_LIFETIME_S
