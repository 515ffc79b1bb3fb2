"""A price that an admin names: the argument that holds the money, and its unit."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from engine import limits
from engine.actions.protocol import Arguments, BadArgument
from engine.actions.strict import Strict
from engine.planning.money import currency_code, parse_amount, parse_minor
from engine.planning.sizes import Money

Unit = Literal["minor", "major"]


def read_money(amount: Any, unit: Unit, currency: Any, name: str) -> Money:
    try:
        code = currency_code(currency)
    except ValueError as error:
        raise BadArgument("currency", str(error)) from None
    try:
        return Money(parse_minor(amount) if unit == "minor" else parse_amount(amount, code), code)
    except ValueError as error:
        raise BadArgument(name, str(error)) from None


def total_of(amounts: Iterable[Money], name: str) -> Money | None:
    parts = list(amounts)
    currencies, minor = sorted({part.currency for part in parts}), sum(part.minor for part in parts)
    if len(currencies) > 1:
        raise BadArgument(name, f"one call cannot be priced in {' and '.join(currencies)}; make a call for each")
    if minor > limits.SIGNED_INTEGER:
        raise BadArgument(name, f"the amounts add up to more than the limit of {limits.SIGNED_INTEGER:,} minor units")
    return Money(minor, currencies[0]) if parts else None


class Price(Strict):
    """`argument` is a dotted path, in which `*` stands for every item of a list."""

    argument: str = Field(pattern=r"^[^.*]+(\.[^.]+)*$")
    unit: Unit
    currency_argument: str | None = None
    currency: str | None = None

    @field_validator("currency")
    @classmethod
    def _is_a_currency(cls, code: str | None) -> str | None:
        return None if code is None else currency_code(code)

    def of(self, args: Arguments, default_currency: str) -> Money:
        currency = self.currency or default_currency
        if self.currency_argument and self.currency_argument in args:
            currency = args[self.currency_argument]
        found = _amounts(args, self.argument.split("."), "")
        total = total_of((read_money(amount, self.unit, currency, name) for name, amount in found), self.argument)
        if total is None:
            raise BadArgument(self.argument, "there is no amount")
        return total


def _amounts(value: Any, steps: list[str], name: str) -> list[tuple[str, Any]]:
    if not steps:
        return [(name, value)]
    step, rest = steps[0], steps[1:]
    if step == "*":
        if not isinstance(value, list):
            raise BadArgument(name, "it must be a list")
        return [found for place, item in enumerate(value) for found in _amounts(item, rest, f"{name}.{place}")]
    return _amounts(value.get(step) if isinstance(value, Mapping) else None, rest, f"{name}.{step}".lstrip("."))
