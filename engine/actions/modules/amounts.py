"""Price a command by the names of its arguments, since no manifest has a price."""

from collections.abc import Iterator, Mapping
from typing import Any

from engine.actions.pricing import names_a_currency, read_money, sum_money, unit_of, with_plain_amounts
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


def stated_by_names(args: Json, schema: Json, money: Money | None) -> Json:
    """Return the arguments with plain amounts, and with the priced currency if the command takes one and has none."""
    plain: Json = _plain(args, schema)
    if money is None or any(map(names_a_currency, args)):
        return plain
    return plain | {name: money.currency for name in schema["properties"] if names_a_currency(name)}


def _plain(value: Any, schema: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item, _part(schema, "items")) for item in value]
    if not isinstance(value, Mapping):
        return value
    declared = _part(schema, "properties")
    return {
        name: with_plain_amounts(child, [], _part(declared, name))
        if unit_of(name)
        else _plain(child, _part(declared, name))
        for name, child in value.items()
    }


def _part(schema: Any, name: str) -> Any:
    return schema.get(name) if isinstance(schema, dict) else None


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
