"""Read a program's request back into the arguments of a custom action."""

import json
import re
from contextlib import suppress
from typing import Any

from engine.actions.custom.definition import Definition
from engine.actions.custom.placeholders import EFFECT_KEY, PLACEHOLDER, names_in
from engine.actions.incoming import Incoming
from engine.actions.protocol import BadArgument
from engine.actions.requests import wire_text
from engine.core.data import Json


def path_values(template: str, segments: tuple[str, ...]) -> dict[str, str] | None:
    """Match a path, in any case, and give what stands in its placeholders. None if it is another path."""
    parts = PLACEHOLDER.split(template.partition("?")[0].strip("/"))
    pattern = "([^/]+)".join(map(re.escape, parts[::2]))
    found = re.fullmatch(pattern, "/".join(segments), re.IGNORECASE)
    return found and dict(zip(parts[1::2], found.groups(), strict=True))


def arguments_in(spec: Definition, request: Incoming) -> Json:
    body = {} if request.data is None else request.data
    if not isinstance(body, dict):
        raise BadArgument("body", "it must be an object")
    in_path = path_values(spec.path, request.segments) or {}
    in_path.pop(EFFECT_KEY, None)
    if both := sorted(in_path.keys() & {*body, *request.query_fields}):
        raise BadArgument(both[0], "it is in the path already")
    texts = in_path | request.query_fields | (body if request.is_form else {})
    args = body | {name: _typed(spec, name, text) for name, text in texts.items()}
    for name in spec.fixed.keys() & args.keys():
        given, fixed = args.pop(name), spec.fixed[name]
        if names_in(fixed) or (given != fixed and not (name in texts and given == wire_text(fixed, name))):
            raise BadArgument(name, "the action sets it, so leave it out")
    return args


def _typed(spec: Definition, name: str, text: Any) -> Any:
    """Give text from a path, a query or a form the type that the schema declares."""
    schema = spec.declared.get(name)
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "array" and isinstance(text, str):
        return text.split(spec.joined[name]) if name in spec.joined else [text]
    if kind in ("integer", "number", "boolean") and re.fullmatch(r"true|false|-?[0-9.]{1,15}", str(text)):
        with suppress(ValueError):
            return json.loads(text)
    return text
