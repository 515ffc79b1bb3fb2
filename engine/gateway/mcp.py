"""Stand in for an MCP server. Only `tools/call` reaches the real one, as the action that the tool is."""

import json
from collections.abc import Callable
from dataclasses import replace

from engine.actions.bodies import value_at
from engine.actions.incoming import JSON, Incoming
from engine.actions.mcp.client import HANDSHAKE_VERSIONS, IMPLEMENTATION, STATELESS_VERSION
from engine.actions.mcp.tool import ToolAction
from engine.actions.protocol import BadArgument
from engine.actions.replies import json_reply
from engine.core.data import Json
from engine.core.values import is_whole, shown
from engine.gateway.answers import Answer, Answered, refusal
from engine.gateway.headers import idempotency_key
from engine.gateway.routing import Router, Wanted
from engine.gateway.session import Session

_NOTIFICATIONS = ("notifications/initialized", "notifications/cancelled", "notifications/roots/list_changed")
_SERVER: Json = {"capabilities": {"tools": {}}}
_NOT_CACHED = {"cacheScope": "private", "ttlMs": 0}
# Any other error has its HTTP status for a code, since JSON-RPC's own would claim a cause.
_CODES = {"planpin_no_such_method": -32601, "planpin_not_understood": -32600}


class McpEdge:
    """Answers one request to an MCP connection. It keeps no session, so any web process can take the next."""

    def __init__(
        self,
        session: Session,
        router: Router,
        read: Callable[[ToolAction, Json], Answer],
        write: Callable[[Wanted], Answer],
    ) -> None:
        self._session, self._router, self._read, self._write = session, router, read, write

    def answer(self, request: Incoming) -> Answer:
        message: Json = {}
        try:
            message = self._message_in(request)
            answer = self._handle(message, request)
        except BadArgument as mistake:
            answer = refusal("not_understood", f"{mistake}.").answer
        except Answered as early:
            answer = early.answer
        return _as_response(answer, message.get("id"))

    def _message_in(self, request: Incoming) -> Json:
        if request.method != "POST":
            cause = "Only POST is served: the gateway has no stream of its own, and no session to end."
            refused = refusal("not_allowed", cause, 405).answer
            raise Answered(replace(refused, headers={**refused.headers, "allow": "POST"}))
        if request.segments or request.query or request.content_type != JSON:
            raise BadArgument("request", f"send {JSON} to the connection's name, with no path or query after it")
        message = request.data
        if isinstance(message, list):
            raise BadArgument("body", "a batch is not taken; send one message at a time")
        if value_at(message, "jsonrpc") != "2.0" or not isinstance(message.get("method"), str):
            raise BadArgument("body", "it is not a JSON-RPC request or notification")
        if "id" in message and not (isinstance(message["id"], str) or is_whole(message["id"])):
            raise BadArgument("id", "it must be text or a whole number")
        return dict(message)

    def _handle(self, message: Json, request: Incoming) -> Answer:
        method, params = message["method"], message.get("params", {})
        if not isinstance(params, dict):
            raise BadArgument("params", "it must be an object")
        self._check_headers(request, method, params)
        match method:
            case _ if "id" not in message:
                if method in _NOTIFICATIONS:
                    return Answer("replayed", 202, {}, b"")
            case "tools/call":
                return self._call(params, idempotency_key(request.headers))
            case "tools/list":
                return _own({"tools": [_listed(tool) for tool, _ in self._allowed().values()]} | _NOT_CACHED)
            case "server/discover":
                return _own(_SERVER | {"supportedVersions": [STATELESS_VERSION]} | _NOT_CACHED)
            case "initialize":
                asked = params.get("protocolVersion")
                version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
                return _own(_SERVER | {"protocolVersion": version, "serverInfo": IMPLEMENTATION})
            case "ping":
                return _own({})
        raise refusal("no_such_method", f"The gateway serves only tools, by requests with an id, not {shown(method)}.")

    def _check_headers(self, request: Incoming, method: str, params: Json) -> None:
        """Check that MCP's own headers repeat the body. They are never sent on, since the action makes its own."""
        for name, value in (("mcp-method", method), ("mcp-name", params.get("name"))):
            if value is not None and request.headers.get(name, value) != value:
                raise BadArgument(f"header {name}", "it disagrees with the body")
        others = {name: value for name, value in request.headers.items() if not name.startswith("mcp-")}
        self._router.headers(replace(request, headers=others))

    def _allowed(self) -> dict[str, tuple[ToolAction, int]]:
        """Find the tools that the pin allows, by name, each with its entry's step."""
        session = self._session
        found: dict[str, tuple[ToolAction, int]] = {}
        if session.drift:  # a changed description must not reach an agent before people have seen it
            raise refusal("drift", f"{' '.join(session.drift)} People are asked.")
        for step_id, node in self._router.entries.items():
            planned = session.plan.node(node.id)
            assert planned is not None
            for action_id in planned.uses:
                # An entry also pins the reads, and one of those may since have been made a write.
                named = node.kind == "rehearsed" or (node.kind, action_id) == ("action", planned.action)
                tool = session.setup.catalog.get(action_id)
                if isinstance(tool, ToolAction) and (named or not tool.writes):
                    found.setdefault(tool.name, (tool, step_id))
        return found

    def _call(self, params: Json, key: str) -> Answer:
        name, args = params.get("name"), {} if params.get("arguments") is None else params["arguments"]
        if others := sorted(params.keys() - {"name", "arguments", "_meta"}):
            raise BadArgument(f"params.{others[0][:100]}", "a call has only a name and arguments")
        if not (isinstance(name, str) and isinstance(args, dict)):
            raise BadArgument("params", "it needs a tool's name, and its arguments as an object")
        if (allowed := self._allowed().get(name)) is None:
            raise self._router.not_allowed(f"the tool {shown(name)}")
        tool, step_id = allowed
        if not tool.writes:
            tool.check(args)
            return self._read(tool, args)
        return self._write(Wanted(step_id, tool, self._router.endpoint, self._router.priced(tool, args), key))


def _own(result: Json) -> Answer:
    return Answer.of("replayed", json_reply(200, result))


def _listed(tool: ToolAction) -> Json:
    """Give the pinned definition, with the admin's class for hints. A rehearsed result could fit no output schema."""
    listed = tool.listed | {"annotations": {"readOnlyHint": not tool.writes}}
    return {part: value for part, value in listed.items() if not (tool.writes and part == "outputSchema")}


def _as_response(answer: Answer, request_id: object) -> Answer:
    """Put a result, or one of the gateway's errors, into a response to this request."""
    assert isinstance(answer.body, bytes)
    if not answer.body:
        return answer
    body = json.loads(answer.body)
    if answer.status == 200:
        said = {"result": body | {"resultType": "complete"}}
    else:
        code, message = body["error"]["code"], body["error"]["message"]
        said = {"error": {"code": _CODES.get(code, answer.status), "message": message, "data": {"code": code}}}
    return replace(answer, body=json_reply(200, {"jsonrpc": "2.0", "id": request_id} | said).body)
