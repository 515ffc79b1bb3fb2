"""A workbook's numbers as text. The format matters: it alone says that 45000 is a date, or that 8.29 is euros."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Context, Decimal, InvalidOperation

from engine.core.currency_signs import currencies_of, with_sign
from engine.tables.table import Stored

BUILT_IN = {
    **dict.fromkeys([2, 4, 7, 8, 39, 40, 43, 44], "0.00"),
    **dict.fromkeys([9, 10], "0%"),
    **dict.fromkeys([*range(14, 18), 22, *range(27, 37), *range(50, 59)], "yyyy-mm-dd"),
    **dict.fromkeys([*range(18, 22), 45, 47], "hh:mm:ss"),
    46: "[h]:mm:ss",
}
# A spreadsheet shows 15 digits. The rest of what it stores is binary noise: 19.99 is kept as 19.989999999999998.
_SHOWN = Context(prec=15)
_TOKEN = re.compile(r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<sign>[^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|(?P<code>.)')


def writer_for(code: str, *, from_1904: bool) -> Callable[[str], str]:
    """Turns a stored number into text. The result raises ValueError, with the cause, for one that it cannot."""
    pattern, literal = _first_section(code)
    if re.search(r"\[(h+|m+|s+)\]", code, re.IGNORECASE):
        return _duration
    if re.search("[ymdhs]", pattern, re.IGNORECASE):
        has_date = bool(re.search("[yd]|mmm", pattern, re.IGNORECASE))
        return lambda raw: _moment(raw, has_date=has_date, from_1904=from_1904)
    if "%" in pattern:
        return lambda raw: f"{_decimal(raw).scaleb(2):f}%"
    if re.fullmatch("0{2,}", pattern):
        return lambda raw: _fill(code, pattern, raw)
    decimals = 2 if ".00" in pattern else 0
    sign = re.sub(r"[\s()+\-\u200e\u200f]", "", literal)
    if any(map(str.isalpha, sign)) and not currencies_of(sign):
        # It may be "kg" or "Euro". Kept as shown, it is refused as an amount and never taken for a bare one.
        return lambda raw: f"{_plain(raw, decimals)} {sign}"
    return lambda raw: Stored(with_sign(_plain(raw, decimals), sign))


def _first_section(code: str) -> tuple[str, str]:
    """The codes and the literal text of the part of a format that positive numbers use."""
    pattern, literal = "", ""
    for token in _TOKEN.finditer(re.sub("general", "#", code, flags=re.IGNORECASE)):
        if token["code"] == ";":
            break
        if token["code"] and re.match(r"[0#?.,%@/:eymdhs]", token["code"], re.IGNORECASE):
            pattern += token["code"]
        else:
            literal += token["quoted"] or token["escaped"] or token["sign"] or token["code"] or ""
    return pattern, literal


def _decimal(raw: str) -> Decimal:
    try:
        number = _SHOWN.create_decimal(raw.strip())
    except (InvalidOperation, ArithmeticError):
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > 308:
        raise ValueError("is stored as a number but is not one. Enter it again.")
    return number.normalize(_SHOWN)


def _plain(raw: str, decimals: int = 0) -> str:
    if raw.isascii() and raw.isdigit() and (len(raw) <= 15 or raw[15:].strip("0")):
        text = raw  # past 15 digits, a program wrote it in full
    elif (number := _decimal(raw)).adjusted() >= 15:
        raise ValueError(
            "is a number of more than 15 digits, and a spreadsheet keeps only 15."
            " Format the column as text and enter it again."
        )
    else:
        text = f"{number:f}"
    whole, _, fraction = text.partition(".")
    return f"{whole}.{fraction:0<{decimals}}" if fraction or decimals else whole


def _fill(code: str, pattern: str, raw: str) -> str:
    """An id shown through a mask such as `00000` or `"INV-"000`."""
    digits = _plain(raw)
    if not digits.isdigit():
        return Stored(digits)
    digits = digits.zfill(len(pattern))
    spare = len(digits) - len(pattern)
    places = iter([digits[: spare + 1], *digits[spare + 1 :]])
    return "".join(
        next(places)
        if token["code"] == "0"
        else token["quoted"] or token["escaped"] or token["sign"] or token["code"] or ""
        for token in _TOKEN.finditer(code.partition(";")[0])
    )


def _duration(raw: str) -> str:
    seconds = round(_decimal(raw) * 86_400)
    minutes, second = divmod(abs(seconds), 60)
    return f"{'-' if seconds < 0 else ''}{minutes // 60:02}:{minutes % 60:02}:{second:02}"


def _moment(raw: str, *, has_date: bool, from_1904: bool) -> str:
    days = _decimal(raw)
    if not has_date and days < 1:
        return _duration(raw)
    if not 0 <= days < 2_950_000:
        raise ValueError("is formatted as a date but is not one. Correct the cell or its format.")
    # The 1900 system counts a 29 February 1900 that never was.
    start = "1904-01-01" if from_1904 else "1899-12-30" if days >= 61 else "1899-12-31"
    moment = datetime.fromisoformat(start) + timedelta(seconds=round(days * 86_400))
    return moment.isoformat().removesuffix("T00:00:00")
