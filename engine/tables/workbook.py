"""Read one sheet of an xlsx, xls or ods workbook as rows of text."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from python_calamine import CalamineSheet, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from engine.core.errors import Invalid
from engine.core.limits import FAN_OUT_ITEMS, INPUT_BYTES
from engine.tables.formats import cell_text
from engine.tables.marks import Marks, read_marks
from engine.tables.memory_cap import call_capped
from engine.tables.table import MOST_FILE_ROWS, Findings, Row, TableOptions, column_letters, quoted, rows_text

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_NOTE_LINES = 30


def read_rows(data: bytes, options: TableOptions, findings: Findings) -> list[Row]:
    try:
        rows, found = call_capped(read_sheet, data, options, findings.source)
    except MemoryError:
        raise _too_large(findings) from None
    findings.problems += found.problems
    findings.notes += found.notes
    return rows


def read_sheet(data: bytes, options: TableOptions, source: str) -> tuple[list[Row], Findings]:
    findings = Findings(source)
    with _damage_refused(findings):
        if data.startswith(b"PK"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            if sum(part.file_size for part in archive.infolist()) > INPUT_BYTES:
                raise _too_large(findings)
            if archive.testzip():  # calamine may stop short of a part's end, where its checksum is compared
                raise zipfile.BadZipFile
        sheet = _choose_sheet(CalamineWorkbook.from_filelike(io.BytesIO(data)), options, findings)
        last_row, last_column = sheet.end or (0, 0)
        marks = read_marks(data, sheet.name, last_row + 1, last_column + 1)
    rows = _text_rows(sheet, marks, findings)

    filled = {row.number for row in rows} | {row + 1 for row, _ in marks.faults}
    hidden = sorted({row + 1 for row in marks.hidden_rows} & filled - options.skip_rows)
    left_out = set(hidden) if options.hidden_rows == "skip" else set()
    if hidden and options.hidden_rows:
        findings.notes.append(f"Hidden and {'left out' if left_out else 'read'}, as asked: {rows_text(hidden)}.")
    for number in () if options.hidden_rows else hidden:
        findings.problem(number, "is hidden or filtered out. Say whether it counts (--hidden-rows include or skip).")
    for (row, column), cause in marks.faults.items():
        if row + 1 not in options.skip_rows and row + 1 not in left_out and row + 1 >= (options.header_row or 0):
            findings.problem(row + 1, cause, f"column {column_letters(column)}")
    return [row for row in rows if row.number not in left_out], findings


@contextmanager
def _damage_refused(findings: Findings) -> Iterator[None]:
    try:
        yield
    except (Invalid, MemoryError, KeyboardInterrupt):
        raise
    except PasswordError:
        raise findings.refusal(None, "has a password. Save a copy without one.") from None
    except BaseException as error:  # each library fails in its own ways, and a panic in native code is no Exception
        if "limit exceeded" in str(error):
            raise _too_large(findings) from None
        cause = "is damaged, or is not an xlsx, xls or ods workbook. Save it again as one of those, or as CSV."
        raise findings.refusal(None, cause) from None


def _too_large(findings: Findings) -> Invalid:
    return findings.refusal(
        None,
        f"unpacks to more than {INPUT_BYTES >> 20} MB or {FAN_OUT_ITEMS:,} rows, the limit for an input."
        " Split the file, or delete any stray cell far from the table.",
    )


def _choose_sheet(book: CalamineWorkbook, options: TableOptions, findings: Findings) -> CalamineSheet:
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    hidden = {sheet.name for sheet in book.sheets_metadata if sheet.visible != SheetVisibleEnum.Visible}
    if options.sheet:
        wanted = options.sheet.strip().casefold()
        alike = [options.sheet] if options.sheet in names else [n for n in names if n.strip().casefold() == wanted]
        if len(alike) != 1:
            cause = f"has no sheet {quoted(options.sheet)}. Its sheets are {', '.join(map(quoted, names))}."
            raise findings.refusal(None, cause)
        chosen = book.get_sheet_by_name(alike[0], load_merged_cells=False)
    else:
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
        filled = [sheet for sheet in sheets if sheet.start] or sheets[:1]
        tables = [sheet for sheet in filled if not _holds_only_notes(sheet)]
        if len(filled) > 1 and (len(tables) != 1 or tables[0].name in hidden):
            listed = ", ".join(quoted(sheet.name) + (" (hidden)" if sheet.name in hidden else "") for sheet in filled)
            raise findings.refusal(None, f"has {len(filled)} sheets with data: {listed}. Say which to read (--sheet).")
        chosen = (tables or filled)[0]
    if len(names) > 1:
        findings.notes.append(f"The sheet {quoted(chosen.name)} was read.")
    return chosen


def _holds_only_notes(sheet: CalamineSheet) -> bool:
    """Whether the sheet is a few sentences in one column, as a "Read me" is. A list of names or ids is not."""
    if sheet.width != 1 or sheet.height > _MOST_NOTE_LINES:
        return False
    words = [len(str(line).split()) for (line,) in sheet.to_python() if line != ""]
    return all(count > 2 for count in words) or sum(words) >= 5 * len(words)


def _text_rows(sheet: CalamineSheet, marks: Marks, findings: Findings) -> list[Row]:
    """Return the rows that hold anything. A cell that cannot be read joins the faults in `marks`."""
    top, left = sheet.start or (0, 0)
    if sheet.height * (left + sheet.width) * 8 > INPUT_BYTES:
        raise _too_large(findings)
    formats = [marks.formats[left + at] for at in range(sheet.width)]
    rows, size = list[Row](), 0
    for row, values in enumerate(sheet.to_python(), top):
        cells = [""] * left
        for value, format_of in zip(values, formats, strict=True):
            place = row, len(cells)
            try:
                cells.append(marks.long_integers.get(place) or cell_text(value, format_of.get(row, "")))
            except ValueError as error:
                marks.faults[place] = str(error)
                cells.append("")
            if place in marks.faults:
                cells[-1] = "?"  # so that the row is not also taken for a blank one, or for a total
        text = "".join(cells)
        size += len(text)  # a text that many cells share is in the file only once
        if size > INPUT_BYTES or len(rows) > MOST_FILE_ROWS:
            raise _too_large(findings)
        if text.strip():
            while not cells[-1]:
                cells.pop()
            rows.append(Row(row + 1, cells))
    return rows
