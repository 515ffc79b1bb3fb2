"""Calls to Stripe, and what each of its refusals means."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

from engine.actions.addresses import check_path
from engine.actions.answers import (
    BAD_ITEM,
    BAD_SETUP,
    INTERRUPTED,
    Meaning,
    Setback,
    Stop,
    meaning_of_status,
    retry_after_s,
    setback_of,
    setback_of_error,
    with_message,
)
from engine.actions.bodies import parse_json
from engine.actions.paging import waiting_out_limits
from engine.actions.protocol import BadArgument, Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.replies import note_reply
from engine.actions.requests import header_safe_secret
from engine.actions.secrets import safe_cause
from engine.actions.transport import Reply, TransportError, deadline_of
from engine.core.data import Json, printable
from engine.core.values import shown

PAGE_SIZE = 100
# The codes, besides those of a card error, that are about this customer, payment or amount.
_ITEMS_OWN = re.compile(
    r"resource_missing|email_invalid|amount_too_(large|small)|card_declined"
    r"|charge_(already_refunded|disputed|not_refundable)|refund_disputed_payment|bank_account_\w+"
    r"|payment_intent_(authentication_failure|mandate_invalid|payment_attempt_failed)"
    r"|payment_method_(bank_account_blocked|customer_decline|provider_decline|unexpected_state)"
)


class Refused(Stop):
    """Stripe refused a call. `error` is Stripe's own error object."""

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
            raise Stop(Failed(f"{shown(object_id)} is not the id of a Stripe object.", code="bad_argument")) from None
        return self._call("get", path, {})

    def write(self, path: str, params: Json, key: str) -> Json:
        return self._call("post", f"/v1/{path}", params | {"idempotency_key": key})

    def page(self, kind: str, params: Json) -> Json:
        page = self._call("get", f"/v1/{kind}", params)
        data = page.get("data")
        if not isinstance(data, list) or not all(isinstance(item, dict) and "id" in item for item in data):
            raise Stop(Failed(f"The answer from {self.endpoint.name} is not a Stripe list.", code="unreadable"))
        return page

    def pages(self, kind: str, filters: Json, *, patient: bool = False) -> Iterator[list[Json]]:
        """Yield a list's pages, newest first. If `patient`, each later one has its own deadline and waits out a 429."""
        params, cursors = filters | {"limit": PAGE_SIZE}, set()
        page = self.page(kind, params)
        while True:
            yield page["data"]
            if not page.get("has_more"):
                return
            cursor = str(page["data"][-1]["id"]) if page["data"] else None
            if cursor is None or cursor in cursors:
                cause = f"The pages from {self.endpoint.name} do not advance. No part of the list was used."
                raise Stop(Failed(cause, code="bad_page"))
            cursors.add(cursor)
            params = params | {"starting_after": cursor}
            if patient:
                page = waiting_out_limits(partial(_fresh_page, self.endpoint, kind, params), self.endpoint)
            else:
                page = self.page(kind, params)

    def _call(self, method: str, path: str, params: Json) -> Json:
        endpoint, writes = self.endpoint, method == "post"
        try:
            reply = self._request(endpoint, header_safe_secret(endpoint), method, path, params, self._deadline)
        except TransportError as error:
            raise Stop(setback_of_error(error, writes=writes)) from None
        note_reply(reply, writes=writes)
        try:
            body: Any = parse_json(reply.body.decode(), endpoint.secret)
        except ValueError:
            body = None
        if 200 <= reply.status < 300:
            if isinstance(body, dict):
                return body
            cause = f"The answer from {endpoint.name} is not a Stripe object."
            raise Stop(Unknown(cause) if writes else Failed(cause, may_pass=True, code="unreadable"))
        refusal = body.get("error") if isinstance(body, dict) else None
        refusal = refusal if isinstance(refusal, dict) else {}
        setback = _setback(reply, refusal, self._cause(reply, refusal), writes)
        raise Refused(with_message(setback, endpoint, body), refusal)

    def _cause(self, reply: Reply, error: Json) -> str:
        if reply.status == 401:  # Stripe's own words quote both ends of the key
            return f"Stripe answered 401: it does not accept the secret of {self.endpoint.name}."
        code = error.get("decline_code") or error.get("code")
        text = f"Stripe answered {reply.status}" + (f" ({code})" if code else "")
        return safe_cause(f"{text}: {error['message']}" if error.get("message") else f"{text}.", self.endpoint.secret)


def _fresh_page(endpoint: Endpoint, kind: str, params: Json) -> Json:
    return Stripe(endpoint).page(kind, params)


def _setback(reply: Reply, error: Json, cause: str, writes: bool) -> Setback:
    """Classify an error by the common table, except for what Stripe says of its keys and of trying again."""
    advice, code = reply.headers.get("Stripe-Should-Retry"), printable(str(error.get("code") or reply.status), 100)
    wait_s = retry_after_s(reply)
    if code in ("idempotency_key_in_use", "lock_timeout"):
        return RateLimited(cause, wait_s, only_this_call=True)
    if writes and error.get("type") == "idempotency_error":
        # An earlier call holds this key, perhaps with another default payment method, and may have moved money.
        return Unknown(cause, resend=advice == "true")
    setback = setback_of(_meaning(reply.status, error), cause, writes=writes, code=code, wait_s=wait_s)
    match setback, advice:
        case Failed(), "true":
            return RateLimited(cause, wait_s, only_this_call=True)
        case Failed(), _:
            # Only an answer that Stripe keeps under the key also speaks for an earlier call with that key.
            kept = (reply.status == 402 and bool(error)) or reply.headers.get("Idempotent-Replayed") == "true"
            return replace(setback, conclusive=writes and kept)
        case Unknown(), "false":
            return replace(setback, resend=False)
        case _, "false":
            return Failed(cause, may_pass=isinstance(setback, Unreached), code=code)
    return setback


def _meaning(status: int, error: Json) -> Meaning:
    """Classify a status. A 400 or 404 can be the account's or the key's fault, of which no customer may be told."""
    meaning = INTERRUPTED if status == 424 else meaning_of_status(status)  # 424: a system behind Stripe failed
    if meaning == BAD_ITEM:
        items_own = error.get("type") == "card_error" or _ITEMS_OWN.fullmatch(str(error.get("code")))
        wrong_mode = "a similar object exists in" in str(error.get("message"))  # a test key for a live id, or so
        return BAD_ITEM if items_own and not wrong_mode else BAD_SETUP
    return meaning
