"""The `{name}` placeholders of a definition: an argument, `{effect.key}`, or `{result.FIELD}`."""

import re
from typing import Any
from urllib.parse import quote

from engine.actions.bodies import value_at
from engine.actions.protocol import BadArgument
from engine.actions.requests import wire_text
from engine.core.data import Json
from engine.core.values import members

EFFECT_KEY = "effect.key"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def names_in(template: Any) -> set[str]:
    if isinstance(template, str):
        return set(PLACEHOLDER.findall(template))
    return {name for child in members(template).values() for name in names_in(child)}


def _value(name: str, values: Json) -> Any:
    value = values[name] if name in values else value_at(values, name)
    if value is None or value == "":  # an empty id would turn /orders/{id} into all of /orders/
        raise BadArgument(name, "it is empty")
    return value


def fill(template: Any, values: Json) -> Any:
    """Fill the placeholders in a template. Text that is one placeholder keeps the value's type."""
    if isinstance(template, dict):
        return {key: fill(child, values) for key, child in template.items()}
    if isinstance(template, list):
        return [fill(child, values) for child in template]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return _value(whole[1], values)
    return PLACEHOLDER.sub(lambda found: wire_text(_value(found[1], values), found[1]), template)


def fill_path(path: str, values: Json) -> str:
    return PLACEHOLDER.sub(lambda found: quote(wire_text(_value(found[1], values), found[1]), safe=""), path)
