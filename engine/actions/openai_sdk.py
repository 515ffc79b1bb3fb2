"""OpenAI's SDK on our transport. Importing it takes about a second, so nothing does before the first call."""

import json
import logging
from collections.abc import Callable

import httpx2
import openai

from engine.actions.protocol import Endpoint
from engine.actions.requests import header_safe_secret
from engine.actions.transport import Reply, TransportError, deadline_of, exchange
from engine.core.data import Json

# Below this level they log every request, and the SDK its whole conversation.
for _name in ("openai", "httpx2"):
    logging.getLogger(_name).setLevel(logging.WARNING)

# The SDK adds others from this process's OPENAI_* variables, which belong to no connection.
_HEADERS = ("accept", "content-type", "user-agent")


class _Transport(httpx2.BaseTransport):
    """One exchange, with the deadline, the size cap and the confinement to one address that every action has."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._secret = endpoint, header_safe_secret(endpoint)
        self.outcome: Reply | TransportError | None = None

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        endpoint, url, body = self._endpoint, str(request.url), request.read() or None
        headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        if self._secret:
            headers["authorization"] = f"Bearer {self._secret}"
        try:
            reply = exchange(
                endpoint, request.method, url, headers, body, deadline=deadline_of(endpoint), repeatable=True
            )
        except TransportError as error:
            self.outcome = error
            raise httpx2.TransportError(str(error)) from None
        self.outcome = reply
        return httpx2.Response(reply.status, content=reply.body)


def _call(endpoint: Endpoint, ask: Callable[[openai.OpenAI], object]) -> Reply:
    """The answer whatever its status. Raises `TransportError`, or `Stop` for a secret that cannot be sent."""
    transport = _Transport(endpoint)
    with httpx2.Client(transport=transport, trust_env=False) as http:
        try:
            ask(openai.OpenAI(api_key="unused", base_url=endpoint.base_url, max_retries=0, http_client=http))
        except openai.APIError:
            if transport.outcome is None:
                raise
    if isinstance(transport.outcome, Reply):
        return transport.outcome
    raise transport.outcome or AssertionError("The SDK answered without its transport.")


def complete(endpoint: Endpoint, request: Json) -> Reply:
    # The SDK writes UTF-8, which has no lone surrogates.
    sendable = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
    return _call(endpoint, lambda client: client.chat.completions.with_raw_response.create(**sendable))


def list_models(endpoint: Endpoint) -> Reply:
    return _call(endpoint, lambda client: client.models.with_raw_response.list())
