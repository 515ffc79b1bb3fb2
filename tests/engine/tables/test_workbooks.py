import io
import zipfile

import pytest

from tests.support.spreadsheets import WRITERS, Formatted, with_xlwt
from tests.support.workbooks import MAIN, Cell, Hidden, workbook

HEADER = ["id", "amount"]
SHEET = "xl/worksheets/sheet1.xml"


@pytest.mark.processes
def test_a_workbook_gives_its_rows_notes_and_refusals(read, refusal):
    data = workbook([["May"], [], [None, "Id", "Amount "], [None, "a & b", 19.99], [], [None, " 007", 1200.5]])
    table = read(data)
    assert table == [{"id": "a & b", "amount": "19.99"}, {"id": " 007", "amount": "1200.5"}]
    assert table.row_numbers == [4, 6]
    assert 'no sheet "July"' in refusal(data, sheet="July")[0]


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_keeps_its_currencies_and_its_hidden_rows(read, refusal, write):
    rows = [HEADER, ["a", Formatted(8.29, "€")], Hidden(["b", 5]), ["c", Formatted("1,50", "€")]]
    assert [line.split(":")[0] for line in refusal(write(rows))] == ["rows, row 3"]
    assert [row["amount"] for row in read(write(rows), hidden_rows="skip")] == ["€8.29", "€1.50"]


def test_a_currency_format_leaves_an_id_alone(read):
    assert read(WRITERS[0]([HEADER, [Formatted("007", "€"), 5]]))[0]["id"] == "007"


@pytest.mark.parametrize(
    "rename", [lambda name: name.replace("shared", "Shared"), lambda name: name.replace("/", "\\")]
)
def test_part_names_may_differ_in_case_or_slashes(read, rename):
    source, packed = zipfile.ZipFile(io.BytesIO(workbook([HEADER, ["a", Cell("5", "£0.00")]]))), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in source.namelist():
            archive.writestr(rename(name), source.read(name))
    assert read(packed.getvalue()) == [{"id": "a", "amount": "£5.00"}]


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
        (Cell("0", formula="1-1"), "0"),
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
    text = "<x:is><x:r><x:t>Oak A</x:t></x:r><x:r><x:t>sh</x:t></x:r><x:rPh><x:t>no</x:t></x:rPh></x:is>"
    row = f'<x:row><x:c t="inlineStr"><x:v>Oak Ash</x:v>{text}</x:c></x:row>'
    sheet = f'<x:worksheet xmlns:x="{MAIN}"><x:sheetData>{row}{row}{row}</x:sheetData></x:worksheet>'
    assert read(workbook([], parts={SHEET: sheet}), keep_rows="2,3") == [{"oak ash": "Oak Ash"}] * 2


def test_several_sheets_are_named_and_one_can_be_chosen(read, refusal):
    data = workbook(May=[HEADER, ["a", 1]], Empty=[], June=Hidden([HEADER, ["b", 2]]))
    assert '"May", "June" (hidden). Say which to read (--sheet)' in refusal(data)[0]
    assert read(data, sheet="june") == [{"id": "b", "amount": "2"}]
    assert 'no sheet "July"' in refusal(data, sheet="July")[0]


def test_an_empty_sheet_or_one_of_notes_is_passed_over_but_a_list_is_not(read, refusal):
    table = read(workbook(Empty=[], About=[["Exported from the shop"]], May=[HEADER, ["a", 1]]))
    assert (len(table), table.notes) == (1, ['The sheet "May" was read.'])
    assert "2 sheets" in refusal(workbook(Names=[["Full name"], ["Ann Lee"]], May=[HEADER, ["a", 1]]))[0]


@pytest.mark.parametrize("write", WRITERS)
def test_a_formula_that_a_program_wrote_and_nobody_calculated_is_named(refusal, write):
    (line,) = refusal(write([HEADER, ["a", 5], ["b", "=B2*2"]]))
    assert "row 3, column B" in line and "formula" in line


def test_an_xls_formula_may_be_empty_once_a_spreadsheet_has_calculated_it(read):
    data = with_xlwt([HEADER, ["a", 5], ["b", '=""']])
    any_record, recalc_id = b"\x19\x00\x02\x00", b"\xc1\x01\x02\x00"
    assert read(data.replace(any_record, recalc_id, 1))[1]["amount"] == ""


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
        Cell("8.29", "0.00 CHF"),
    ]
    lines = refusal(workbook([HEADER, *(["a", cell] for cell in cells)]))
    causes = ["no stored value", "no stored value", "#N/A", "15 digits", "15 digits", "not one", "quotes"]
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True), 2):
        assert f"row {number}, column B" in line and cause in line


def test_a_workbook_that_unpacks_past_the_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr("engine.tables.workbook.INPUT_BYTES", 100_000)
    assert "unpacks to more than" in refusal(workbook([HEADER], parts={"xl/big.xml": " " * 200_000}))[0]
    assert "unpacks to more than" in refusal(workbook([["note"], *[["x" * 30_000]] * 10]))[0]
    assert "unpacks to more than" in refusal(workbook([["note"], [None] * 16_000 + ["far"]]))[0]


@pytest.mark.processes
@pytest.mark.slow
def test_a_small_workbook_that_asks_for_gigabytes_is_refused(refusal):
    rows = '<row r="1"><c r="A1"><v>1</v></c></row><row r="1000000"><c r="CU1000000"><v>1</v></c></row>'
    for far in (rows, rows.replace("CU", "XFD")):
        sheet = f'<worksheet xmlns="{MAIN}"><sheetData>{far}</sheetData></worksheet>'
        assert "unpacks to more than" in refusal(workbook([], parts={SHEET: sheet}))[0]


def test_what_is_not_a_whole_workbook_is_refused(refusal):
    for data in (workbook([HEADER])[:-30], workbook([], parts={SHEET: "<a>"}), b"\xd0\xcf\x11\xe0\xa1\xb1"):
        assert "damaged" in refusal(data)[0]
