"""The action that runs a custom HTTP definition."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator

from engine.actions.accepted import follow_location, has_location, is_accepted, outcome_of_accepted
from engine.actions.addresses import check_path, join_path
from engine.actions.answers import (
    BAD_ITEM,
    Setback,
    Stop,
    code_in,
    fault_in,
    fault_of_no,
    meaning_of_refusal,
    message_in,
    setback_of_fault,
)
from engine.actions.arguments import check_against, in_few_words, list_length, refuse_others
from engine.actions.bodies import value_at
from engine.actions.custom.definition import Lookup, read_definition
from engine.actions.custom.incoming import arguments_in, path_values
from engine.actions.custom.placeholders import EFFECT_KEY, fill, fill_path, names_in
from engine.actions.hazards import DELETES, Hazards
from engine.actions.incoming import Incoming, Reader, Routed
from engine.actions.paging import Paging, each_page, read_pages, refuse_first_page
from engine.actions.pricing import declared_money
from engine.actions.protocol import (
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Settling,
    Succeeded,
    Unknown,
)
from engine.actions.requests import (
    Request,
    accepted_body,
    encode_fields,
    perform,
    successful_body,
    wire_text,
    with_query,
)
from engine.actions.secrets import safe_cause
from engine.core.data import Json, data_digest, dumps
from engine.core.sizes import Money

_CONTENT_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}


class CustomHttpAction(Routed):
    def __init__(self, action_id: str, definition: Json) -> None:
        self._spec = spec = read_definition(action_id, definition)
        self.id, self.provider = action_id, action_id.partition(".")[0]
        self.summary, self.noun, self.schema = spec.summary, (spec.noun[0], spec.noun[1]), spec.arguments
        self.action_class, self.notes = spec.action_class, tuple(f"{action_id}: {note}" for note in spec.open_points)
        if not self.writes and "noun" not in spec.model_fields_set:  # it may make a call for each page
            self.noun = ("read", "reads")
        self.key_lifetime_s = spec.idempotency.lifetime_s if spec.idempotency else 0
        self.version = data_digest(spec.model_dump(mode="json", exclude_defaults=True, exclude={"summary", "review"}))
        self._validator = Draft202012Validator(spec.arguments)
        self.unit_is_stated = spec.price is not None
        self._in_path = names_in(spec.path)

    def check(self, args: Arguments) -> None:
        if not self.schema.get("additionalProperties"):  # an argument that nobody declared could move money unpriced
            refuse_others(args, self._spec.declared)
        check_against(self.schema, self._validator, args, self._as_sent)
        self._request("", Call("key", dict(args)))

    def count(self, args: Arguments) -> int:
        return 1 if self._spec.count is None else list_length(args, self._spec.count)

    def price(self, args: Arguments, currency: str) -> Money | None:
        return self._spec.price.of(args, currency) if self._spec.price else None

    def recipient(self, args: Arguments) -> str:
        return in_few_words(args.get(self._spec.recipient)) if self._spec.recipient else ""

    def recipients(self, args: Arguments) -> list[str]:
        named = args.get(self._spec.recipient) if self._spec.recipient else None
        return [in_few_words(each) for each in named] if isinstance(named, list) else []

    def hazards(self, args: Arguments) -> Hazards:
        return DELETES if self._spec.method == "DELETE" else super().hazards(args)

    def unpriced_money(self, args: Arguments) -> list[str]:
        """Name the money fields. A declared amount counts even if left out: to some services that means all of it."""
        return declared_money(self._spec.declared) or super().unpriced_money({"fixed": self._spec.fixed, "given": args})

    def is_route_of(self, method: str, segments: tuple[str, ...]) -> bool:
        return method == self._spec.method and path_values(self._spec.path, segments) is not None

    def arguments_of(self, request: Incoming, read: Reader) -> Json:
        return arguments_in(self._spec, request)

    def answer(self, args: Json, result: Any) -> Any:
        test = self._spec.success
        if test is None or not isinstance(result, dict) or value_at(result, test.path) is not None:
            return result
        said: Any = test.succeeded[0]
        for name in reversed(test.path.split(".")):
            said = {name: said}
        return result | said

    def _as_sent(self, args: Json, money: Money | None = None) -> Json:
        return self._spec.price.stated_in(args, self.schema, money) if self._spec.price else args

    def _request(self, base_url: str, call: Call) -> Request:
        spec, given = self._spec, self._as_sent(call.args, call.money)
        values = given | {EFFECT_KEY: call.key}
        given = given | {name: _joined(given[name], by, name) for name, by in spec.joined.items() if name in given}
        path = fill_path(spec.path, values | given)
        check_path(path)
        fields = {name: value for name, value in given.items() if name not in self._in_path} | fill(spec.fixed, values)
        has_body = spec.method not in ("GET", "DELETE")
        query = {name: fields.pop(name) for name in list(fields) if name in spec.query or not has_body}
        headers, body = {spec.idempotency.header.lower(): call.key} if spec.idempotency else {}, None
        if has_body:
            headers["content-type"] = _CONTENT_TYPES[spec.encoding]
            body = (dumps(fields) if spec.encoding == "json" else encode_fields(fields, "args")).encode()
        url = with_query(join_path(base_url, path), query)
        return Request(spec.method, url, headers, body, self.writes, idempotent=bool(spec.idempotency))

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        try:
            request = self._request(endpoint.base_url, call)
            return self._write(endpoint, request) if self.writes else self._read(endpoint, request)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome

    def _read(self, endpoint: Endpoint, request: Request) -> Outcome:
        paging = Paging.from_json(self._spec.paging)
        if paging and request.method == "GET":
            body = read_pages(endpoint, request, paging)
        else:
            reply = perform(endpoint, request)[1]
            body = accepted_body(endpoint, reply, writes=False)
            if paging:
                advice = 'Only a GET is paged. To read one page, set "paging" to false in the action\'s definition.'
                refuse_first_page(endpoint, body, reply.headers, advice)
        return self._standing(endpoint, body) or Failed(_undecided(endpoint, body), code="unreadable")

    def _write(self, endpoint: Endpoint, request: Request) -> Outcome:
        url, reply = perform(endpoint, request)
        body = successful_body(endpoint, reply, writes=True)
        outcome = self._standing(endpoint, body, reply.status)
        if is_accepted(reply.status):
            accepted = outcome_of_accepted(endpoint, url, reply, body)
            if self._spec.success is None and isinstance(outcome, Succeeded):
                return accepted
            if outcome is None and isinstance(accepted, Settling):  # what the admin listed comes first
                return accepted
        return outcome or Unknown(_undecided(endpoint, body), resend=False)

    def _standing(self, endpoint: Endpoint, body: Any, status: int = 200) -> Succeeded | Settling | Setback | None:
        """Judge a call by its answer's body. A value that the admin did not list may be an unforeseen "pending"."""
        test = self._spec.success
        state = value_at(body, test.path) if test else None
        if test and _among(state, test.settling):
            return Settling(body)
        if test and state is not None and _among(state, test.failed):
            # Only a value that the admin listed as final can end the doubt left by an earlier call.
            code = code_in(body) or in_few_words(state)
            cause = f"{endpoint.name} says that the call failed: {safe_cause(dumps(body), endpoint.secret)}"
            refused, said = meaning_of_refusal(BAD_ITEM, code).items_fault, message_in(body, endpoint.secret)
            return Failed(cause, conclusive=True, code=code, refused=refused, message=said)
        denied = test and state is False and not _among(state, test.succeeded)
        fault = fault_of_no(body) if denied else fault_in(body, status, writes=self.writes)
        if fault:
            return setback_of_fault(endpoint, fault, body, status, writes=self.writes)
        return Succeeded(body) if test is None or _among(state, test.succeeded) else None

    def look_up(self, endpoint: Endpoint, call: Call) -> Succeeded | Settling | Failed | None:
        lookup, values = self._spec.lookup, self._as_sent(call.args, call.money) | {EFFECT_KEY: call.key}
        if lookup is None:
            return None
        try:
            url = with_query(join_path(endpoint.base_url, fill_path(lookup.path, values)), fill(lookup.query, values))
            wanted = fill(lookup.match, values)
            for record in _records(endpoint, Request("GET", url), lookup):
                if all(value_at(record, path) == value for path, value in wanted.items()):
                    return _if_final(self._standing(endpoint, record))
        except (BadArgument, Stop):
            pass
        return None

    def follow(self, endpoint: Endpoint, call: Call, result: Any) -> Succeeded | Settling | Failed | Unknown | None:
        if not has_location(result):
            return self.look_up(endpoint, call)
        if self._spec.success is None:
            return follow_location(endpoint, call, result)
        return follow_location(endpoint, call, result, lambda body: _if_final(self._standing(endpoint, body)))

    def undo(self, call: Call, result: Any) -> tuple[str, Json] | None:
        if self._spec.undo is None:
            return None
        values = self._as_sent(call.args, call.money) | {EFFECT_KEY: call.key, "result": result}
        try:
            return self._spec.undo.action, fill(self._spec.undo.args, values)
        except BadArgument:  # the answer lacks what the undo needs
            return None

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        spec = self._spec
        keyed = spec.idempotency or EFFECT_KEY in names_in([spec.path, spec.fixed])
        clue = f"that carries the key {call.key}" if keyed else "with these arguments"
        return f"Look in the records of {endpoint.name} for a {spec.method} to {spec.path} {clue}."


def _records(endpoint: Endpoint, request: Request, lookup: Lookup) -> Iterator[Any]:
    """Yield the records that a lookup finds, a page at a time, so that it reads no further than it must."""
    for page in each_page(endpoint, request, Paging.from_json(lookup.paging) or Paging(max_pages=1)):
        found = value_at(page.body, lookup.items)
        yield from found if isinstance(found, list) else [found]


def _if_final(outcome: Outcome | None) -> Succeeded | Settling | Failed | None:
    """Keep an outcome only if it is about the call itself, and not about the read that asked after it."""
    speaks = outcome.conclusive if isinstance(outcome, Failed) else True
    return outcome if speaks and isinstance(outcome, Succeeded | Settling | Failed) else None


def _undecided(endpoint: Endpoint, body: Any) -> str:
    return f"The answer from {endpoint.name} says neither yes nor no: {safe_cause(dumps(body), endpoint.secret)}"


def _joined(value: Any, separator: str, name: str) -> Any:
    """Join a list, or an object's names and values in turn, into one value: OpenAPI's `explode: false`."""
    if not isinstance(value, list | dict):
        return value
    items = value if isinstance(value, list) else [part for pair in value.items() for part in pair]
    texts = [wire_text(item, name) for item in items]
    if not texts or any(separator in text for text in texts):
        raise BadArgument(name, f'it needs at least one item, and none may hold "{separator}", which separates them')
    return separator.join(texts)


def _among(value: Any, listed: list[Any]) -> bool:
    """Whether a value is in a list, by JSON's rules: true is not 1."""
    return any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in listed)
