"""Every key of the workflow format. The parser's checks and the JSON Schema are both drawn from these tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from engine.core import limits
from engine.core.currency_signs import iso_codes
from engine.core.data import Json
from engine.core.values import is_whole

LONGEST_ID = 200
_DAY_S = 86_400


@dataclass(frozen=True)
class Key:
    wanted: str  # completes "it must be …"
    fits: Callable[[Any], bool]
    schema: Json
    about: str = ""
    required: bool = False
    limits: bool = False  # leaving it out could widen a run, so a near miss of its name is an error
    keys: Mapping[str, "Key"] | None = None

    def __call__(self, about: str, *, required: bool = False, limits: bool = False) -> "Key":
        return replace(self, about=about, required=required, limits=limits)


def _typed(wanted: str, **types: type) -> Key:
    return Key(wanted, lambda value: isinstance(value, tuple(types.values())), {"type": list(types)})


def _whole(least: int, most: int = limits.SIGNED_INTEGER) -> Key:
    wanted = f"a whole number from {least}" + (" up" if most == limits.SIGNED_INTEGER else f" to {most:,}")
    schema = {"type": "integer", "minimum": least, "maximum": most}
    return Key(wanted, lambda value: is_whole(value) and least <= value <= most, schema)


def _seconds(least: float, most: int) -> Key:
    return Key(
        f"a number of seconds from {least} to {most:,}",
        lambda value: (is_whole(value) or isinstance(value, float)) and least <= value <= most,
        {"type": "number", "minimum": least, "maximum": most},
    )


def _one_of(*words: str) -> Key:
    wanted = ", ".join(f'"{word}"' for word in words[:-1]) + f' or "{words[-1]}"'
    return Key(wanted, lambda value: value in words, {"enum": list(words)})


def _method(*methods: str) -> Key:
    return Key(
        _one_of(*methods).wanted,
        lambda value: isinstance(value, str) and value.upper() in methods,
        {"enum": [*methods, *map(str.lower, methods)]},
    )


def _block(**keys: Key) -> Key:
    return replace(OBJECT, keys=keys)


ANY = Key("a value", lambda _: True, {})
TEXT = _typed("text", string=str)
NAME = Key(
    f"text of 1 to {LONGEST_ID} printable characters",
    lambda value: isinstance(value, str) and value.isprintable() and 0 < len(value.strip()) <= LONGEST_ID,
    {"type": "string", "minLength": 1, "maxLength": LONGEST_ID},
)
NAMES = Key(
    "a list of names",
    lambda value: isinstance(value, list) and all(map(NAME.fits, value)),
    {"type": "array", "items": NAME.schema},
)
OBJECT = _typed("an object", object=dict)
OBJECT_OR_TEMPLATE = _typed("an object, or one template that gives an object", object=dict, string=str)
_MINOR = _whole(0)
_CEILING = Key(
    'a whole number from 0 up, or one for each currency, such as {"USD": 50000}',
    lambda value: (
        all(code in iso_codes() and _MINOR.fits(minor) for code, minor in value.items())
        if isinstance(value, dict)
        else _MINOR.fits(value)
    ),
    _MINOR.schema | {"type": ["integer", "object"], "additionalProperties": _MINOR.schema},
)
WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")
METHODS = ("GET", "HEAD", *WRITING_METHODS)

CAPABILITIES = _block(
    max_spend_cents=_CEILING("Ceiling on the whole run, in minor units of each currency.", limits=True),
    providers=NAMES("The providers that actions may belong to.", limits=True),
    allow_irreversible=_typed("true or false", boolean=bool)("False forbids irreversible writes.", limits=True),
    egress_hosts=NAMES("The hosts that http nodes may call. *.example.com matches subdomains.", limits=True),
)("Hard limits that no approval raises.", limits=True)

WORKFLOW = {
    "title": TEXT("What approvers see first."),
    "name": TEXT("Stands for title."),
    "currency": TEXT("The ISO 4217 code for amounts that name none. USD if left out.", limits=True),
    "context": OBJECT("Default inputs."),
    "context_schema": OBJECT("For each input, its type and whether it is required."),
    "capabilities": CAPABILITIES,
    "module_dependency": _block(
        id=NAME("The module, as owner/name.", required=True),
        minimum_version=TEXT("The oldest version that will do."),
    )("The module whose actions this workflow uses."),
    "on_failure": _one_of("stop", "undo")("With undo, a failed run asks to undo its writes.", limits=True),
}

NODE = {
    "id": NAME("Names the node in templates and messages.", required=True),
    "label": TEXT("Shown beside the id."),
    "parent": NAME("An earlier node. If that is skipped, so is this.", limits=True),
    "cond": _typed("a template, a comparison or an object", string=str, object=dict, boolean=bool)(
        "The node runs only if this holds.", limits=True
    ),
    "approval": ANY("With require_human, a person is asked before the node writes.", limits=True),
    "retry": _block(
        max=_whole(0, 100)("Attempts after the first; 0 by default.", limits=True),
        backoff_s=_seconds(0, _DAY_S)("Seconds before the second attempt; 1 by default.", limits=True),
    )("Try again after a failure that may pass."),
}

_CONNECTION = NAME("The connection to use. By default, the one named like the provider.", limits=True)
_INPUT = ANY("A template, or an object of them.", limits=True)
_CODE = TEXT("Python that reads input and assigns output.")
_TIMEOUT = _seconds(0.001, 7 * _DAY_S)("The longest that one attempt may take.", limits=True)
_CALL = {
    "connection": _CONNECTION,
    "action_class": _one_of("read", "reversible", "compensable", "irreversible", "external_send")(
        "A stricter class than the catalog's.", limits=True
    ),
    "for_each": _typed("a template or a list", string=str, array=list, object=dict)(
        "Call once for each item, which is ctx.item.", limits=True
    ),
    "for_each_max_size": _whole(1, limits.FAN_OUT_ITEMS)("The most items that are expected.", limits=True),
    "show": NAMES("The columns of its list that approvers see, the one that names a row first."),
    "once_key": TEXT("Skip a call that any run has already sent with this key.", limits=True),
}
_JUDGED = {
    "connection": _CONNECTION,
    "input_from": _INPUT,
    "judge": _block(
        model=NAME("The model that judges."),
        criteria=TEXT("What the model should accept."),
        code=TEXT('In place of a model: Python that assigns output = {"accept": …, "reason": …}.'),
        max_attempts=_whole(1, 100)("Rejections after which on_cap applies.", limits=True),
        on_cap=_one_of("advance", "hold", "fail")("What happens after the last rejection.", limits=True),
    )("Accepts or rejects the node's output.", limits=True),
}
_MODEL = {"model": NAME("The model's name.", required=True), "system": TEXT("Instructions, with templates.")}
ENTRY = {
    "action": NAME("An action of the catalog, such as stripe.refund_create."),
    "connection": _CONNECTION,
    "method": _method(*WRITING_METHODS)("With path, in place of action."),
    "path": TEXT("Under the connection's address. A * stands for one part."),
    "headers": OBJECT("Headers that the program may send with method and path, each with its value."),
    "count": _whole(1, limits.FAN_OUT_ITEMS)("The most calls."),
    "spend": OBJECT("The most money, in minor units by currency."),
}
_ENTRY_SCHEMA = {name: {"description": key.about, **key.schema} for name, key in ENTRY.items()}
_ENTRIES = Key(
    "a list of objects",
    lambda value: isinstance(value, list) and all(map(OBJECT.fits, value)),
    {"type": "array", "items": {"type": "object", "properties": _ENTRY_SCHEMA, "additionalProperties": False}},
)

NODE_TYPES: dict[str, dict[str, Key]] = {
    "effect": {
        "action_id": NAME("An action of the catalog, such as stripe.charge_create."),
        "provider": NAME("With verb, in place of action_id."),
        "verb": NAME("With provider, in place of action_id."),
        "args": OBJECT_OR_TEMPLATE("The action's arguments."),
        **_CALL,
    },
    "http": {
        "method": _method(*METHODS)("GET if left out. GET and HEAD are reads.", limits=True),
        "path": TEXT("Under the connection's address."),
        "url": TEXT("In place of path: a full address under some connection's."),
        "query": OBJECT_OR_TEMPLATE("The query string's fields.", limits=True),
        "headers": OBJECT_OR_TEMPLATE("More request headers."),
        "body": ANY("Sent as JSON."),
        "paging": _typed("an object or false", object=dict, boolean=bool)(
            "How to read later pages; false for one.", limits=True
        ),
        **_CALL,
    },
    "transform": {"input_from": _INPUT, "code": _CODE},
    "merge": {
        "inputs": NAMES("Earlier nodes. input maps each id to that node's fields.", required=True),
        "code": _CODE,
    },
    "model": {**_MODEL, "prompt": ANY("What the model is asked, with templates."), **_JUDGED},
    "agent": {
        **_MODEL,
        "tools": NAMES("The actions that it may call."),
        "disposition": _one_of("auto", "airlock")("With airlock, a person approves each write.", limits=True),
        "budget": _block(
            max_steps=_whole(1, 10_000)("Model calls in one attempt.", limits=True),
            max_tool_calls=_whole(0, 10_000)("Tool calls in one attempt, and writes in the run.", limits=True),
            max_spend_cents=_CEILING("What its tools may move, in minor units.", limits=True),
            timeout_s=_TIMEOUT,
        )("The agent's bounds.", limits=True),
        **_JUDGED,
    },
    "task": {
        "runner": NAME("A program that an admin has registered.", required=True),
        "max_retries": _whole(1, 100)("How many violations or crashes block the task.", limits=True),
        "timeout_s": _TIMEOUT,
        **_JUDGED,
    },
    "program": {
        "allow": _ENTRIES("The writes and model calls that it may make through the gateway.", limits=True),
        "reads": NAMES("The connections that it may read, besides those that it writes to.", limits=True),
        "rehearse": _typed("true or false", boolean=bool)("List its writes first, in place of allow.", limits=True),
        "writes": NAMES("For a rehearsal: the connections whose writes are listed.", limits=True),
    },
    "wait": {
        "seconds": _typed("a number or a template", integer=int, number=float, string=str)("How long to wait."),
        "until": TEXT("An ISO time with its zone."),
    },
    "subworkflow": {
        "workflow": _typed("a saved name or a workflow", string=str, object=dict)("What to run.", required=True),
        "inputs": OBJECT("Its inputs, with templates.", limits=True),
    },
}
NODE_TYPES["each"] = {
    "for_each": _CALL["for_each"]("The items. Each goes through the nodes, as ctx.item.", required=True, limits=True),
    **{name: _CALL[name] for name in ("for_each_max_size", "show")},
    "once_key": TEXT("Skip each write of an item that any run has already sent with this key.", limits=True),
    "tolerated_failures": _whole(0, 100)("How many of the last 100 items may be refused before it asks.", limits=True),
    "nodes": _typed("a list of nodes", array=list)("What each item goes through, in this order.", required=True),
}
# The types that an `each` may hold, with the keys that they have only there.
_IF_REFUSED = {"if_refused": NAME("An earlier node. This one runs only for the items refused there.", limits=True)}
STAGE_TYPES: dict[str, dict[str, Key]] = {
    **dict.fromkeys(("effect", "http", "transform", "merge", "subworkflow"), _IF_REFUSED),
    "model": {**_IF_REFUSED, **{name: _CALL[name] for name in ("for_each", "for_each_max_size")}},
}
TYPE = _one_of(*NODE_TYPES)("What the node does.", required=True)
