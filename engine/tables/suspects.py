"""Find totals rows, repeated headers and ids that a spreadsheet has rounded."""

import re
from collections.abc import Mapping, Sequence

from engine.tables.amounts import is_number, totals_of
from engine.tables.table import Findings, Row, TableOptions, column_name, quoted

_TOTAL_WORD = (
    r"(?:(?:grand|sub)[ -]?)?totals?|sum|summe|gesamt(?:summe|betrag)?|zwischensumme|insgesamt|totale|totaal|totalt"
    r"|summa|suma|somme|sous-total|total général|razem|итого|合計|合计|总计"
)
_TOTAL = re.compile(
    rf"\s*(?:{_TOTAL_WORD})(?:\s*[:(].*|\s+(?:amount|due|for|of|\d).*)?\s*|.{{1,40}} (?:sub)?total:?\s*", re.IGNORECASE
)
_MENTIONS_TOTAL = re.compile(r"tot|sum|som|gesamt|razem|итого|合|总")
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?E\+(?:1[1-9]|[2-9]\d)")
_ROWS_FOR_A_TELLING_SUM = 5


def check_rows(
    columns: Mapping[str, int], amounts: Sequence[str], rows: Sequence[Row], options: TableOptions, findings: Findings
) -> None:
    first_name, first_index = next(iter(columns.items()))
    # A row of amounts alone is odd only among rows that have more.
    others = [index for name, index in columns.items() if name not in amounts]
    usual = [index for index in others if amounts and rows and rows[0].cells[index].strip()]
    for row in rows:
        number, cells = row
        joined = "".join(cells)
        if "E+" in joined:
            _check_ids(row, columns, options, findings)
        if number in options.keep_rows:
            continue
        if column_name(cells[first_index]) == first_name and all(
            column_name(cells[index]) == name for name, index in columns.items()
        ):
            what = "repeats the header"
        elif _MENTIONS_TOTAL.search(joined.lower()) and (label := _total_label(row, columns, last=row is rows[-1])):
            what = f"looks like a totals row ({quoted(label)})"
        elif usual and not cells[usual[0]] and not any(cells[index].strip() for index in others):
            what = "looks like a totals row: it has amounts and nothing else"
        elif row is rows[-1] and (summed := _summed_column(columns, amounts, rows)):
            what = f"looks like a totals row: its {quoted(summed)} is the sum of the rows above"
        else:
            continue
        findings.problem(
            number, f"{what}. Leave it out (--skip-rows {number}), or keep it if it is data (--keep-rows {number})."
        )


def _total_label(row: Row, columns: Mapping[str, int], *, last: bool) -> str | None:
    """Find the word that marks a totals row. A customer may be called Total, but then the row has other text too."""
    cells = [row.cells[index] for index in columns.values()]
    texts = [cell for cell in cells if cell.strip() and not is_number(cell)]
    if not texts or len(texts[0]) > 100 or not _TOTAL.fullmatch(texts[0]):
        return None
    leads = texts[0] is next(cell for cell in cells if cell.strip())
    return texts[0] if leads and (len(texts) == 1 or last or not all(cells)) else None


def _summed_column(columns: Mapping[str, int], amounts: Sequence[str], rows: Sequence[Row]) -> str | None:
    """Find the column in which the last row is the sum of the others, unless that row is a record like them."""
    *above, last = rows
    full = [index for index in columns.values() if above and all(row.cells[index].strip() for row in above)]
    labels = [index for name, index in columns.items() if index in full and name not in amounts]
    alike = [
        index for index in labels if _shape(last.cells[index]) in {_shape(row.cells[index]) for row in above[-50:]}
    ]
    leads_alike = bool(alike) and alike[0] == labels[0]
    if any(_shape(last.cells[index]) == "id" for index in alike):
        return None
    if leads_alike and _shape(last.cells[alike[0]]) == "number":
        return None
    lacks_a_cell = any(not last.cells[index].strip() for index in full)
    for name in amounts or (columns if lacks_a_cell else ()):
        own, cells = last.cells[columns[name]], [row.cells[columns[name]] for row in above]
        # A few amounts, or a few prices that repeat, add up to another by chance. Many different ones do not.
        telling = len(set(cells) if leads_alike else cells) >= _ROWS_FOR_A_TELLING_SUM and own not in cells
        if telling or (lacks_a_cell and not leads_alike):
            total = sum(totals_of([own]).values())
            if total and total == sum(totals_of(cells).values()):
                return name
    return None


def _shape(cell: str) -> str:
    """Classify a label roughly: `cus_7` and an address are ids, "Ann Lee" is `Aa Aa`, and "All together" is `Aa a`."""
    words = cell.split()
    if is_number(cell):
        return "number"
    if len(words) == 1 and re.search(r"[\d_@]", cell):
        return "id"
    return " ".join("Aa" if word[0].isupper() else "a" for word in words[:1] + words[1:][-1:])


def _check_ids(row: Row, columns: Mapping[str, int], options: TableOptions, findings: Findings) -> None:
    for name, index in columns.items():
        if name not in options.text_columns and _ROUNDED_ID.fullmatch(row.cells[index].strip()):
            findings.problem(
                row.number,
                f"{quoted(row.cells[index])} is a long number whose last digits a spreadsheet has rounded away."
                " Format the column as text and enter it again, or take it as it stands (--text-columns).",
                name,
            )
