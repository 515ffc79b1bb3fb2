"""Price a command by the names of its arguments, since no manifest has a price."""

from collections.abc import Iterator, Mapping
from typing import Any

from engine.actions.pricing import names_a_currency, read_money, sum_money, unit_of
from engine.actions.protocol import Arguments, BadArgument
from engine.core.data import Json
from engine.core.sizes import Money
from engine.workflow.unknown import NotKnown

_SCALARS = ("string", "number", "integer", "boolean")


def price_by_names(args: Arguments, declared: Json, default_currency: str) -> Money | None:
    readable = {}
    for name in args:
        try:
            readable[name] = args[name]
        except NotKnown:
            # A plain value that is not known yet leaves the price known. The gate prices it again as it turns out.
            if unit_of(name) or declared.get(name, {}).get("type") not in _SCALARS:
                raise
    currency_unknown = any(names_a_currency(name) and name not in readable for name in args)
    if currency_unknown and any(_amounts(readable, [default_currency], "")):
        raise NotKnown
    return sum_money(_amounts(readable, [default_currency], ""), "amount")


def _amounts(value: Any, currencies: list[Any], prefix: str) -> Iterator[Money]:
    """Yield each amount, in the currency named beside it, or else in that of the nearest object around it."""
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _amounts(item, currencies, f"{prefix}{place}.")
    elif isinstance(value, Mapping):
        currencies = [child for name, child in value.items() if names_a_currency(name)] or currencies
        for name, child in value.items():
            if unit := unit_of(name):
                money, *others = {read_money(child, unit, currency, prefix + name) for currency in currencies}
                if others:
                    raise BadArgument(prefix + name, "two currencies are named beside it")
                yield money
            else:
                yield from _amounts(child, currencies, f"{prefix}{name}.")
