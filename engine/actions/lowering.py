"""Rewrite a call's arguments so that it moves less money."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from engine.actions.protocol import Action, BadArgument
from engine.core.data import Json
from engine.core.money import format_money, major_text
from engine.core.sizes import Money

_MOST_TRIES = 1_000


def with_amount(action: Action, args: Json, money: Money) -> Json:
    """Change the one argument that sets a call's price, in the spelling that it had. Raises `BadArgument` if none does.

    The action itself prices each try, so this serves any action, and what it returns costs exactly `money`.
    """
    tries: Iterator[Json] = islice(_with_one_changed(args, money), _MOST_TRIES)
    for changed in tries:
        with suppress(BadArgument):
            if action.price(changed, money.currency) == money:
                action.check(changed)
                return changed
    raise BadArgument("amount", f"no one argument of {action.id} can be set to make it {format_money(*money)}")


def _with_one_changed(value: Any, money: Money) -> Iterator[Any]:
    major = major_text(*money)
    if isinstance(value, dict):
        for name, child in value.items():
            yield from (value | {name: changed} for changed in _with_one_changed(child, money))
    elif isinstance(value, list):
        for place, child in enumerate(value):
            yield from ([*value[:place], changed, *value[place + 1 :]] for changed in _with_one_changed(child, money))
    elif isinstance(value, str) and any(map(str.isdigit, value)):
        yield from (major, str(money.minor))
    elif type(value) in (int, float):
        yield money.minor
        yield int(float(major)) if float(major).is_integer() else float(major)
