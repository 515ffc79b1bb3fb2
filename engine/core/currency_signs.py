"""Currency signs as people type them, and the currencies that each can mean."""

import re
from functools import cache, lru_cache

from babel.core import get_global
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

_NAMES = {"EURO": "€", "DOLLAR": "$", "POUND": "£", "STERLING": "£", "YEN": "¥", "RUPEE": "RS", "FRANKEN": "FR"}
# Codes that are also words, first names or countries.
_EVERYDAY_WORD = re.compile("ALL|AMD|BAM|BOB|COP|CUP|DOP|GEL|MAD|MKD|MOP|PEN|PHP|RON|RUB|SOS|TOP|TRY")
# A heading is kept in lower case, so AmountEUR is one word.
_GLUED_TO = re.compile("^(AMOUNT|AMT|BETRAG|COST|FEE|GROSS|NET|PRICE|SUM|TOTAL|VALUE)|(AMOUNT|AMT|PRICE|TOTAL)$")
_IN_BRACKETS = re.compile(r"\((KR\.?|KČ|LEI|RM|RP|RS\.?|ZŁ)\)")
_WORD = re.compile(r"\b[A-Za-z]{1,2}\$|[A-Z]?[a-z]+|[^\W\d_a-z]+(?![a-z])|[^\w\s]")


@cache
def iso_codes() -> frozenset[str]:
    return frozenset(list_currencies()) - {"XXX", "XTS"}  # "no currency", and the code for tests


def currencies_of(sign: str) -> frozenset[str]:
    """Return the currencies that a sign or an ISO code can mean. Empty for any other text."""
    key = sign.upper()
    if key in _SIGNS:
        return frozenset(_SIGNS[key].split())
    return frozenset({key}) if len(key) == 3 and key in iso_codes() else frozenset()


@lru_cache(maxsize=1024)
def currencies_named(text: str) -> frozenset[str]:
    """Find the currencies that free text names, such as `Amount (EUR)`, `amountEur`, `€` or `in Euro`.

    A code that is also a word, such as TRY, counts only in brackets.
    """
    named = [currencies_of(sign) for sign in _IN_BRACKETS.findall(text.upper())]
    for word in (_GLUED_TO.sub("", word.upper()) for word in _WORD.findall(text)):
        if not word.isalpha() or word.removesuffix("S") in _NAMES:
            named.append(currencies_of(_NAMES.get(word.removesuffix("S"), word)) or currencies_of(word[-1:]))
        elif word in _codes_in_use() and (not _EVERYDAY_WORD.match(word) or f"({word})" in text.upper()):
            named.append(frozenset({word}))
    # "$" beside "CAD" is the Canadian dollar, and no other.
    return frozenset().union(*(one for one in named if not any(frozenset() < other < one for other in named)))


@cache
def _codes_in_use() -> frozenset[str]:
    histories = get_global("territory_currencies").values()
    return frozenset(code for history in histories for code, _, ended, tender in history if tender and not ended)


def with_sign(number: str, sign: str) -> str:
    """Write a number with its currency sign, in one spelling: `-$5.00`, `EUR 8.29`."""
    minus, digits = ("-", number[1:]) if number.startswith("-") else ("", number)
    return f"{minus}{sign}{' ' if sign[-1:].isalpha() or sign.endswith('.') else ''}{digits}"
