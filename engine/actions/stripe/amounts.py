"""Stripe's units, which differ from ISO 4217's minor units for a few currencies."""

from functools import lru_cache
from typing import Any

from engine.actions.protocol import BadArgument
from engine.core.money import currency_code, exponent
from engine.core.sizes import Money

# ISK and UGX are absent on purpose: they have no decimals, yet Stripe counts them in hundredths.
_NO_DECIMALS = {"BIF", "CLP", "DJF", "GNF", "JPY", "KMF", "KRW", "MGA", "PYG", "RWF", "VND", "VUV", "XAF", "XOF", "XPF"}
_THREE_DECIMALS = {"BHD", "JOD", "KWD", "OMR", "TND"}
_USUAL_LARGEST = 99_999_999
# Stripe's floor is about half a US dollar. Other currencies convert at the day's rate, so nothing is said of them.
_USUAL_SMALLEST = {"USD": 50, "EUR": 50, "CAD": 50, "AUD": 50, "NZD": 50, "CHF": 50, "GBP": 30, "JPY": 50}


@lru_cache(maxsize=256)
def _scales(currency: str) -> tuple[int, int]:
    """Return how many of Stripe's units, and how many of ours, make one major unit."""
    return 1 if currency in _NO_DECIMALS else 1000 if currency in _THREE_DECIMALS else 100, 10 ** exponent(currency)


def to_stripe(money: Money) -> int:
    theirs, ours = _scales(money.currency)
    amount, rest = divmod(money.minor * theirs, ours)
    if rest or amount <= 0:
        raise BadArgument("amount", f"Stripe cannot take this fraction of a {money.currency}")
    if money.currency in _THREE_DECIMALS and amount % 10:
        raise BadArgument("amount", f"Stripe takes {money.currency} in steps of 0.010, so its last decimal must be 0")
    return amount


def from_stripe(amount: Any, currency: Any) -> Money | None:
    """Convert Stripe's amount, rounding up so that what was booked is never understated. None if it is unreadable."""
    if type(amount) is not int or amount < 0:
        return None
    try:
        code = currency_code(currency)
    except ValueError:
        return None
    theirs, ours = _scales(code)
    return Money(-(-amount * ours // theirs), code)


def size_warnings(money: Money) -> list[str]:
    amount = to_stripe(money)
    if amount < _USUAL_SMALLEST.get(money.currency, 0):
        return ["The amount is below Stripe's usual minimum, so Stripe is likely to refuse it."]
    if amount > _USUAL_LARGEST:
        return ["The amount has more than 8 digits, which Stripe refuses by default."]
    return []
