"""Work out which action a program's request is, and which entry of its pin allows that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from engine.actions.incoming import JSON, Incoming, Reader, Routed
from engine.actions.protocol import Action, BadArgument, Endpoint
from engine.actions.requests import fixed_headers
from engine.core.data import Json
from engine.gateway.answers import Answered, refusal
from engine.gateway.headers import headers_to_send
from engine.gateway.session import Session
from engine.planning.plan import Item
from engine.planning.programs import routed_actions
from engine.workflow.keys import WRITING_METHODS
from engine.workflow.nodes import EntryNode


@dataclass(frozen=True)
class Wanted:
    """A priced call that an entry names. `key` is the program's Idempotency-Key, and `cost` the most a model's is."""

    step_id: int
    action: Action
    endpoint: Endpoint
    item: Item
    key: str
    cost: int = 0
    currency: str = ""


class Router:
    """The entries of a session that are about one connection. With none, nothing of it may be read or written."""

    def __init__(self, session: Session, connection: str) -> None:
        self._session = session
        self.entries = {
            step_id: node
            for step_id, node in session.entries.items()
            if (planned := session.plan.node(node.id)) and connection in planned.uses.values()
        }
        if not self.entries or connection not in session.setup.endpoints:
            advice = "A new run can name it, with --read, --rehearse or --allow of `planpin exec`, or in its node."
            raise refusal("not_allowed", f'The pin does not name the connection "{connection[:100]}". {advice}')
        self.endpoint = session.setup.endpoints[connection]

    def actions_at(self, request: Incoming) -> list[Routed]:
        """Find the actions whose route this is. One that writes is never taken for a read."""
        method = "GET" if request.method == "HEAD" else request.method  # servers answer both with the same code
        known = routed_actions(self._session.setup.catalog, self.endpoint.provider)
        found = [action for action in known if action.is_route_of(method, request.segments)]
        return [action for action in found if action.writes] or found

    def headers(self, request: Incoming, named: Json | None = None) -> dict[str, str]:
        return headers_to_send(request.headers, named or {}, fixed_headers(self.endpoint))

    def headers_of_read(self, request: Incoming) -> dict[str, str]:
        """Choose a read's headers. It may carry one that any entry of the connection names."""
        pairs = (pair for node in self.entries.values() for pair in node.headers.items())
        return self.headers(request, {name: value for name, value in pairs if request.headers.get(name) == value})

    def step_of(self, action: Action, request: Incoming | None = None) -> int | None:
        """Find the first entry that allows an action, or for one of HTTP's own, this request of it."""
        for step_id, node in self.entries.items():
            planned = self._session.plan.node(node.id)
            if planned and action.id in planned.uses and (node.kind != "path" or (request and _fits(node, request))):
                return step_id
        return None

    def recognise(self, request: Incoming, actions: list[Routed], read: Reader) -> tuple[int, Action, Json]:
        """Read a write. A request to an action's route is that action, whatever path entry would also match it."""
        if actions:
            self.headers(request)
            return self._as_action(request, actions, read)
        action = self._session.setup.catalog.get(f"http.{request.method}")
        step_id = self.step_of(action, request) if action and request.method in WRITING_METHODS else None
        if action is None or step_id is None:
            raise self.not_allowed(f"{request.method[:20]} {request.clean_path[:200]}")
        headers = self.headers(request, self.entries[step_id].headers)
        return step_id, action, {"path": request.clean_path} | dict(_parts(request, headers))

    def _as_action(self, request: Incoming, actions: list[Routed], read: Reader) -> tuple[int, Action, Json]:
        mistakes = []
        for action in actions:
            if (step_id := self.step_of(action)) is not None:
                try:
                    action.check(args := action.arguments_of(request, read))
                    return step_id, action, args
                except BadArgument as mistake:
                    mistakes.append(mistake)
        raise mistakes[0] if mistakes else self.not_allowed(actions[0].id)

    def not_allowed(self, what: str) -> Answered:
        return refusal("not_allowed", f'The pin does not allow {what} on "{self.endpoint.name}".')

    def priced(self, action: Action, args: Json) -> Item:
        action.check(args)
        money = action.price(args, self._session.workflow.currency)
        return Item(0, args, action.count(args), money, action.recipient(args))


def _fits(node: EntryNode, request: Incoming) -> bool:
    pattern = node.path.removesuffix("/").split("/")[1:]
    if len(pattern) != len(request.segments):
        return False
    same_path = all(part in ("*", given) for part, given in zip(pattern, request.segments, strict=True))
    return same_path and all(request.headers.get(name, value) == value for name, value in node.headers.items())


def _parts(request: Incoming, headers: dict[str, str]) -> Iterator[tuple[str, Any]]:
    if request.data is not None:
        yield "form" if request.is_form else "body", request.data
        if not request.is_form and request.content_type != JSON:
            headers = headers | {"content-type": request.content_type}
    if request.query_fields:
        yield "query", request.query_fields
    if headers:
        yield "headers", headers
