"""Prices a command by the names of its arguments, since no manifest has a price."""

from collections.abc import Iterator, Mapping
from typing import Any

from engine.actions.pricing import Unit, read_money, total_of
from engine.actions.protocol import Arguments
from engine.data import Json
from engine.planning.sizes import Money
from engine.workflow.unknown import NotKnown

UNITS: dict[str, Unit] = {
    "amount": "major",
    "amount_cents": "minor",
    "amount_in_cents": "minor",
    "charge_cents": "minor",
    "cost_cents": "minor",
    "spend_cents": "minor",
    "total_cents": "minor",
}
_SCALARS = ("string", "number", "integer", "boolean")


def price_by_names(args: Arguments, declared: Json, default_currency: str) -> Money | None:
    readable = {}
    for name in args:
        try:
            readable[name] = args[name]
        except NotKnown:
            # A plain value that is not known yet leaves the price known. The gate prices it again as it turns out.
            if name in UNITS or declared.get(name, {}).get("type") not in _SCALARS:
                raise
    if "currency" in args and "currency" not in readable and any(_amounts(readable, default_currency, "")):
        raise NotKnown
    return total_of(_amounts(readable, default_currency, ""), "amount")


def _amounts(value: Any, currency: Any, prefix: str) -> Iterator[Money]:
    """Each amount is in the currency named beside it, or else in that of the nearest object around it."""
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _amounts(item, currency, f"{prefix}{place}.")
    elif isinstance(value, Mapping):
        currency = value.get("currency", currency)
        for name, child in value.items():
            if name in UNITS:
                yield read_money(child, UNITS[name], currency, prefix + name)
            else:
                yield from _amounts(child, currency, f"{prefix}{name}.")
