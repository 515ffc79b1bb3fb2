"""Stripe's SDK on our transport. Importing it takes about a second, so nothing does before the first call."""

import logging
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import stripe

from engine.actions.protocol import Endpoint
from engine.actions.transport import Reply, exchange
from engine.core.data import Json

stripe.enable_telemetry = False
# Below this level the SDK logs whole answers, client secrets included.
logging.getLogger("stripe").setLevel(logging.WARNING)


class _Answered(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class _Transport(stripe.HTTPClient):
    """Hands the answer back unread.

    The SDK's exceptions blur the cases that matter here (a 409 and a 500 are both `APIError`),
    and building its objects costs more than the rest of the call.
    """

    name = "urllib3"
    current = threading.local()

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None, post_data: Any = None, **_: Any
    ) -> tuple[str, int, Mapping[str, str]]:
        body = None if post_data is None else post_data.encode()
        endpoint, deadline = self.current.call
        reply = exchange(endpoint, method.upper(), url, headers or {}, body, deadline=deadline, repeatable=True)
        raise _Answered(reply)


@lru_cache(maxsize=64)
def _client(base_url: str, secret: str, account: str | None) -> stripe.StripeClient:
    return stripe.StripeClient(
        secret,
        stripe_account=account,
        base_addresses={"api": base_url.rstrip("/")},
        max_network_retries=0,
        http_client=_Transport(),
    )


def request(endpoint: Endpoint, secret: str, method: str, path: str, params: Json, deadline: float) -> Reply:
    _Transport.current.call = endpoint, deadline
    try:
        _client(endpoint.base_url, secret, endpoint.options.get("account")).raw_request(method, path, **params)
    except _Answered as answered:
        return answered.reply
    raise AssertionError("The SDK answered without its transport.")
