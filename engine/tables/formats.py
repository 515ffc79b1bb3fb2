"""Write a workbook's cell as text. Its number format matters: that alone says that 8.29 is euros, or 501 is 00501."""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache

from engine.core.currency_signs import currencies_of, with_sign
from engine.tables.table import FormattedText, Stored

_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<sign>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|(?i:general)'
    r"|(?P<code>.)"
)


def cell_text(value: str | float | date | time | timedelta, code: str) -> str:
    """Write a cell as text by its number format, `code`. Raise ValueError for a value that cannot be trusted."""
    if isinstance(value, str):
        if "\0" in value:
            raise ValueError("holds a NUL character. Remove it.")
        sign = format_sign(code) if code and value else ""
        return FormattedText(value, sign) if sign and currencies_of(sign) else value
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return _number_writer(code)(value)
    if currencies_of(code[-3:]):
        raise ValueError(f"has the format {code[-30:]}, whose letters read as a date. Put quotes around the currency.")
    if isinstance(value, datetime):
        return (value + timedelta(seconds=0.5)).isoformat(timespec="seconds").removesuffix("T00:00:00")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min  # noqa: DTZ901
    seconds = round(value.total_seconds())
    minutes, second = divmod(abs(seconds), 60)
    return f"{'-' if seconds < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


@cache
def _number_writer(code: str) -> Callable[[float], str]:
    pattern, sign = _first_section(code)[0], format_sign(code)
    if re.search("[ymdhs]", pattern, re.IGNORECASE):
        return _refuse_date
    if "%" in pattern:
        return lambda number: f"{_shown(number).scaleb(2):f}%"
    if re.fullmatch("0{2,}", pattern) and not currencies_of(sign):
        return lambda number: _fill(code, pattern, number)
    decimals = 2 if ".00" in pattern else 0
    if any(map(str.isalpha, sign)) and not currencies_of(sign):
        # It may be "kg" or "Euro". Kept as shown, it is refused as an amount and never taken for a bare one.
        return lambda number: f"{_plain(number, decimals)} {sign}"
    return lambda number: Stored(with_sign(_plain(number, decimals), sign))


def _refuse_date(_number: float) -> str:
    raise ValueError("is formatted as a date but cannot be read as one. Correct the cell, or choose another format.")


@cache
def format_sign(code: str) -> str:
    """Return the text that a format shows beside a number, such as `€`."""
    return re.sub(r"[\s()+\-\u200e\u200f]", "", _first_section(code)[1])


def _first_section(code: str) -> tuple[str, str]:
    """Return the codes and the literal text of the part of a format that positive numbers use."""
    pattern, literal = "", ""
    for token in _TOKEN.finditer(code):
        if token["code"] == ";":
            break
        if token["code"] and re.match(r"[0#?.,%@/:eymdhs]", token["code"], re.IGNORECASE):
            pattern += token["code"]
        else:
            literal += _literal(token)
    return pattern, literal


def _literal(token: re.Match[str]) -> str:
    return token[token.lastgroup] if token.lastgroup else ""


def _shown(number: float) -> Decimal:
    """Round to the 15 digits that a spreadsheet shows. The rest is binary noise, as in 0.30000000000000004."""
    if not math.isfinite(number):
        raise ValueError("is stored as a number but is not one. Enter it again.")
    return Decimal(f"{number + 0.0:.15g}")


def _plain(number: float, decimals: int = 0) -> str:
    if abs(number) >= 1e15 - 0.5:
        raise ValueError(
            "is a number of more than 15 digits, and a spreadsheet keeps only 15."
            " Format the column as text and enter it again."
        )
    text = f"{number:.15g}" if abs(number) >= 0.001 else f"{_shown(number):f}"
    whole, _, fraction = text.partition(".")
    return f"{whole}.{fraction:0<{decimals}}" if fraction or decimals else whole


def _fill(code: str, pattern: str, number: float) -> str:
    """Write an id through a mask such as `00000` or `"INV-"000`."""
    digits = _plain(number)
    if not digits.isdigit():
        return Stored(digits)
    digits = digits.zfill(len(pattern))
    spare = len(digits) - len(pattern)
    places = iter([digits[: spare + 1], *digits[spare + 1 :]])
    tokens = _TOKEN.finditer(code.partition(";")[0])
    return "".join(next(places) if token["code"] == "0" else _literal(token) for token in tokens)
