"""Find the header row, name the columns, and check that every row fits them."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from engine.core.currency_signs import currencies_named
from engine.tables.amounts import is_number
from engine.tables.table import Findings, Row, TableOptions, column_letters, column_name, quoted, rows_text

_MOST_TITLES = 20
_DATA = re.compile(r"(?P<address>\S+@\S+\.\w+)|(?P<date>\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}(?:[ T].*)?)")
_SAY_WHICH = "Add a row of column names, or say which row holds them (--header-row)."


def find_header(rows: Sequence[Row], options: TableOptions, findings: Findings) -> int:
    """Return the header's index in `rows`. Only what is plainly a title is passed over, and a note says so."""
    if not rows:
        raise findings.refusal(None, "is empty. A table needs a row of column names.")
    if options.header_row:
        index = next((index for index, row in enumerate(rows) if row.number == options.header_row), None)
        if index is None:
            raise findings.refusal(options.header_row, "was given as the header row, but it is empty or left out.")
    else:
        index = _likely_header(rows, findings)
        if value := _data_in_header(rows[index], rows[index + 1 : index + 6]):
            cause = f"should hold the column names, but {quoted(value)} looks like data. {_SAY_WHICH}"
            raise findings.refusal(rows[index].number, cause)
    if index:
        above = rows_text([row.number for row in rows[:index]])
        findings.notes.append(
            f"The header is row {rows[index].number}. Not read: {above} above it ({quoted(_filled(rows[0])[0])})."
        )
    return index


def _data_in_header(header: Row, below: Sequence[Row]) -> str | None:
    """Find a cell which shows that the row is data. A date or year may be a heading, if the rows below differ."""
    columns = [
        (cell, _kind(cell), {_kind(row.cells[at]) for row in below if "".join(row.cells[at : at + 1]).strip()})
        for at, cell in enumerate(header.cells)
        if cell.strip()
    ]
    if any(not kind and kinds and None not in kinds for _, kind, kinds in columns):
        return None  # a word stands over numbers, dates or addresses
    return next((cell for cell, kind, kinds in columns if kind and (kind != "date" or kinds <= {kind})), None)


def _likely_header(rows: Sequence[Row], findings: Findings) -> int:
    index = next((index for index, row in enumerate(rows[:_MOST_TITLES]) if not _may_be_title(row)), None)
    if index is not None and _names_groups(rows[index : index + 3]):
        index += 1
    if index == 0:
        return 0
    if index is None:  # one column, or no header
        if len(rows) > 2 and rows[1].number > rows[0].number + 1 and not _kind(_filled(rows[1])[0]):
            raise findings.refusal(rows[0].number, f"may be a title or the name of the only column. {_SAY_WHICH}")
        return 0
    header, below = rows[index], rows[index + 1 : index + 50]
    narrower = all(len(_filled(row)) < len(_filled(header)) or _is_label(row) for row in rows[:index])
    words = [cells[0] for row in rows[:index] if len(cells := _filled(row)) == 1 and " " not in cells[0]]
    no_data_above = len(words) < 2 and not any("@" in word for word in words)  # else they may be a list of ids
    wide_below = sum(len(_filled(row)) > 1 for row in below) * 2 >= len(below) > 0
    if not (narrower and no_data_above and wide_below):
        raise findings.refusal(rows[0].number, f"may be a title, the header or data. {_SAY_WHICH}")
    return index


def _may_be_title(row: Row) -> bool:
    filled = _filled(row)
    return len(filled) == 1 or _is_label(row) or (len(filled) == 2 and bool(_kind(filled[1])))


def _names_groups(rows: Sequence[Row]) -> bool:
    """Whether the first of three rows has a few words that each span several headings of the second."""
    if len(rows) < 3:
        return False
    groups, headings, values = map(_filled, rows)
    return 2 * len(groups) <= len(headings) + 1 and not any(map(_kind, groups + headings)) and any(map(_kind, values))


def _is_label(row: Row) -> bool:
    filled = _filled(row)
    return len(filled) == 2 and filled[0].endswith(":") and not filled[1].endswith(":")


def _kind(cell: str) -> str | None:
    """Say whether a cell is a number, a date or an address. None for any other text."""
    found = _DATA.fullmatch(cell.strip()[:300])
    return "number" if is_number(cell) else found.lastgroup if found else None


def _filled(row: Row) -> list[str]:
    return [text for cell in row.cells if (text := cell.strip())]


def is_units_row(row: Row) -> bool:
    """Whether a row holds nothing but currencies, such as `€` or `(EUR)`, and leaves its first cell empty."""
    units = _filled(row)
    return not "".join(row.cells[:1]).strip() and all(len(unit) < 8 and currencies_named(unit) for unit in units)


def captions_of(columns: Mapping[str, int], titles: Sequence[Row], units: Row | None) -> dict[str, str]:
    """Return each column's unit, or else the text above the header."""
    title = " ".join(cell for row in titles for cell in _filled(row))[:1000]
    unit_cells = units.cells if units else []
    return {name: "".join(unit_cells[index : index + 1]).strip() or title for name, index in columns.items()}


def name_columns(header: Row, rows: Sequence[Row], findings: Findings) -> dict[str, int]:
    """Map each column's name to its index. One with values but no heading is named by its letter."""
    names = [column_name(cell) for cell in header.cells]
    while names and not names[-1]:
        names.pop()
    if not names:
        raise findings.refusal(header.number, f"holds no column names. {_SAY_WHICH}")
    used = {index for row in rows for index, cell in enumerate(row.cells) if cell.strip()} if "" in names else set()
    columns: dict[str, int] = {}
    for index, name in enumerate(names):
        letters = column_letters(index)
        if not name and index in used:
            name = f"column {letters.lower()}"
            findings.notes.append(f"Column {letters} has no heading and is called {quoted(name)}.")
        if name in columns:
            twins = f"columns {column_letters(columns[name])} and {letters} are both called {quoted(name)}"
            findings.problem(header.number, f"{twins}; case and spaces do not count. Rename or remove one.")
        elif name:
            columns[name] = index
    return columns


def even_rows(header: Row, width: int, rows: Sequence[Row], findings: Findings, *, counted: bool) -> list[Row]:
    """Keep the rows that fit the header. With `counted` cells, one too many or too few means that others shifted."""
    lengths = {width, len(header.cells)}
    if counted and _ends_in_separators(rows, width):
        lengths.add(len(rows[0].cells))
    even = []
    for row in rows:
        number, cells = row
        if counted and len(cells) not in lengths:
            hint = "Put quotation marks round a cell that holds the separator"
            if len(cells) < width:
                hint = f"Add the missing cells, or leave the row out (--skip-rows {number})"
            has = f"{len(cells)} {'cell' if len(cells) == 1 else 'cells'}"
            findings.problem(number, f"has {has} where the header (row {header.number}) has {width}. {hint}.")
        elif len(cells) > width and (extra := next((cell for cell in cells[width:] if cell.strip()), None)):
            cause = f"has {quoted(extra)} beyond the last column of the header (row {header.number})."
            findings.problem(number, f"{cause} Name that column or remove the cell.")
        else:
            cells.extend([""] * (width - len(cells)))
            even.append(row)
    return even


def _ends_in_separators(rows: Sequence[Row], width: int) -> bool:
    """Whether every row has the same empty cells at its end, and not because `1,200` was split in two."""
    length = len(rows[0].cells) if rows else 0
    if length <= width or any(len(cells) != length or "".join(cells[width:]).strip() for _, cells in rows):
        return False
    return not all(
        any(left[-1:].isdigit() and re.fullmatch(r"\d{1,3}(\.\d+)?", right) for left, right in pairwise(cells))
        for _, cells in rows
    )
