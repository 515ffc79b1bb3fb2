"""Read the definitions of tools that a server lists, and say how two of them differ."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for

from engine.core.data import Json, printable, sorted_dumps
from engine.core.values import check_value, members

# What a pin binds, each with its name for people. Icons and `_meta` say nothing of what a call does.
_PARTS = {
    "name": "name",
    "title": "title",
    "description": "description",
    "inputSchema": "arguments",
    "outputSchema": "result",
    "annotations": "hints",
}
_NAME = re.compile(r"[A-Za-z0-9_./-]{1,99}")


class Listing(NamedTuple):
    """A server's tools. `tools` can be actions, by name. `left_out` has a sentence for each other one."""

    tools: dict[str, Json]
    left_out: list[str]


def definition_of(listed: Any) -> Json:
    return {part: listed[part] for part in _PARTS if listed.get(part) is not None} if isinstance(listed, dict) else {}


def changed_parts(before: Json, after: Json) -> list[str]:
    return [word for part, word in _PARTS.items() if sorted_dumps(before.get(part)) != sorted_dumps(after.get(part))]


def read_listing(listed: list[Any]) -> Listing:
    listing, definitions = Listing({}, []), [definition_of(each) for each in listed]
    times = Counter(str(definition.get("name")) for definition in definitions)
    for definition in definitions:
        name = str(definition.get("name"))
        if cause := "the server lists it twice" if times[name] > 1 else _why_unusable(definition):
            listing.left_out.append(f'The tool "{printable(name, 100)}" was left out: {cause}.')
        else:
            listing.tools[name] = definition
    return listing


def validator_class(schema: Json) -> Any:
    return validator_for(schema, default=Draft202012Validator)


def _why_unusable(definition: Json) -> str:
    name, schema = definition.get("name"), definition.get("inputSchema")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return "its name must be at most 99 letters, digits, dots, slashes, hyphens and underscores"
    if problems := check_value(definition, ""):
        return problems[0].cause.removesuffix(".")
    if not isinstance(schema, dict) or schema.get("type") != "object" or not isinstance(schema.get("$schema", ""), str):
        return "its arguments are not described as an object"
    try:
        validator_class(schema).check_schema(schema)
    except (SchemaError, ValueError) as error:
        return f"its arguments are not JSON Schema: {printable(str(error).partition(chr(10))[0], 200)}"
    if not all(_is_inside(schema, reference) for reference in _references(schema)):
        return "its schema refers to something outside itself, which is never fetched"
    return ""


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("$ref", "$dynamicRef", "$recursiveRef") if isinstance(value.get(key), str))
    for inner in members(value).values():
        if isinstance(inner, dict) and isinstance(inner.get("$id"), str):
            yield ""  # it would change what the references under it point at
        yield from _references(inner)


def _is_inside(schema: Any, reference: str) -> bool:
    start, *steps = unquote(reference).split("/")
    for step in steps:
        inner = members(schema)
        schema = {str(key): value for key, value in inner.items()}.get(step.replace("~1", "/").replace("~0", "~"))
    return start == "#" and isinstance(schema, dict | bool)
