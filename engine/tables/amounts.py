"""Find the columns that hold amounts, and spell each amount one way: sign, digits, a dot."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import NamedTuple

from engine.core.currency_signs import currencies_of, with_sign
from engine.tables.table import Findings, FormattedText, Row, Stored, TableOptions, quoted

_AMOUNT_WORD = re.compile(
    "amounts?|amt|price|total|subtotal|sum|cost|fee|balance|gross"
    "|tax|salary|cents|betrag|preis|summe|montant|prix|importe|precio|monto|importo|valor|bedrag|belopp|beløb|kwota"
)
_TEXT_WORD = re.compile(
    "ids?|ref|reference|code|number|no|nr|phone|tel|mobile|zip|postcode|version|sku|invoice|account|iban|ip|name"
    "|notes?|memo|comment|description|reason|message|subject|intent|method|date"
)
_SIGN = r"(?i:kr|fr|rs)\.|[^\s\d+\-−(),.'’]{1,3}"  # the dot of "Rs.50" is the sign's, and that of "$.50" is not
_SHAPE = re.compile(
    rf"(?P<before>[-−(+]?)\s*(?:(?P<prefix>{_SIGN})\s*)?(?P<inner>[-−(+]?)"
    r"(?P<body>[0-9](?:[0-9.,'’\s]*[0-9])?|[.,][0-9]+)(?:[.,][-–—]{1,2})?"
    rf"(?P<close>\)?)\s*(?P<suffix>{_SIGN})?(?P<after>[-−)]?)"
)
_USUAL = re.compile(r"[0-9]{1,15}\.[0-9]{1,2}")  # most cells, and only a decimal dot can read them
_EXPONENT = re.compile(r"[0-9]\.([0-9]{1,14})[eE]\+?([0-9]{1,2})")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # as East Asian keyboards type ASCII
_LONGEST = 60
_EXACT = Context(prec=MAX_PREC)


def _body_pattern(mark: str, group: str) -> re.Pattern[str]:
    thousands = rf"[1-9][0-9]{{0,2}}(?P<group>[{group}'’\s])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else ""
    return re.compile(rf"(?P<whole>[0-9]*|{thousands}{lakhs})(?:[{mark}](?P<fraction>[0-9]+))?")


_BODIES = {"dot": _body_pattern(".", ","), "comma": _body_pattern(",", ".")}


class Amount(NamedTuple):
    sign: str
    body: str  # the digits and marks as typed
    readings: Mapping[str, str]  # its exact value under each decimal mark that it can be read with

    @property
    def shows(self) -> str | None:
        """The decimal mark that it gives away, if any."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    @property
    def ambiguous(self) -> bool:
        return len(set(self.readings.values())) > 1


def read_amount(cell: str) -> Amount | None:
    cell = cell.strip()
    if _USUAL.fullmatch(cell):
        return Amount("", cell, {"dot": cell})
    # A spreadsheet saves 19.99 as 2.00E+01, so this form is trusted only if its digits reach the cents.
    if (scientific := _EXPONENT.fullmatch(cell)) and len(scientific[1]) - int(scientific[2]) >= 2:
        return Amount("", cell, {"dot": f"{Decimal(cell):f}"})
    if len(cell) > _LONGEST or not (shape := _SHAPE.fullmatch(cell.translate(_FULL_WIDTH))):
        return None
    before, prefix, inner, body, close, suffix, after = shape.groups("")
    polarity = (before + inner + close + after).replace("−", "-")
    sign = prefix or suffix
    if polarity not in ("", "+", "-", "()") or (sign and not currencies_of(sign)):
        return None
    if prefix and suffix:  # "$5.00 CAD": the narrower of the two
        narrow, wide = sorted((prefix, suffix), key=lambda one: len(currencies_of(one)))
        if not frozenset() < currencies_of(narrow) <= currencies_of(wide):
            return None
        sign = narrow
    readings = {}
    for mark, pattern in _BODIES.items():
        if number := pattern.fullmatch(body):
            whole, fraction = number["whole"], number["fraction"]
            digits = whole if whole.isdigit() else re.sub(r"\D", "", whole) or "0"
            readings[mark] = ("" if polarity in ("", "+") else "-") + digits + (f".{fraction}" if fraction else "")
    return Amount(sign, body, readings) if readings else None


def is_number(cell: str) -> bool:
    return read_amount(cell) is not None


def totals_of(cells: Iterable[str]) -> dict[str, Decimal]:
    """Sum a column that has been respelled, once for each currency sign. Other text adds nothing."""
    totals: dict[str, Decimal] = {}
    for cell, times in Counter(cells).items():
        if (amount := read_amount(cell)) and "dot" in amount.readings:
            totals[amount.sign] = _EXACT.fma(Decimal(amount.readings["dot"]), times, totals.get(amount.sign, 0))
    return totals


class _Column:
    """One column's typed numbers, each distinct text read once."""

    def __init__(self, name: str, index: int, rows: Sequence[Row]) -> None:
        self.name, self.index, self.rows = name, index, rows
        words = re.findall(r"[^\W\d_]+", name)
        self.named = any(map(_AMOUNT_WORD.fullmatch, words)) and not _TEXT_WORD.fullmatch(words[-1])
        self.typed: dict[str, Amount] = {}
        self.holds_amounts = False
        if self.named or not any(map(_TEXT_WORD.fullmatch, words)):
            self._read()
        self.marks = Counter(amount.shows for amount in self.typed.values() if amount.shows)

    def _read(self) -> None:
        for row in self.rows:
            cell = row.cells[self.index]
            if type(cell) is Stored:
                self.holds_amounts = self.holds_amounts or self.named or not cell.lstrip("-")[0].isdigit()
            elif cell not in self.typed and cell.strip():
                if amount := read_amount(cell):
                    self.typed[cell] = amount
                elif not self.named:
                    self.typed, self.holds_amounts = {}, False
                    return
        if any(self.named or type(cell) is FormattedText or _looks_like_money(self.typed[cell]) for cell in self.typed):
            self.holds_amounts = True

    def respell(self, mark: str | None, why: str, findings: Findings) -> None:
        spelled = {}
        for cell, amount in self.typed.items():
            if mark in amount.readings or not (mark or amount.ambiguous):
                spelled[cell] = amount.readings[mark] if mark else next(iter(amount.readings.values()))
        for number, cells in self.rows:
            cell = cells[self.index]
            if type(cell) is Stored or cell not in self.typed:
                continue
            if cell in spelled:
                cells[self.index] = with_sign(spelled[cell], self.typed[cell].sign or getattr(cell, "sign", ""))
            else:
                findings.problem(number, self._doubt(cell, mark, why), self.name)

    def _doubt(self, cell: str, mark: str | None, why: str) -> str:
        readings = self.typed[cell].readings
        or_text = "" if self.named else " If the column is not amounts, keep it as text (--text-columns)."
        if mark:
            return f"{quoted(cell)} cannot be read with a decimal {mark}, which {why}. Correct the cell.{or_text}"
        return (
            f"{quoted(cell)} is {readings['dot']} if the decimal mark is a dot and {readings['comma']} if it is a"
            f" comma, and nothing in the file shows which. Give the decimal mark (--decimal dot or comma).{or_text}"
        )


def _looks_like_money(amount: Amount) -> bool:
    """Whether an amount is money even under a heading that says nothing. `555 123 456` and `2 CUP` do not."""
    has_cents = re.search(r",[0-9]{2}$|[^0-9][0-9]{3}\.[0-9]{2}$", amount.body)
    has_sign = amount.sign and (not amount.sign.isalpha() or not amount.body.isdigit())
    return bool(has_cents or has_sign or amount.ambiguous)


def respell_amounts(
    columns: Mapping[str, int], rows: Sequence[Row], options: TableOptions, findings: Findings
) -> list[str]:
    """Rewrite the amounts in `rows`, and return the names of their columns."""
    read = [_Column(name, index, rows) for name, index in columns.items() if name not in options.text_columns]
    shown = {options.decimal} if options.decimal else {mark for one in read if one.named for mark in one.marks}
    table_mark = next(iter(shown)) if len(shown) == 1 else None
    found = []
    for column in read:
        # Beside amounts like 19.99, a column of "10,12" is a list of sizes and not money.
        at_odds = not column.named and table_mark and set(column.marks) - {table_mark}
        if not column.holds_amounts or at_odds:
            continue
        if options.decimal:
            column.respell(options.decimal, "is the mark that was given", findings)
        else:
            mark = column.marks.most_common(1)[0][0] if column.marks else table_mark
            column.respell(mark, "other amounts in the column have", findings)
        found.append(column.name)
    return found
