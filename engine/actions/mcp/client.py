"""Speak MCP's streamable HTTP transport to a server: revision 2026-07-28, or an earlier one with its handshake.

The `mcp` package's client is not used, because it cannot say whether a request that failed had left.
"""

import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from engine.actions.answers import (
    INTERRUPTED,
    NOT_STARTED,
    UNCLEAR,
    Meaning,
    Stop,
    meaning_of_words,
    setback_of,
    setback_of_reply,
)
from engine.actions.bodies import parse_json, value_at
from engine.actions.protocol import Endpoint, Failed
from engine.actions.requests import Request, perform
from engine.actions.secrets import safe_cause
from engine.actions.transport import Reply, deadline_of
from engine.core.data import Json, dumps

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
IMPLEMENTATION = {"name": "planpin", "version": version("planpin")}
_ENVELOPE = {
    VERSION_KEY: STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": IMPLEMENTATION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
# A tool can raise these half way through its work, and they come with a 4xx all the same.
_RAISED_BY_TOOLS = (-32021, -32042, -32601, -32603)
_INTERNAL_ERROR = -32603
_MOST_PAGES = 100
_RECONNECT_MS = 1000


@dataclass(frozen=True)
class _Session:
    url: str
    version: str = ""  # empty until the handshake has chosen one
    id: str = field(default="", repr=False)


@lru_cache(maxsize=128)
def _kept(process: int, name: str, base_url: str, options: str, secret: str) -> list[_Session]:
    """Return the cached list that holds a connection's session, once it has one."""
    return []


class Client:
    """The requests of one call, which share the connection's timeout. Each method raises `Stop`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._deadline = endpoint, deadline_of(endpoint)
        self._kept = _kept(os.getpid(), endpoint.name, endpoint.base_url, dumps(endpoint.options), endpoint.secret)
        self._session = next(iter(self._kept[:]), None)

    def list_tools(self) -> list[Any]:
        """List every page of tools. If the session that was kept is refused, a new one gets a try."""
        if self._session:
            try:
                return self._list(self._session)
            except Stop as stop:
                self._kept.clear()
                if not isinstance(stop.outcome, Failed):
                    raise
        self._session = self._open()
        self._kept[:] = [self._session]
        return self._list(self._session)

    def call_tool(self, name: str, arguments: Json, headers: Mapping[str, str], *, writes: bool) -> Json:
        """Send one `tools/call`, once, in the session that has just listed the tools."""
        assert self._session is not None
        return self._ask(self._session, "tools/call", {"name": name, "arguments": arguments}, headers, writes=writes)

    def _list(self, session: _Session) -> list[Any]:
        tools: list[Any] = []
        params: Json = {}
        for _ in range(_MOST_PAGES):
            page = self._ask(session, "tools/list", params)
            if not isinstance(page.get("tools"), list):
                raise Stop(Failed(f"{self._endpoint.name} gave no list of tools.", code="unreadable"))
            tools += page["tools"]
            if not page.get("nextCursor"):
                return tools
            params = {"cursor": page["nextCursor"]}
        raise Stop(Failed(f"The tools of {self._endpoint.name} fill more than {_MOST_PAGES} pages.", code="too_large"))

    def _open(self) -> _Session:
        """Ask whether the server speaks the stateless revision. Any other answer leads to the handshake."""
        session, request = _Session(self._endpoint.base_url, STATELESS_VERSION), _request("server/discover", {})
        reply = self._post(session, request)
        if reply.status in (307, 308) and reply.headers.get("Location", "").endswith("/"):
            session = replace(session, url=f"{session.url}/")  # an address is stored without its last slash
            reply = self._post(session, request)
        versions = value_at(self._response_in(reply, request), "result.supportedVersions")
        if isinstance(versions, list) and STATELESS_VERSION in versions:
            return session
        offer = {"protocolVersion": HANDSHAKE_VERSIONS[0], "capabilities": {}, "clientInfo": IMPLEMENTATION}
        session, request = _Session(session.url), _request("initialize", offer)
        reply = self._post(session, request)
        chosen = self._result(session, request, reply, writes=False).get("protocolVersion")
        if chosen not in HANDSHAKE_VERSIONS:
            cause = f"{self._endpoint.name} speaks only a revision of MCP that Planpin does not know: {chosen}."
            raise Stop(Failed(safe_cause(cause, self._endpoint.secret), code="protocol_version"))
        session = _Session(session.url, chosen, reply.headers.get("Mcp-Session-Id", ""))
        self._post(session, {"jsonrpc": "2.0", "method": "notifications/initialized"})
        return session

    def _ask(
        self, session: _Session, method: str, params: Json, headers: Mapping[str, str] = {}, *, writes: bool = False
    ) -> Json:
        request = _request(method, params)
        return self._result(session, request, self._post(session, request, headers, writes=writes), writes=writes)

    def _post(self, session: _Session, message: Json, more: Mapping[str, str] = {}, *, writes: bool = False) -> Reply:
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        if session.version == STATELESS_VERSION:
            params = message["params"] | {"_meta": _ENVELOPE}
            message = message | {"params": params}
            headers |= {**more, "mcp-method": message["method"]}
            headers |= {"mcp-name": params["name"]} if "name" in params else {}
        return self._perform(session, Request("POST", session.url, headers, dumps(message).encode(), writes))

    def _perform(self, session: _Session, request: Request) -> Reply:
        named = {"mcp-protocol-version": session.version, "mcp-session-id": session.id}
        headers = {**request.headers, **{name: value for name, value in named.items() if value}}
        endpoint = replace(self._endpoint, timeout_s=self._deadline - time.monotonic())
        return perform(endpoint, replace(request, headers=headers))[1]

    def _result(self, session: _Session, request: Json, reply: Reply, *, writes: bool) -> Json:
        """Classify an answer. Once a server has taken a write, no error of its own proves that the tool did nothing."""
        name, response = self._endpoint.name, self._response_in(reply, request)
        code = value_at(response, "error.code")

        def stop(meaning: Meaning, cause: str) -> Stop:
            word = str(code) if isinstance(code, int) else "unreadable"
            return Stop(setback_of(meaning, safe_cause(cause, self._endpoint.secret), writes=writes, code=word))

        if reply.status >= 300 and not (writes and code in _RAISED_BY_TOOLS):
            if reply.status == 404 and session.id and request["method"] == "tools/call":
                raise stop(NOT_STARTED, f"{name} has ended the session.")
            setback = setback_of_reply(self._endpoint, reply, writes=writes)
            raise Stop(replace(setback, refused=False) if isinstance(setback, Failed) else setback)
        response = response or self._resumed(session, request, reply)
        if response is None:
            meaning = INTERRUPTED if _is_stream(reply) else UNCLEAR
            raise stop(meaning, f"{name} answered {reply.status}, but with no MCP response to the request.")
        if "error" in response or not isinstance(response.get("result"), dict):
            code, said = value_at(response, "error.code"), value_at(response, "error.message")
            meaning = INTERRUPTED if code == _INTERNAL_ERROR else meaning_of_error(said)
            raise stop(meaning, f"{name} answered with an error: {said or dumps(response)}")
        result: Json = response["result"]
        if result.get("resultType", "complete") != "complete":
            raise stop(UNCLEAR, f"{name} did not finish the call: it asks for more input, which Planpin cannot give.")
        return result

    def _response_in(self, reply: Reply, request: Json) -> Json | None:
        """Find the response to a request. A server's notifications, and its own requests, are passed over."""
        texts = (event.get("data", "") for event in _events(reply)) if _is_stream(reply) else [_text(reply)]
        for text in texts:
            try:
                message = parse_json(text, self._endpoint.secret)
            except ValueError:
                continue
            if isinstance(message, dict) and "method" not in message and message.get("id") == request["id"]:
                return message
        return None

    def _resumed(self, session: _Session, request: Json, reply: Reply) -> Json | None:
        """Follow a stream that the server closed early, from its last event. That reads, and sends nothing again."""
        last: dict[str, str] = {}
        while reply.status == 200 and _is_stream(reply) and session.version != STATELESS_VERSION:
            for event in _events(reply):
                last |= event
            wait_ms = int(last["retry"]) if re.fullmatch("[0-9]{1,9}", last.get("retry", "")) else _RECONNECT_MS
            if not last.get("id") or time.monotonic() + wait_ms / 1000 >= self._deadline:
                break
            time.sleep(max(wait_ms, 10) / 1000)
            headers = {"accept": "text/event-stream", "last-event-id": last["id"]}
            try:
                reply = self._perform(session, Request("GET", session.url, headers))
            except Stop:
                break
            if response := self._response_in(reply, request):
                return response
        return None


def meaning_of_error(text: Any) -> Meaning:
    """Classify an error by its words, for a read. For a write they are never proof."""
    return UNCLEAR._replace(read=(meaning_of_words(text) or UNCLEAR).read)


def _request(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}


def _is_stream(reply: Reply) -> bool:
    return reply.headers.get("Content-Type", "").lower().startswith("text/event-stream")


def _text(reply: Reply) -> str:
    return reply.body.decode("utf-8-sig", "replace")


def _events(reply: Reply) -> Iterator[dict[str, str]]:
    """Read server-sent events, each as its fields."""
    for block in re.sub(r"\r\n?", "\n", _text(reply)).split("\n\n"):
        fields = [(name, value.removeprefix(" ")) for name, _, value in (x.partition(":") for x in block.split("\n"))]
        yield dict(fields) | {"data": "\n".join(value for name, value in fields if name == "data")}
