"""Read the body of an answer as data that can be stored."""

import json
import math
import re
from typing import Any

from engine.actions.secrets import hide, may_hold
from engine.actions.transport import Reply
from engine.core.limits import NESTING
from engine.core.values import read_float

_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.IGNORECASE)


def _finite(text: str) -> float | str:
    number = read_float(text)
    return number if math.isfinite(number) else text


# JSON has no NaN or Infinity and the store refuses them, so they stay text, which no price accepts.
_decode = json.JSONDecoder(parse_constant=str, parse_float=_finite).decode


def parse_json(text: str, secret: str) -> Any:
    """Parse JSON and hide the secret in it. Raise ValueError with a readable cause."""
    too_deep = ValueError(f"it is nested deeper than the limit of {NESTING}")
    try:
        value = _decode(text)
    except RecursionError:
        raise too_deep from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(NESTING):
        if not level:
            break
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return hide(value, secret) if may_hold(text, secret) else value


def text_of(reply: Reply, errors: str = "replace") -> str:
    named = _CHARSET.search(reply.headers.get("Content-Type", ""))
    try:
        return reply.body.decode(named[1] if named else "utf-8", errors).removeprefix("\ufeff")
    except LookupError:
        return reply.body.decode(errors=errors)


def body_of(reply: Reply, secret: str) -> Any:
    """Read a reply's body as JSON, text or None. Raise ValueError if it is not what it claims to be."""
    text = text_of(reply, "strict")
    if not text or text.isspace():
        return None
    claims_json = "json" in reply.headers.get("Content-Type", "")
    if claims_json or text.lstrip()[0] in "{[":
        try:
            return parse_json(text, secret)
        except ValueError:
            if claims_json:
                raise
    return hide(text, secret)


def value_at(value: Any, path: str) -> Any:
    """Follow a dotted path, in which a number indexes a list (-1 is its end). Null if the path is not there."""
    for step in path.split(".") if path else ():
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value
