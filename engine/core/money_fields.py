"""Find the fields that are named like money."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from engine.core.data import printable
from engine.core.values import snake_case

_MONEY = re.compile("amount|cents|price|currenc(?:y|ies)")
_LOOK_ALIKES = re.compile("(?<![a-z])(?:concurrenc|paramount|(?:ac|des|per|re)cents)")


def money_fields(value: Any) -> list[str]:
    """List the names, at any depth, that contain amount, cents, price or currency."""
    return [printable(name, 60) for name in dict.fromkeys(_names(value)) if is_named_like_money(name)]


@lru_cache(maxsize=4096)
def is_named_like_money(name: str) -> bool:
    return bool(_MONEY.search(_LOOK_ALIKES.sub("", snake_case(name))))


def _names(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from value
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        if not isinstance(child, str | int):
            yield from _names(child)
