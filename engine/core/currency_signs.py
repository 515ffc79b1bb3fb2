"""Currency signs as people type them, and the currencies that each can mean."""

from functools import cache

from babel.numbers import list_currencies

_DOLLARS = (
    "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP CUP DOP UYU BBD BMD BND BSD BZD FJD GYD JMD KYD LRD NAD SBD SRD"
    " TTD XCD"
)
_SIGNS = {
    "$": _DOLLARS,
    "US$": "USD",
    "C$": "CAD NIO",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "S$": "SGD",
    "HK$": "HKD",
    "NT$": "TWD",
    "MX$": "MXN",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP EGP FKP GIP SHP",
    "¥": "JPY CNY",
    "￥": "JPY CNY",
    "円": "JPY",
    "元": "CNY TWD",
    "₹": "INR",
    "₩": "KRW",
    "₪": "ILS",
    "₺": "TRY",
    "₽": "RUB",
    "₴": "UAH",
    "₫": "VND",
    "₦": "NGN",
    "₱": "PHP",
    "฿": "THB",
    **dict.fromkeys(["KR", "KR."], "SEK NOK DKK ISK"),
    "ZŁ": "PLN",
    "KČ": "CZK",
    "FT": "HUF",
    **dict.fromkeys(["FR", "FR."], "CHF"),
    "LEI": "RON MDL",
    "RM": "MYR",
    "RP": "IDR",
    **dict.fromkeys(["RS", "RS."], "INR PKR LKR NPR MUR"),
}


@cache
def iso_codes() -> frozenset[str]:
    return frozenset(list_currencies()) - {"XXX", "XTS"}  # "no currency", and the code for tests


def currencies_of(sign: str) -> frozenset[str]:
    """Empty for text that is neither a known sign nor an ISO code."""
    key = sign.upper()
    if key in _SIGNS:
        return frozenset(_SIGNS[key].split())
    return frozenset({key}) if len(key) == 3 and key in iso_codes() else frozenset()


def with_sign(number: str, sign: str) -> str:
    """The one spelling of an amount: `-$5.00`, `EUR 8.29`."""
    minus, digits = ("-", number[1:]) if number.startswith("-") else ("", number)
    return f"{minus}{sign}{' ' if sign[-1:].isalpha() or sign.endswith('.') else ''}{digits}"
