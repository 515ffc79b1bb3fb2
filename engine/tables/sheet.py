"""One worksheet's XML, as rows of text."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from engine.core.limits import INPUT_BYTES
from engine.tables.table import MOST_FILE_ROWS, Row, column_letters

_MOST_COLUMNS = 16_384
_ESCAPE = re.compile(r"_x((?!0000|[dD][89a-fA-F])[0-9a-fA-F]{4})_")


class TooLarge(Exception):
    """The workbook holds more than an input may."""


def unescape(text: str) -> str:
    """A workbook writes a carriage return as `_x000D_`."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


@lru_cache(maxsize=_MOST_COLUMNS)
def _column_index(letters: str) -> int:
    if not re.fullmatch("[A-Z]{1,3}", letters):
        raise ValueError(f"{letters} names no column")
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1


class SheetReader:
    """Handlers for expat. They raise ValueError or LookupError where the XML is not a sheet's."""

    def __init__(self, strings: Sequence[str], writer: Callable[[str], Callable[[str], str]]) -> None:
        self.rows: list[Row] = []
        self.hidden: list[int] = []  # numbers of hidden rows that hold anything
        self.bad_cells: list[tuple[int, str, str]] = []  # row, column letters, cause
        self._strings, self._writer = strings, writer
        self._size = 0
        self._number, self._is_hidden, self._column = 0, False, -1
        self._cells: list[str] = []
        self._cell: dict[str, str] = {}
        self._value: str | None = None
        self._has_formula = self._listening = self._phonetic = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if ":" in tag:
            tag = tag.partition(":")[2]
        if tag == "c":
            self._cell, self._value, self._has_formula = attributes, None, False
        elif tag == "v" or (tag == "t" and not self._phonetic):
            self._listening, self._value = True, self._value or ""
        elif tag == "f":
            self._has_formula = True
        elif tag == "rPh":
            self._phonetic = True
        elif tag == "row":
            self._number = int(attributes.get("r", self._number + 1))
            self._is_hidden = attributes.get("hidden") in ("1", "true") or attributes.get("ht") == "0"

    def text(self, piece: str) -> None:
        if self._listening:
            self._value = (self._value or "") + piece

    def end(self, tag: str) -> None:
        self._listening = False
        if ":" in tag:
            tag = tag.partition(":")[2]
        if tag == "c":
            self._end_cell()
        elif tag == "row":
            self._end_row()
        elif tag == "rPh":
            self._phonetic = False

    def _end_cell(self) -> None:
        place = self._cell.get("r")
        column = _column_index(place.rstrip("0123456789")) if place else self._column + 1
        if not self._column < column < _MOST_COLUMNS:
            raise ValueError("cells are out of order")
        self._column = column
        try:
            text = self._cell_text()
        except ValueError as error:
            self.bad_cells.append((self._number, column_letters(column), str(error)))
            text = "?"
        if text:
            gap = column - len(self._cells)
            self._size += len(text) + 8 * gap  # shared text and far-off cells take far more room here than in the file
            if self._size > INPUT_BYTES:
                raise TooLarge
            if gap:
                self._cells.extend([""] * gap)
            self._cells.append(text)

    def _cell_text(self) -> str:
        kind, value = self._cell.get("t", "n"), self._value
        if self._has_formula and (value is None or (not value and kind != "str")):
            raise ValueError("is a formula with no stored value. Open the file in a spreadsheet and save it again.")
        if not value:
            return ""
        if kind == "n":
            return self._writer(self._cell.get("s", "0"))(value)
        if kind == "s":
            if not value.strip().isdecimal():
                raise LookupError(value)
            return self._strings[int(value)]
        if kind == "b":
            return "TRUE" if value in ("1", "true") else "FALSE"
        if kind == "e":
            raise ValueError(f"holds the error {value[:20]}. Correct the cell.")
        return value.removesuffix("T00:00:00") if kind == "d" else unescape(value)

    def _end_row(self) -> None:
        if "".join(self._cells).strip():
            if len(self.rows) >= MOST_FILE_ROWS:
                raise TooLarge
            self.rows.append(Row(self._number, self._cells))
            if self._is_hidden:
                self.hidden.append(self._number)
        self._cells, self._column = [], -1
