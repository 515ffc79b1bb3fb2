"""Read a file as a table, or give every reason why it cannot be read without guessing."""

from engine.core.limits import FAN_OUT_ITEMS, INPUT_BYTES
from engine.tables import delimited, workbook
from engine.tables.amounts import respell_amounts
from engine.tables.layout import captions_of, even_rows, find_header, is_units_row, name_columns
from engine.tables.suspects import check_rows
from engine.tables.table import Findings, Row, Table, TableOptions, column_name, quoted, rows_text

_OTHER_FORMATS = {
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "compressed with gzip",
    b"<?xml": "XML",
    b"<html": "a web page",
    b"<!DOCTYPE": "a web page",
}


def read_table(data: bytes, name: str, options: TableOptions) -> Table:
    findings = Findings(name)
    for start, kind in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise findings.refusal(None, f"is {kind}. Save it as CSV or xlsx.")
    is_text = not data.startswith(workbook.SIGNATURES)
    rows = (delimited if is_text else workbook).read_rows(data, options, findings)
    rows = _without_skipped(rows, options, findings)

    top = find_header(rows, options, findings)
    titles, header, rows = rows[:top], rows[top], rows[top + 1 :]
    units = rows.pop(0) if rows and rows[0].number not in options.keep_rows and is_units_row(rows[0]) else None
    if units:
        findings.notes.append(f"Row {units.number} names the columns' currencies, and is not data.")
    columns = name_columns(header, rows, findings)
    width = max(index for index, heading in enumerate(header.cells) if column_name(heading)) + 1
    if len(rows) > FAN_OUT_ITEMS:
        raise findings.too_many_rows()
    if len(rows) * (sum(map(len, columns)) + 6 * width) > INPUT_BYTES:
        cause = f"comes to more than {INPUT_BYTES // 2**20} MB once every row has its column names. Split the file."
        raise findings.refusal(None, cause)
    for unknown in sorted(options.text_columns - columns.keys()):
        findings.notes.append(f"There is no column {quoted(unknown)} to keep as text.")

    rows = even_rows(header, width, rows, findings, counted=is_text)
    amounts = respell_amounts(columns, rows, options, findings)
    check_rows(columns, amounts, rows, options, findings)
    if findings.problems:
        raise findings.invalid()
    if not rows:
        findings.notes.append("There are no rows below the header.")
    return Table(
        ({column: str(cells[index]) for column, index in columns.items()} for _, cells in rows),
        source=name,
        row_numbers=[row.number for row in rows],
        columns=list(columns),
        amount_columns=amounts,
        captions=captions_of(columns, titles, units),
        notes=findings.notes,
        warnings=findings.warnings,
    )


def _without_skipped(rows: list[Row], options: TableOptions, findings: Findings) -> list[Row]:
    skipped = [row.number for row in rows if row.number in options.skip_rows]
    if skipped:
        findings.notes.append(f"Left out, as asked: {rows_text(skipped)}.")
    if absent := sorted(options.skip_rows.difference(skipped)):
        findings.notes.append(f"There is nothing to leave out in {rows_text(absent)}.")
    return [row for row in rows if row.number not in options.skip_rows]
