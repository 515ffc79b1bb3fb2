"""Calls to Stripe, and what each of its refusals means."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from engine.actions.addresses import check_path
from engine.actions.answers import Setback, Stop, retry_after_s, setback_of_error, setback_of_status
from engine.actions.bodies import parse_json
from engine.actions.paging import patiently
from engine.actions.protocol import BadArgument, Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.requests import header_safe_secret
from engine.actions.secrets import safe_cause
from engine.actions.transport import Reply, TransportError, deadline_of
from engine.core.data import Json, printable
from engine.core.values import shown

PAGE_SIZE = 100


class Refused(Stop):
    """`error` is Stripe's own error object."""

    def __init__(self, outcome: Setback, error: Json) -> None:
        super().__init__(outcome)
        self.error = error


class Stripe:
    """The calls for one effect, which share one deadline. Anything but a 2xx with an object raises `Stop`."""

    def __init__(self, endpoint: Endpoint) -> None:
        # The clock starts before the slow import: the engine counts on no write leaving after the timeout.
        self.endpoint, self._deadline = endpoint, deadline_of(endpoint)
        from engine.actions.stripe import sdk

        self._request = sdk.request

    def read(self, kind: str, object_id: str) -> Json:
        path = f"/v1/{kind}/{quote(object_id, safe='')}"
        try:
            check_path(path)
        except BadArgument:
            raise Stop(Failed(f"{shown(object_id)} is not the id of a Stripe object.")) from None
        return self._call("get", path, {})

    def write(self, path: str, params: Json, key: str) -> Json:
        return self._call("post", f"/v1/{path}", params | {"idempotency_key": key})

    def page(self, kind: str, params: Json) -> Json:
        page = self._call("get", f"/v1/{kind}", params)
        data = page.get("data")
        if not isinstance(data, list) or not all(isinstance(item, dict) and "id" in item for item in data):
            raise Stop(Failed(f"The answer from {self.endpoint.name} is not a Stripe list."))
        return page

    def pages(self, kind: str, filters: Json, *, patient: bool = False) -> Iterator[list[Json]]:
        """Newest first. When `patient`, each later page has a deadline of its own and waits out a 429."""
        params, cursors = filters | {"limit": PAGE_SIZE}, set()
        page = self.page(kind, params)
        while True:
            yield page["data"]
            if not page.get("has_more"):
                return
            cursor = str(page["data"][-1]["id"]) if page["data"] else None
            if cursor is None or cursor in cursors:
                raise Stop(Failed(f"The pages from {self.endpoint.name} do not advance. No part of the list was used."))
            cursors.add(cursor)
            params = params | {"starting_after": cursor}
            if patient:
                page = patiently(partial(_fresh_page, self.endpoint, kind, params), self.endpoint)
            else:
                page = self.page(kind, params)

    def _call(self, method: str, path: str, params: Json) -> Json:
        endpoint, writes = self.endpoint, method == "post"
        try:
            reply = self._request(endpoint, header_safe_secret(endpoint), method, path, params, self._deadline)
        except TransportError as error:
            raise Stop(setback_of_error(error, writes=writes)) from None
        try:
            body: Any = parse_json(reply.body.decode(), endpoint.secret)
        except ValueError:
            body = None
        if 200 <= reply.status < 300:
            if isinstance(body, dict):
                return body
            cause = f"The answer from {endpoint.name} is not a Stripe object."
            raise Stop(Unknown(cause) if writes else Failed(cause, may_pass=True))
        refusal = body.get("error") if isinstance(body, dict) else None
        refusal = refusal if isinstance(refusal, dict) else {}
        setback = _setback(reply, refusal, self._cause(reply, refusal), writes)
        if isinstance(setback, Failed):
            setback = replace(setback, code=printable(str(refusal.get("code") or reply.status), 100))
        raise Refused(setback, refusal)

    def _cause(self, reply: Reply, error: Json) -> str:
        if reply.status == 401:  # Stripe's own words quote both ends of the key
            return f"Stripe answered 401: it does not accept the secret of {self.endpoint.name}."
        code = error.get("decline_code") or error.get("code")
        text = f"Stripe answered {reply.status}" + (f" ({code})" if code else "")
        return safe_cause(f"{text}: {error['message']}" if error.get("message") else f"{text}.", self.endpoint.secret)


def _fresh_page(endpoint: Endpoint, kind: str, params: Json) -> Json:
    return Stripe(endpoint).page(kind, params)


def _setback(reply: Reply, error: Json, cause: str, writes: bool) -> Setback:
    advice, code = reply.headers.get("Stripe-Should-Retry"), error.get("code")
    if code in ("idempotency_key_in_use", "lock_timeout"):
        return RateLimited(cause, retry_after_s(reply), only_this_call=True)
    if writes and (error.get("type") == "idempotency_error" or reply.status == 409):
        # An earlier call holds this key, perhaps with another default payment method, and may have moved money.
        return Unknown(cause, resend=advice == "true" or (reply.status == 409 and advice != "false"))
    if reply.status == 429 and advice == "false":
        return Failed(cause)
    if reply.status >= 500:
        if writes:
            return Unknown(cause, resend=advice != "false")
        return Failed(cause, may_pass=True) if advice == "false" else Unreached(cause)
    if 400 <= reply.status < 500 and reply.status != 429:
        if advice == "true":
            return RateLimited(cause, retry_after_s(reply), only_this_call=True)
        # Only an answer that Stripe keeps under the key also speaks for an earlier call with that key.
        kept = (reply.status == 402 and bool(error)) or reply.headers.get("Idempotent-Replayed") == "true"
        return Failed(cause, conclusive=writes and kept)
    return setback_of_status(reply, cause, writes=writes)
