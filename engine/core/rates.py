"""Exchange rates, by which policy and budgets compare currencies. Pins and meters never convert."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any, Self

from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code, exponent
from engine.core.values import shown

_RATE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,12})?")


@dataclass(frozen=True)
class Rates:
    """Exchange rates: the worth of one major unit of each other currency in the base currency, as decimal text."""

    base_currency: str = "USD"
    rates: Mapping[str, str] = field(default_factory=dict)

    def has(self, currency: str) -> bool:
        return currency == self.base_currency or currency in self.rates

    def convert(self, minor: int, currency: str, to: str | None = None) -> int | None:
        """Convert minor units, by default to the base currency. It rounds up, and gives None without a rate."""
        to = to or self.base_currency
        if currency == to:
            return minor
        if not (self.has(currency) and self.has(to)):
            return None
        return math.ceil(minor * self._worth_of_minor_unit(currency) / self._worth_of_minor_unit(to))

    def _worth_of_minor_unit(self, currency: str) -> Fraction:
        return Fraction(self.rates.get(currency, "1")) / int(10 ** exponent(currency))

    def to_json(self) -> Json:
        return {"base_currency": self.base_currency, "rates": dict(self.rates)}

    @classmethod
    def read(cls, base_currency: Any, rates: Any) -> Self:
        """Check and normalise what an admin wrote. Raises `Invalid`, with `base_currency` or `rates` as the place."""
        try:
            base = currency_code(base_currency)
        except ValueError as error:
            raise Invalid([Problem("base_currency", str(error))]) from None
        if not isinstance(rates, Mapping | None):
            raise Invalid([Problem("rates", 'it must give a rate for each currency, such as {"EUR": "1.10"}.')])
        read: dict[str, str] = {}
        problems = []
        for name, rate in (rates or {}).items():
            try:
                code = currency_code(name)
                if code == base or code in read:
                    raise ValueError(f"{code} is {'the base currency' if code == base else 'given twice'}.")
                read[code] = _rate_text(rate, code)
            except ValueError as error:
                problems.append(Problem("rates", str(error)))
        if problems:
            raise Invalid(problems)
        return cls(base, dict(sorted(read.items())))


NO_RATES = Rates()


def _rate_text(rate: Any, code: str) -> str:
    text = format(Decimal(repr(rate)), "f") if isinstance(rate, float) else str(rate).strip()
    if not _RATE.fullmatch(text) or not Fraction(text):
        raise ValueError(f'{code} has {shown(rate)}, which is not a rate. Write a number above zero, such as "1.10".')
    return text
