"""Read and validate the definition of a custom action."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Literal

from jsonschema import Draft202012Validator, SchemaError
from pydantic import Field

from engine.actions.addresses import check_path
from engine.actions.custom.placeholders import EFFECT_KEY, names_in
from engine.actions.entry_points import installed_providers
from engine.actions.paging import Paging
from engine.actions.pricing import Price
from engine.actions.protocol import ActionClass, BadArgument
from engine.actions.requests import check_header_name
from engine.actions.strict import Strict
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import check_value

ACTION_ID = re.compile(r"[a-z][a-z0-9_-]{0,49}\.[a-z][a-z0-9_]{0,99}")
NEEDS_A_PRICE = "It may move money"
_UNDECLARED = "is not an argument. Declare it under arguments.properties"
EXAMPLE: Json = {
    "summary": "Credit a customer's account.",
    "noun": ["credit", "credits"],
    "method": "POST",
    "path": "/customers/{customer}/credits",
    "arguments": {
        "type": "object",
        "properties": {"customer": {"type": "string"}, "cents": {"type": "integer"}, "currency": {"type": "string"}},
        "required": ["customer", "cents"],
    },
    "fixed": {"reference": "{effect.key}"},
    "class": "compensable",
    "price": {"argument": "cents", "unit": "minor", "currency_argument": "currency"},
    "recipient": "customer",
    "idempotency": {"header": "Idempotency-Key", "lifetime_s": 3600},
    "success": {"path": "state", "succeeded": ["booked"], "settling": ["queued"], "failed": ["refused"]},
    "lookup": {"path": "/customers/{customer}/credits", "items": "credits", "match": {"reference": "{effect.key}"}},
    "undo": {"action": "billing.credit_void", "args": {"credit": "{result.id}"}},
}


class Idempotency(Strict):
    header: str
    lifetime_s: float = Field(gt=0)


class Success(Strict):
    """The values at `path` in an answer that show how a call ended. `false` fails; any other leaves a write unknown."""

    path: str = Field(min_length=1)
    succeeded: list[Any] = Field(min_length=1)
    settling: list[Any] = []
    failed: list[Any] = []


class Lookup(Strict):
    path: str
    query: Json = {}
    items: str = ""
    paging: Any = None
    match: dict[str, str]


class Undo(Strict):
    action: str = Field(min_length=1)
    args: Json


class Definition(Strict):
    summary: str = ""
    noun: list[str] = Field(["call", "calls"], min_length=2, max_length=2)
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
    path: str
    arguments: Json = {"type": "object"}
    query: list[str] = []
    joined: dict[str, Literal[",", " ", "|"]] = {}
    encoding: Literal["json", "form"] = "json"
    fixed: Json = {}
    claimed_class: ActionClass | None = Field(None, alias="class", strict=False)
    price: Price | None = None
    count: str | None = None
    recipient: str | None = None
    idempotency: Idempotency | None = None
    success: Success | None = None
    lookup: Lookup | None = None
    undo: Undo | None = None
    paging: Any = None
    review: list[str] = []

    @property
    def action_class(self) -> ActionClass:
        return self.claimed_class or (ActionClass.READ if self.method == "GET" else ActionClass.IRREVERSIBLE)

    @property
    def open_points(self) -> list[str]:
        """The points of `review` that still hold: a price settles the one that asked for it."""
        return [point for point in self.review if not (self.price and point.startswith(NEEDS_A_PRICE))]

    @property
    def declared(self) -> Json:
        properties: Json = self.arguments.get("properties", {})
        return properties


def read_definition(action_id: str, definition: Any) -> Definition:
    """Parse and validate a definition. Raise `Invalid` with every mistake."""
    if problems := check_value(definition, ""):
        raise Invalid(problems)
    read = Definition.read(definition, "")
    mistakes = [*_id_mistakes(action_id), *_schema_mistakes(read)]
    mistakes = mistakes or [*_request_mistakes(read), *_name_mistakes(read), *_consistency_mistakes(read)]
    if mistakes:
        raise Invalid(Problem(place, f"{cause}.") for place, cause in mistakes)
    return read


def _id_mistakes(action_id: str) -> Iterator[tuple[str, str]]:
    if not ACTION_ID.fullmatch(action_id):
        yield "id", "it must read provider.verb, in lower-case letters, digits and underscores"
    spellings = {action_id, action_id.replace(".", "_")}
    for provider in installed_providers():
        if any(spellings & action.spellings() for action in provider.actions):
            yield "id", f"the provider {provider.name} already has an action of this name"


def _schema_mistakes(read: Definition) -> Iterator[tuple[str, str]]:
    try:
        Draft202012Validator.check_schema(read.arguments)
    except SchemaError as error:
        yield ".".join(map(str, ["arguments", *error.path])), f"it is not JSON Schema: {error.message[:200]}"
    if read.arguments.get("type") != "object":
        yield "arguments", 'its "type" must be "object"'
    if _has_reference(read.arguments):
        yield "arguments", "$ref is not followed; write the schema out in its place"


def _has_reference(schema: Any) -> bool:
    if isinstance(schema, dict):
        named = any(isinstance(schema.get(key), str) for key in ("$ref", "$dynamicRef"))
        return named or any(map(_has_reference, schema.values()))
    return isinstance(schema, list) and any(map(_has_reference, schema))


def _request_mistakes(read: Definition) -> Iterator[tuple[str, str]]:
    checks: list[Callable[[], object]] = [lambda: check_path(read.path), lambda: Paging.from_json(read.paging)]
    if idempotency := read.idempotency:
        checks.append(lambda: check_header_name(idempotency.header, "idempotency.header"))
    if lookup := read.lookup:
        checks += [lambda: check_path(lookup.path, "lookup.path"), lambda: Paging.from_json(lookup.paging)]
    for check in checks:
        try:
            check()
        except BadArgument as error:
            yield error.name, error.cause
    if read.paging and (read.method != "GET" or read.action_class != ActionClass.READ):
        yield "paging", "only a GET that is a read can be paged"


def _name_mistakes(read: Definition) -> Iterator[tuple[str, str]]:
    lookup, price = read.lookup, read.price
    named: dict[str, list[Any]] = {
        "query": read.query,
        "joined": list(read.joined),
        "count": [read.count],
        "recipient": [read.recipient],
        "price.argument": [price and price.argument.partition(".")[0]],
        "price.currency_argument": [price and price.currency_argument],
    }
    for place, names in named.items():
        yield from ((place, f'"{name}" {_UNDECLARED}') for name in names if name and name not in read.declared)
    templates = {
        "path": read.path,
        "fixed": read.fixed,
        "lookup": lookup and [lookup.path, lookup.query, lookup.match],
        "undo.args": read.undo and read.undo.args,
    }
    for place, template in templates.items():
        for name in sorted(names_in(template) - {EFFECT_KEY, *read.declared}):
            if not (place == "undo.args" and name.startswith("result.")):
                yield place, f"{{{name}}} {_UNDECLARED}"
    for name in sorted(read.fixed.keys() & read.declared.keys()):
        yield "fixed", f'"{name}" is an argument too, and can be only one of the two'


def _consistency_mistakes(read: Definition) -> Iterator[tuple[str, str]]:
    """Yield the mistakes where a definition claims something of its action that cannot hold."""
    if read.action_class == ActionClass.READ:
        if read.method not in ("GET", "POST"):
            yield "class", f"a {read.method} is not a read"
        for place in ("price", "count", "idempotency", "lookup", "undo"):
            if getattr(read, place):
                yield place, "a read has none; give the action another class"
    elif read.action_class != ActionClass.IRREVERSIBLE and not read.undo:
        yield "undo", f"an action that is {read.action_class} needs one"
    if read.price and not (read.price.currency or read.price.currency_argument):
        yield "price", 'it needs "currency_argument", or "currency" if the service has only one'
    elif read.price and not read.price.currency_argument and "currency" in read.declared:
        yield "price", 'the argument "currency" could change what is sent; name it in "currency_argument"'
    if read.success and read.success.settling and not read.lookup:
        yield "success.settling", "it needs a lookup, by which the call is followed to its end"
    if read.lookup and EFFECT_KEY not in names_in(read.lookup.match):
        yield "lookup.match", f"it must use {{{EFFECT_KEY}}}, or another call's record could pass for this one's"
    if read.lookup and not read.idempotency and EFFECT_KEY not in names_in([read.path, read.fixed]):
        yield "lookup", f'the call never sends {{{EFFECT_KEY}}}; put it in "fixed", or name an idempotency header'
