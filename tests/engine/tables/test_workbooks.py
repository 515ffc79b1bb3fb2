import io

import pytest
from python_calamine import CalamineWorkbook

from tests.support.workbooks import MAIN, Cell, Hidden, workbook

HEADER = ["id", "amount"]
SHEET = "xl/worksheets/sheet1.xml"


def test_a_workbook_gives_the_rows_that_another_reader_finds(read):
    data = workbook([["May"], [], [None, "Id", "Amount "], [None, "a & b", 19.99], [], [None, " 007", 1200.5]])
    _, *theirs = [
        row for row in CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0).to_python() if row[1]
    ]
    table = read(data)
    assert table == [{"id": row[1], "amount": str(row[2])} for row in theirs]
    assert (len(table), table.row_numbers) == (2, [4, 6])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (Cell("19.989999999999998"), "19.99"),
        (Cell("0.30000000000000004", formula="0.1+0.2"), "0.3"),
        (Cell("1.005", "0.00"), "1.005"),
        (Cell("5.12E2"), "512"),
        (Cell("1.2"), "1.2"),
        (Cell("1200.5", 4), "1200.50"),
        (Cell("8.29", "#,##0.00\\ [$€-407]"), "€8.29"),
        (Cell("8.29", '_-* #,##0.00\\ "€"_-;\\-* #,##0.00\\ "€"_-'), "€8.29"),
        (Cell("8.29", "[$EUR]\\ 0.00"), "EUR 8.29"),
        (Cell("-8", '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)'), "-$8.00"),
        (Cell("500", "£#,##0"), "£500"),
        (Cell("5", '0.00" ₡"'), "₡5.00"),
        (Cell("5", '0.00" Euro"'), "5.00 Euro"),
        (Cell("501", "00000"), "00501"),
        (Cell("7", '"INV-"000'), "INV-007"),
        (Cell("123456789012345678"), "123456789012345678"),
        (Cell("0.15", 9), "15%"),
        (Cell("46143", 14), "2026-05-01"),
        (Cell("46143.5", "d\\.m\\.yyyy h:mm"), "2026-05-01T12:00:00"),
        (Cell("0.75", 20), "18:00:00"),
        (Cell("1.5", "[h]:mm"), "36:00:00"),
        (Cell("", formula='""', kind="str"), ""),
        (True, "TRUE"),
        ("1.200,50 €", "€1200.50"),
        ("a_x000D_b", "a\rb"),
    ],
)
def test_a_cell_is_its_exact_value_with_what_its_format_adds(read, cell, text):
    assert read(workbook([HEADER, ["a", cell]]))[0]["amount"] == text


def test_dates_count_from_1904_where_the_workbook_says_so(read):
    assert read(workbook([["day"], [Cell("1", 14)]], from_1904=True)) == [{"day": "1904-01-02"}]


def test_a_stored_number_has_no_doubtful_mark_and_settles_none(read, refusal):
    assert read(workbook([HEADER, ["a", 5.125]]), decimal="comma")[0]["amount"] == "5.125"
    assert "row 3" in refusal(workbook([HEADER, ["a", 19.99], ["b", "1,200"]]))[0]


def test_inline_rich_text_and_prefixed_tags_are_read(read):
    text = "<x:is><x:r><x:t>Oak </x:t></x:r><x:r><x:t>Ash</x:t></x:r><x:rPh><x:t>no</x:t></x:rPh></x:is>"
    row = f'<x:row><x:c t="inlineStr">{text}</x:c></x:row>'
    sheet = f'<x:worksheet xmlns:x="{MAIN}"><x:sheetData>{row}{row}{row}</x:sheetData></x:worksheet>'
    assert read(workbook([], parts={SHEET: sheet}), keep_rows="2,3") == [{"oak ash": "Oak Ash"}] * 2


def test_several_sheets_are_named_and_one_can_be_chosen(read, refusal):
    data = workbook(May=[HEADER, ["a", 1]], Empty=[], June=Hidden([HEADER, ["b", 2]]))
    assert '"May", "June" (hidden). Say which to read (--sheet)' in refusal(data)[0]
    assert read(data, sheet="june") == [{"id": "b", "amount": "2"}]
    assert 'no sheet "July"' in refusal(data, sheet="July")[0]
    assert len(read(workbook(Empty=[], May=[HEADER, ["a", 1]]))) == 1


def test_hidden_rows_are_neither_read_nor_dropped_until_someone_says(read, refusal):
    data = workbook([HEADER, ["a", 1], Hidden(["b", 2]), Hidden([]), Hidden(["c", 4])])
    assert [line.split(":")[0] for line in refusal(data)] == ["rows, row 3", "rows, row 5"]
    assert len(read(data, hidden_rows="include")) == 3
    left = read(data, hidden_rows="skip")
    assert (len(left), left.notes) == (1, ["Hidden and left out, as asked: rows 3, 5."])


def test_cells_with_no_true_value_are_all_named(refusal):
    cells = [
        Cell(None, formula="A1*2"),
        Cell("", formula="A1*2"),
        Cell("#N/A", kind="e"),
        Cell("1.23456789012345E+17"),
        Cell("123456789012345000"),
        Cell("NaN"),
    ]
    lines = refusal(workbook([HEADER, *(["a", cell] for cell in cells)]))
    causes = ["no stored value", "no stored value", "#N/A", "15 digits", "15 digits", "not one"]
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 2):
        assert f"row {number}, column B" in line and cause in line


def test_a_workbook_that_unpacks_past_the_limit_is_refused(refusal, monkeypatch):
    for module in ("workbook", "sheet"):
        monkeypatch.setattr(f"engine.tables.{module}.INPUT_BYTES", 100_000)
    assert "unpacks to more than" in refusal(workbook([HEADER], parts={"xl/big.xml": " " * 200_000}))[0]
    assert "unpacks to more than" in refusal(workbook([["note"], *[["x" * 30_000]] * 10]))[0]
    assert "unpacks to more than" in refusal(workbook([["note"], [None] * 16_000 + ["far"]]))[0]


def test_what_is_not_a_whole_workbook_is_refused(refusal):
    entities = '<!DOCTYPE a [<!ENTITY x "y">]><worksheet/>'
    for data in (workbook([HEADER])[:-30], workbook([], parts={SHEET: entities}), workbook([], parts={SHEET: "<a>"})):
        assert "damaged" in refusal(data)[0]
    assert "xls" in refusal(b"\xd0\xcf\x11\xe0\xa1\xb1")[0]
