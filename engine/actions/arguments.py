"""Read and check single arguments of an action. Each function raises `BadArgument`."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from engine.actions.protocol import Arguments, BadArgument
from engine.core.data import Json, dumps, printable
from engine.core.values import is_whole, nearest, shown

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_SCHEMA_KINDS = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
}


def kind_of(value: Any) -> str:
    kinds = {type(None): "null", bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}
    return kinds.get(type(value), "an object")


def sendable_text(value: Any, name: str) -> str:
    """Return a value as text that can be sent. A number is written out, since a table's cell may be either."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadArgument(name, f"it must be text, not {kind_of(value)}")
    text = str(value)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise BadArgument(name, "it holds a lone surrogate, which cannot be sent") from None
    return text


def in_few_words(value: Any) -> str:
    return "" if value is None else printable(value if isinstance(value, str) else dumps(value), 200)


def optional_text(args: Arguments, name: str) -> str:
    value = args.get(name)
    return "" if value is None else sendable_text(value, name)


def required_text(args: Arguments, name: str) -> str:
    text = optional_text(args, name)
    if not text.strip():
        raise BadArgument(name, "it is required")
    return text


def optional_object(args: Arguments, name: str) -> Arguments:
    value = args.get(name)
    if value is None:
        return {}
    if not hasattr(value, "items"):
        raise BadArgument(name, f"it must be an object, not {kind_of(value)}")
    found: Arguments = value
    return found


def list_length(args: Arguments, name: str) -> int:
    records = args.get(name)
    if not isinstance(records, list) or not records:
        raise BadArgument(name, "it must be a list of at least one item")
    return len(records)


def whole_number(args: Arguments, name: str, default: int, *, least: int = 1) -> int:
    value = args.get(name)
    if value is None:
        return default
    if not is_whole(value) or value < least:
        raise BadArgument(name, f"it must be a whole number, {least} or more")
    return int(value)


@lru_cache(maxsize=1024)
def near_miss(name: str, known: frozenset[str], cutoff: float = 0.8) -> str | None:
    return nearest(name, sorted(known), cutoff)


def refuse_others(args: Arguments, known: Collection[str], prefix: str = "") -> None:
    for name in args:
        if name not in known:
            near = near_miss(name, frozenset(known))
            hint = f'did you mean "{near}"?' if near else f"the known ones are {', '.join(sorted(known))}"
            raise BadArgument(prefix + name, f"there is no such key; {hint}")


def schema_types(schema: Json) -> list[str]:
    types = schema.get("type", [])
    return types if isinstance(types, list) else [types]


def check_against(schema: Json, validator: "Validator", args: Arguments, as_sent: Callable[[Json], Json]) -> None:
    """Check arguments, as they are sent, against a JSON Schema. A missing one is named while others are not known."""
    from jsonschema.exceptions import best_match  # it is slow to import, and most runs need none

    for name in schema.get("required", ()):
        if name not in args:
            raise BadArgument(name, "it is required")
    if mistake := best_match(validator.iter_errors(as_sent(dict(args)))):
        cause = mistake.message
        if mistake.validator == "type" and isinstance(mistake.schema, dict):
            cause = _wrong_type(mistake.instance, schema_types(mistake.schema))
        raise BadArgument(".".join(map(str, mistake.absolute_path)) or "args", printable(cause, 300))


def _wrong_type(value: Any, types: list[str]) -> str:
    wanted = f"it must be {' or '.join(_SCHEMA_KINDS.get(name, str(name)) for name in types)}"
    if value is None:
        return f"{wanted}, not null, which a template gives for a missing field"
    if isinstance(value, str):
        return f"{wanted}, not the text {shown(value)}. A transform can convert it"
    return f"{wanted}, not {shown(value)}"
