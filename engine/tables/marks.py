"""Read what calamine leaves out of a sheet: hidden rows, number formats, and cells that have no true value.

Rows and columns count from 0 here, as in calamine.
"""

import io
import posixpath
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import IO
from xml.etree.ElementTree import Element, iterparse, parse

import xlrd

from engine.tables.formats import format_sign

_NO_VALUE = "is a formula with no stored value. Recalculate the file in a spreadsheet and save it again."
# The formats that a file names by number only, as far as they change a cell's text.
_BUILT_IN = {
    **dict.fromkeys([2, 4, 7, 8, 39, 40, 43, 44], "0.00"),
    **dict.fromkeys([9, 10], "0%"),
    **dict.fromkeys([*range(14, 23), *range(27, 37), *range(50, 59)], "yyyy-mm-dd"),
}
# From [MS-XLS]: the kinds of record, and a formula's result of 0 or of empty text.
_FORMULA, _END, _RECALC_ID = 0x0006, 0x000A, 0x01C1
_PLACEHOLDER = re.compile(rb"\0{8}|\x03.{5}\xff\xff", re.DOTALL)
_LONG_INTEGER = re.compile("[0-9]{15}0*[1-9][0-9]*")


@dataclass
class Marks:
    hidden_rows: set[int] = field(default_factory=set)
    formats: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # by column, then row
    faults: dict[tuple[int, int], str] = field(default_factory=dict)  # by row and column
    long_integers: dict[tuple[int, int], str] = field(default_factory=dict)  # written in full, past a float's digits


def read_marks(data: bytes, sheet: str, height: int, width: int) -> Marks:
    """Read a sheet's marks. `height` and `width` are those of the sheet's values."""
    if not data.startswith(b"PK"):
        return _xls_marks(data, sheet)
    package = _Package(data)
    return _ods_marks(package, sheet, height, width) if "content.xml" in package.parts else _xlsx_marks(package, sheet)


def _error(text: str) -> str:
    return f"holds the error {text[:20]}. Correct the cell."


def _xls_marks(data: bytes, name: str) -> Marks:
    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
    )
    sheet = book.sheet_by_name(name)
    marks = Marks({row for row, about in sheet.rowinfo_map.items() if about.hidden or not about.height})
    for row in range(sheet.nrows):
        for column, cell in enumerate(sheet.row(row)):
            if cell.ctype == xlrd.XL_CELL_ERROR:
                marks.faults[row, column] = _error(xlrd.error_text_from_code[cell.value])
            elif cell.value != "" and (key := book.xf_list[cell.xf_index].format_key):
                marks.formats[column][row] = book.format_map[key].format_str or _BUILT_IN.get(key, "")
    # A spreadsheet says which version of it calculated the file. xlrd tells neither that nor which cells are formulas.
    if all(kind != _RECALC_ID for kind, _ in _xls_records(book.mem, book.base)):
        records = _xls_records(book.mem, book._sh_abs_posn[sheet.number])
        formulas = [body for kind, body in records if kind == _FORMULA]
        if all(_PLACEHOLDER.match(body, 6) for body in formulas):
            marks.faults |= {struct.unpack_from("<HH", body): _NO_VALUE for body in formulas}
    return marks


def _xls_records(stream: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and the body of each record, from `start` to the end of that sheet or of the book's settings."""
    while start + 4 <= len(stream):
        kind, length = struct.unpack_from("<HH", stream, start)
        if kind == _END:
            return
        yield kind, stream[start + 4 : (start := start + 4 + length)]


class _Package:
    """The XML parts of an xlsx or ods file. Their names match in any case, and with either kind of slash."""

    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self.parts = {name.replace("\\", "/").lower(): name for name in self._archive.namelist()}

    def open(self, path: str) -> IO[bytes]:
        return self._archive.open(self.parts[path.lower()])

    def tree(self, path: str) -> Element:
        return parse(self.open(path)).getroot() if path.lower() in self.parts else Element("absent")

    def links(self, path: str) -> Iterator[tuple[str, str, str]]:
        """Yield the id, the kind and the path of each part that the part at `path` refers to."""
        folder, name = posixpath.split(path)
        for link in self.tree(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"].replace("\\", "/")))
            yield link.attrib["Id"], link.attrib["Type"].rpartition("/")[2], target.lstrip("/")


@cache
def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    return {_local(name): value for name, value in element.attrib.items()}


def _xlsx_marks(package: _Package, name: str) -> Marks:
    main = next(path for _, kind, path in package.links("") if kind == "officeDocument")
    book, links = package.tree(main), list(package.links(main))
    link = next(_attributes(sheet)["id"] for sheet in book.iterfind("{*}sheets/*") if sheet.get("name") == name)
    styles = package.tree(next((path for _, kind, path in links if kind == "styles"), "xl/styles.xml"))
    codes = _BUILT_IN | {
        int(one.attrib["numFmtId"]): one.attrib["formatCode"] for one in styles.iterfind("{*}numFmts/*")
    }
    formats = [codes.get(int(style.get("numFmtId", 0)), "") for style in styles.iterfind("{*}cellXfs/*")] or [""]
    # A program that cannot calculate stores 0 for each formula, and asks the spreadsheet to calculate on opening.
    uncalculated = any(one.get("fullCalcOnLoad") in ("1", "true") for one in book.iterfind("{*}calcPr"))

    marks, row = Marks(), -1
    for _, element in iterparse(package.open(next(path for key, _, path in links if key == link))):
        if _local(element.tag) != "row" or (element.text and element.text.strip()):  # a drawing's anchor has a row too
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        if element.get("hidden") in ("1", "true") or float(element.get("ht", 1)) == 0:
            marks.hidden_rows.add(row)
        for cell in element:
            column = _column_index(place.rstrip("0123456789")) if (place := cell.get("r")) else column + 1
            inside, kind = {_local(part.tag): part.text or "" for part in cell}, cell.get("t", "n")
            value = inside.get("v")
            if kind == "e":
                marks.faults[row, column] = _error(value or "")
            elif "f" in inside and "is" not in inside and _is_placeholder(value, kind, uncalculated):
                marks.faults[row, column] = _NO_VALUE
            elif value and kind == "n" and _LONG_INTEGER.fullmatch(value):
                marks.long_integers[row, column] = value
            elif inside and (code := formats[int(cell.get("s", 0))]):
                marks.formats[column][row] = code
        element.clear()
    return marks


def _is_placeholder(value: str | None, kind: str, uncalculated: bool) -> bool:
    return value is None or (not value and kind != "str") or (uncalculated and value in ("", "0"))


@cache
def _column_index(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters.upper()[::-1])) - 1


def _ods_marks(package: _Package, name: str, height: int, width: int) -> Marks:
    marks, styles = Marks(), _OdsStyles()
    for element in package.tree("styles.xml").iter():
        styles.note(element)
    column_styles: list[str] = []
    row, wanted = 0, False
    for event, element in iterparse(package.open("content.xml"), ("start", "end")):
        tag = _local(element.tag)
        if event == "start":
            if tag == "table":
                wanted = _attributes(element).get("name") == name
        elif tag == "table-column" and wanted:
            about = _attributes(element)
            repeats = min(int(about.get("number-columns-repeated", 1)), width)
            column_styles += [about.get("default-cell-style-name", "")] * repeats
        elif tag == "table-row":
            if wanted:
                about = _attributes(element)
                end = row + int(about.get("number-rows-repeated", 1))
                rows = range(row, max(min(end, height), row + 1))  # the last row stands for a million empty ones
                if about.get("visibility", "visible") != "visible":
                    marks.hidden_rows.update(rows)
                _mark_ods_cells(marks, element, rows, styles, column_styles)
                row = end
            element.clear()
        else:
            styles.note(element)
    return marks


def _mark_ods_cells(marks: Marks, cells: Element, rows: range, styles: "_OdsStyles", column_styles: list[str]) -> None:
    start = 0
    for cell in cells:
        about = _attributes(cell)
        columns = range(start, start := start + int(about.get("number-columns-repeated", 1)))
        kind = about.get("value-type")
        if kind == "error" or ("formula" in about and not kind and not len(cell)):
            fault = _error("".join(cell.itertext())) if kind else _NO_VALUE
            marks.faults |= {(row, column): fault for row in rows for column in columns}
        elif kind:
            for column in columns:
                code = styles.code(about.get("style-name") or "".join(column_styles[column : column + 1]))
                if kind == "currency" and not format_sign(code):
                    code = f'0.00"{about.get("currency", "")}"'
                elif kind == "percentage":
                    code = "0%"
                if code:
                    marks.formats[column].update(dict.fromkeys(rows, code))


class _OdsStyles:
    """OpenDocument's number styles, written as Excel's format codes."""

    def __init__(self) -> None:
        self._codes: dict[str, str] = {}
        self._leads_to: dict[str, str] = {}  # from a style to the one that formats its positive numbers

    def note(self, element: Element) -> None:
        tag = _local(element.tag)
        if tag == "style":
            about = _attributes(element)
            self._leads_to[about["name"]] = about.get("data-style-name") or about.get("parent-style-name", "")
        elif tag.endswith("-style") and (first := element.find("{*}map")) is not None:
            self._leads_to[_attributes(element)["name"]] = _attributes(first)["apply-style-name"]
        elif tag in ("number-style", "currency-style", "percentage-style"):
            self._codes[_attributes(element)["name"]] = "".join(map(_ods_code, element))

    def code(self, style: str) -> str:
        for _ in self._leads_to:  # no chain is longer, unless it is a circle
            if style not in self._leads_to:
                break
            style = self._leads_to[style]
        return self._codes.get(style, "")


def _ods_code(part: Element) -> str:
    about, text = _attributes(part), (part.text or "").replace('"', "")
    if _local(part.tag) == "fill-character":
        return ""
    if _local(part.tag) != "number":
        return "%" if text.strip() == "%" else f'"{text}"' if text else ""
    digits, places = (min(int(about.get(name, 0)), 30) for name in ("min-integer-digits", "decimal-places"))
    return "0." + "0" * places if places else "0" * max(digits, 1)
