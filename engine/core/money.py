"""Parse and format amounts. No arithmetic here passes through a float."""

import re
from decimal import Decimal
from functools import cache
from typing import Any

from babel.numbers import get_currency_symbol

from engine.core import limits
from engine.core.currency_signs import currencies_of, iso_codes
from engine.core.sizes import Spend
from engine.core.values import LongNumber, shown

# ISO 4217. Babel's own figures say how a currency is displayed (HUF and IDR with no decimals), not how it is counted.
_EXPONENTS = {
    code: places
    for places, codes in {
        0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
        3: "BHD IQD JOD KWD LYD OMR TND",
        4: "CLF UYW",
    }.items()
    for code in codes.split()
}
_DECIMAL = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]+))?")
_SIGNED = re.compile(r"(-?)([^-+0-9\s.][^0-9\s]{0,3}) ?([0-9][0-9.]*)")
_MAYBE_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}\.[0-9]{3}")
_WORDS = ("none", "one", "two", "three", "four")
ABOVE_ZERO = "an amount must be above zero."
_EXACT_FLOAT = 10**15  # a float keeps any fifteen digits, and not any sixteen


def currency_code(value: Any) -> str:
    code = value.strip().upper() if isinstance(value, str) and value.isascii() else None
    if code is None or code not in iso_codes():
        raise ValueError(f'{shown(value)} is not a currency. Use an ISO 4217 code such as "USD".')
    return code


def exponent(code: str) -> int:
    """Return how many decimals the currency has."""
    return _EXPONENTS.get(currency_code(code), 2)


def parse_amount(value: Any, currency: str) -> int:
    """Convert major units to minor: "19.99" USD is 1999. The amount must be above zero."""
    places = exponent(currency)
    bare = _without_sign(value, currency) if isinstance(value, str) else value
    whole, fraction = _digits(bare, example="19.99")
    # "1.200" is twelve hundred in half of the world, so its last zero is not dropped as padding.
    if not (isinstance(bare, str) and _MAYBE_THOUSANDS.fullmatch(bare.strip())):
        fraction = fraction.rstrip("0")
    if len(fraction) > places:
        count = _WORDS[len(fraction)] if len(fraction) < len(_WORDS) else len(fraction)
        decimals = "decimal" if len(fraction) == 1 else "decimals"
        raise ValueError(f"{shown(value)} has {count} {decimals} and {currency_code(currency)} has {_WORDS[places]}.")
    return _in_range(value, whole + fraction.ljust(places, "0"))


def _without_sign(text: str, currency: str) -> str:
    """Strip the sign or code in front of an amount. It must be one that the currency is written with."""
    found = _SIGNED.fullmatch(text.strip())
    meant = currencies_of(found[2]) if found else None
    if not found or not meant:
        return text
    if currency_code(currency) not in meant:
        raise ValueError(f"{shown(text)} is not in {currency_code(currency)}, the currency of this call.")
    return bare_amount(text)


def bare_amount(text: str) -> str:
    """Strip an amount's spaces and its currency's sign or code, whichever currency that is."""
    found = _SIGNED.fullmatch(text.strip())
    return found[1] + found[3] if found and currencies_of(found[2]) else text.strip()


def amount_as_number(text: str) -> int | float | None:
    """Return the JSON number that is exactly this amount, or None if there is none."""
    try:
        whole, fraction = _digits(text, example="19.99")
    except ValueError:
        return None
    fraction = fraction.rstrip("0")
    if len(whole + fraction) > 16 or (fraction and int(whole + fraction) >= _EXACT_FLOAT):
        return None
    return float(f"{whole}.{fraction}") if fraction else int(whole or "0")


def parse_minor(value: Any) -> int:
    """Parse a whole number of minor units, above zero."""
    if type(value) is int and 0 < value <= limits.SIGNED_INTEGER:
        return value
    whole, fraction = _digits(value, example="1999")
    # The text "50.00" is far more likely to be dollars in the wrong argument than fifty cents.
    if fraction.rstrip("0") or (fraction and isinstance(value, str)):
        raise ValueError(f"{shown(value)} is not a whole number of minor units, such as 1999 for 19.99.")
    return _in_range(value, whole)


def _digits(value: Any, example: str) -> tuple[str, str]:
    """Split a number into the digits before and after the decimal point."""
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError("the amount is empty.")
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError(f"{shown(value)} is not an amount.")
    found = _DECIMAL.fullmatch(value.strip() if isinstance(value, str) else _number_text(value))
    if found is None or not (found[2] or found[3]):
        raise ValueError(f"{shown(value)} is not an amount. Write plain digits, such as {example}.")
    if found[1] == "-":
        raise ValueError(f"{shown(value)} is negative, and {ABOVE_ZERO}")
    return found[2], found[3] or ""


def _number_text(value: int | float | Decimal) -> str:
    text = value.text if isinstance(value, LongNumber) else repr(value) if isinstance(value, float) else value
    try:
        number = Decimal(text)
    except ArithmeticError:
        return ""
    return format(number, "f") if number.is_finite() and abs(number.adjusted()) < 400 else ""


def _in_range(value: Any, digits: str) -> int:
    digits = digits.lstrip("0")
    if not digits:
        raise ValueError(f"{shown(value)} is zero, and {ABOVE_ZERO}")
    if len(digits) > 16 or int(digits) > limits.SIGNED_INTEGER:
        raise ValueError(f"{shown(value)} is past the limit of {limits.SIGNED_INTEGER:,} minor units.")
    if isinstance(value, float) and int(digits) >= _EXACT_FLOAT:
        raise ValueError(f"{shown(value)} has too many digits to be exact as a number. Write it as text, in quotes.")
    return int(digits)


def major_text(minor: int, code: str, *, grouped: bool = False) -> str:
    places = exponent(code)
    whole, fraction = divmod(abs(minor), 10**places)
    text = ("-" if minor < 0 else "") + (f"{whole:,}" if grouped else str(whole))
    return f"{text}.{fraction:0{places}d}" if places else text


def format_money(minor: int, code: str) -> str:
    symbol = _symbol(currency_code(code))
    return ("-" if minor < 0 else "") + symbol + major_text(abs(minor), code, grouped=True)


@cache
def _symbol(code: str) -> str:
    symbol = get_currency_symbol(code, "en_US")
    return f"{code} " if symbol[-1].isalpha() else symbol


def format_spend(spend: Spend) -> str:
    """Format a spend. Currencies stand side by side and are never added together."""
    return " + ".join(format_money(minor, code) for code, minor in sorted(spend.items())) or "no money"
