"""Find the arguments that hold money: those that an admin names, or those whose names say so."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, field_validator

from engine.actions.arguments import schema_types
from engine.actions.protocol import Arguments, BadArgument
from engine.actions.strict import Strict
from engine.core import limits
from engine.core.data import Json
from engine.core.money import amount_as_number, bare_amount, currency_code, parse_amount, parse_minor
from engine.core.money_fields import is_named_like_money
from engine.core.sizes import Money
from engine.core.values import plain_name, shown

Unit = Literal["minor", "major"]

_MINOR_NAMES = ("amountcents", "amountincents", "chargecents", "costcents", "spendcents", "totalcents")
_CURRENCY_NAMES = ("currency", "currencycode")
_SUMS = re.compile("total|cost", re.IGNORECASE)


def unit_of(name: str) -> Unit | None:
    """Return the unit that one of the usual names of an amount implies, or None for any other name."""
    plain = plain_name(name)
    return "major" if plain == "amount" else "minor" if plain in _MINOR_NAMES else None


def names_a_currency(name: str) -> bool:
    return plain_name(name) in _CURRENCY_NAMES


def declared_money(properties: Json) -> list[str]:
    """List the paths of the arguments in a JSON Schema that may hold money, a total or a cost included."""
    return [path for path in _leaves(properties, "") if is_named_like_money(path) or _SUMS.search(path)]


def _leaves(properties: Json, prefix: str) -> Iterator[str]:
    for name, schema in properties.items():
        path = prefix + name
        while isinstance(schema, dict) and "items" in schema:
            schema, path = schema["items"], f"{path}.*"
        inner = schema.get("properties") if isinstance(schema, dict) else None
        yield from _leaves(inner, f"{path}.") if inner else [path]


def read_money(amount: Any, unit: Unit, currency: Any, name: str) -> Money:
    try:
        code = currency_code(currency)
    except ValueError as error:
        raise BadArgument("currency", str(error)) from None
    try:
        return Money(parse_minor(amount) if unit == "minor" else parse_amount(amount, code), code)
    except ValueError as error:
        raise BadArgument(name, str(error)) from None


def money_from(args: Arguments, default_currency: str) -> Money:
    """Price a call that has `amount_cents` or `amount`, and perhaps `currency`."""
    if "amount_cents" in args and "amount" in args:
        raise BadArgument("amount", "amount and amount_cents are both given. Keep one.")
    if "amount_cents" not in args and "amount" not in args:
        raise BadArgument("amount", 'it is missing. Give amount_cents (1999) or amount ("19.99").')
    currency = args.get("currency", default_currency)
    if "amount" in args:
        return read_money(args["amount"], "major", currency, "amount")
    return read_money(args["amount_cents"], "minor", currency, "amount_cents")


def sum_money(amounts: Iterable[Money], name: str) -> Money | None:
    parts = list(amounts)
    currencies, minor = sorted({part.currency for part in parts}), sum(part.minor for part in parts)
    if len(currencies) > 1:
        raise BadArgument(name, f"one call cannot be priced in {' and '.join(currencies)}; make a call for each")
    if minor > limits.SIGNED_INTEGER:
        raise BadArgument(name, f"the amounts add up to more than the limit of {limits.SIGNED_INTEGER:,} minor units")
    return Money(minor, currencies[0]) if parts else None


class Price(Strict):
    """Where a call's amount is. `argument` is a dotted path, in which `*` stands for every item of a list."""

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
        total = sum_money((read_money(amount, self.unit, currency, name) for name, amount in found), self.argument)
        if total is None:
            raise BadArgument(self.argument, "there is no amount")
        if not self.currency_argument:
            _refuse_other_currency(args, total.currency)
        return total

    def stated_in(self, args: Json, schema: Json, money: Money | None) -> Json:
        """Return the arguments as they are sent.

        Amounts lose their currency's sign, which a service would not read, and are numbers where the schema wants them.
        The currency that was priced is added, so that the service's own default cannot differ.
        """
        plain: Json = with_plain_amounts(args, self.argument.split("."), schema)
        return {self.currency_argument: money.currency} | plain if self.currency_argument and money else plain


def with_plain_amounts(value: Any, steps: list[str], schema: Any) -> Any:
    """Return the value with the amounts at this path as a service reads them."""
    schema = schema if isinstance(schema, dict) else {}
    if not steps:
        if not isinstance(value, str):
            return value
        text, types = bare_amount(value), schema_types(schema)
        with suppress(re.error, TypeError):  # nothing has checked a module's schema
            if re.search(pattern := schema.get("pattern", ""), value) and not re.search(pattern, text):
                return value  # the service wants the sign
        wants_a_number = "string" not in types and ("number" in types or "integer" in types)
        number = amount_as_number(text) if wants_a_number else None
        return text if number is None else number
    step, rest = steps[0], steps[1:]
    if step == "*" and isinstance(value, list):
        return [with_plain_amounts(item, rest, schema.get("items")) for item in value]
    if isinstance(value, dict) and step in value:
        declared = schema.get("properties")
        inner = declared.get(step) if isinstance(declared, dict) else None
        return value | {step: with_plain_amounts(value[step], rest, inner)}
    return value


def _refuse_other_currency(args: Arguments, priced: str) -> None:
    """Refuse a currency argument that differs from the price: the service would move money that nobody approved."""
    for name in filter(names_a_currency, args):
        if str(args[name]).strip().upper() != priced:
            advice = "An admin can name this argument in the price's currency_argument"
            raise BadArgument(name, f"it is {shown(args[name])}, but the call is priced in {priced}. {advice}")


def _amounts(value: Any, steps: list[str], name: str) -> list[tuple[str, Any]]:
    if not steps:
        return [(name, value)]
    step, rest = steps[0], steps[1:]
    if step == "*":
        if not isinstance(value, list):
            raise BadArgument(name, "it must be a list")
        return [found for place, item in enumerate(value) for found in _amounts(item, rest, f"{name}.{place}")]
    return _amounts(value.get(step) if isinstance(value, Mapping) else None, rest, f"{name}.{step}".lstrip("."))
