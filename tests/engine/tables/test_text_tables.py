import json

import pytest

from tests.support.flows import flow, hook
from tests.support.plans import plan_of

CLEAN = 'payment,shop,amount\npi_1,Crêperie Süd,14.95\npi_2,"Oak, Ash & Co",2300.10\npi_3,Årstad,7.00\n'
ROWS = [
    {"payment": "pi_1", "shop": "Crêperie Süd", "amount": "14.95"},
    {"payment": "pi_2", "shop": "Oak, Ash & Co", "amount": "2300.10"},
    {"payment": "pi_3", "shop": "Årstad", "amount": "7.00"},
]
SEMICOLONS = "payment;shop;amount\npi_1;Crêperie Süd;14,95\npi_2;Oak, Ash & Co;2.300,10\npi_3;Årstad;7,00\n"
SAVINGS = {
    "clean": CLEAN,
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "bars": SEMICOLONS.replace(";", "|"),
    "hint": "sep=;\r\n" + SEMICOLONS,
    "title": "Refunds for May\n\n" + CLEAN,
    "padded title": "Refunds for May,,\nPrinted:,2027-05-03,\n,,\n" + CLEAN,
    "group names": "Who,,What\n" + CLEAN,
    "units": CLEAN.replace("pi_1", ",,$\npi_1"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "title with a comma": "Refunds, May\n" + SEMICOLONS,
    "blank rows": "\n" + CLEAN.replace("pi_2", "\n,,\n , ,\npi_2") + ",,\n\n",
    "header case": CLEAN.replace("payment,shop,amount", " Payment,SHOP ,Amount\u00a0"),
    "thousands": CLEAN.replace("2300.10", '"2,300.10"'),
    "spaced thousands": SEMICOLONS.replace("2.300", "2\u202f300"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": "payment,shop,amount\n" + "".join(f"{line},\n" for line in CLEAN.splitlines()[1:]),
    "space after commas": CLEAN.replace(",", ", ").replace(', "Oak, ', ',"Oak,'),
    "space after separators": SEMICOLONS.replace(";", "; "),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_ordinary_saving_gives_the_clean_rows(read, saving):
    assert read(SAVINGS[saving]) == ROWS


def test_a_table_is_plain_json_and_knows_its_rows_as_a_spreadsheet_counts_them(read):
    table = read('sep=,\nTitle\n\nid,note\na,"two\nlines"\n\nb,x\n')
    assert json.loads(json.dumps(table)) == [{"id": "a", "note": "two\nlines"}, {"id": "b", "note": "x"}]
    assert (table.source, table.row_numbers) == ("rows", [4, 6])
    assert table.notes == ['The header is row 3. Not read: row 1 above it ("Title").']


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        ("$1,200.50", "$1200.50"),
        ("8,29 €", "€8.29"),
        ("EUR 8.29", "EUR 8.29"),
        ("1'200.50 CHF", "CHF 1200.50"),
        ("$5.00 CAD", "CAD 5.00"),
        ("12,50 kr.", "kr. 12.50"),
        ("Rs.500", "Rs. 500"),
        ("₹1,20,000.00", "₹120000.00"),
        ("50,-", "50"),
        ("$.50", "$0.50"),
        ("($5.00)", "-$5.00"),
        ("5.00-", "-5.00"),
        ("−5", "-5"),
        ("1.999E+01", "19.99"),
        ("2.00E+01", "2.00E+01"),
        ("+50,00", "50.00"),
        ("１９．９９", "19.99"),
        ("0,125", "0.125"),
        ("1,200,000", "1200000"),
        *((text, text) for text in ("€5 USD", "1,2,3", "12 34", "5k", "NaN", "TRUE", "(5", "1e3", "٣")),
    ],
)
def test_an_amount_is_exact_text_that_keeps_its_sign(read, typed, spelled):
    assert read(f"id;amount\na;{typed}\n")[0]["amount"] == spelled


@pytest.mark.parametrize(("typed", "dot", "comma"), [("1,200", "1200", "1.200"), ("1.200", "1.200", "1200")])
def test_a_mark_that_could_be_either_is_asked_about(read, refusal, typed, dot, comma):
    text = f"id;amount\na;50\nb;{typed}\nc;{typed}\n"
    first, second = refusal(text)
    assert "row 3, amount" in first and "--decimal" in first and "row 4" in second
    assert read(text, decimal="dot")[1]["amount"] == dot
    assert read(text, decimal="comma")[1]["amount"] == comma


def test_other_amounts_settle_the_mark_but_other_text_does_not(read, refusal):
    assert read("id;amount\na;1,200\nb;3.50\n")[0]["amount"] == "1200"
    assert read("id;amount;fee\na;1.200;0,30\n")[0]["amount"] == "1200"
    assert "row 2" in refusal("id;amount;rating\na;1,200;4.5\n")[0]


def test_a_cell_with_the_other_mark_is_refused(refusal):
    (mixed,) = refusal("id;amount\na;1.50\nb;1,20\nc;2.75\n")
    assert 'row 3, amount: "1,20" cannot be read with a decimal dot' in mixed
    assert "row 2" in refusal("id;amount\na;1.50\n", decimal="comma")[0]


def test_amounts_are_found_under_any_heading_and_can_be_kept_as_text(read):
    text = "kunde;gutschrift\na;19,99\nb;1.200\n"
    assert [row["gutschrift"] for row in read(text)] == ["19.99", "1200"]
    assert [row["gutschrift"] for row in read(text, text_columns="Gutschrift")] == ["19,99", "1.200"]


def test_text_that_is_no_amount_stays_as_typed(read):
    cells = {
        "zip": "00501",
        "card": "123456789012345678",
        "version": "1.200",
        "host": "192.168.100.200",
        "call": "555 123 456",
        "sizes": "10,12",
        "flour": "2 CUP",
        "payment id": "1,200",
        "note": " {{ctx.secret}} <script> ",
        "formula": "=1+1",
        "payment": "123 456",
        "country": "NO",
        "amount": "5.00",
    }
    assert read(";".join(cells) + "\n" + ";".join(cells.values())) == [cells]


def test_an_id_that_a_spreadsheet_has_rounded_is_refused(refusal):
    assert "row 2, card" in refusal("card,amount\n1.23457E+17,5\n")[0]


def test_every_bad_row_is_named_at_once_in_order(refusal):
    lines = refusal('id,amount,Note,note\na,1,200.50,x,y\nb,"1,200",x,y\nc,5\nd,5,x\0,y\nTotal,9,,\n')
    assert [line.split(":")[0] for line in lines] == [
        "rows, row 1",
        "rows, row 2",
        "rows, row 3, amount",
        "rows, row 4",
        "rows, row 5",
        "rows, row 6",
    ]
    for line, cause in zip(lines, ["both called", "5 cells", "decimal mark", "2 cells", "NUL", "totals"], strict=True):
        assert cause in line


@pytest.mark.parametrize(
    "text",
    [
        "id,amount,note\na,1,200.50,\n",
        "id,amount,note\na,1,200.50,\nb,5,\n",
        "id,amount,\na,1,200\n",
        'id,note,amount\na,"open,5\nb,x,6\n',
        'id,note,amount\na,"open,5\nb,shut",6\n',
        "amount,id\n1,200,a\n2,300,b\n",
    ],
)
def test_shifted_cells_and_swallowed_rows_are_never_read(refusal, text):
    assert "row 2" in refusal(text)[0]


@pytest.mark.parametrize(
    "last", ["Total,,30.00", ",Grand total:,31.00", ",,30.00", "Yhteensä,,30.00", "id,shop,amount"]
)
def test_a_totals_row_is_neither_read_nor_dropped_until_someone_says(read, refusal, last):
    text = f"id,shop,amount\na,x,10.00\nb,y,20.00\n{last}\n"
    assert "row 4" in refusal(text)[0]
    assert len(read(text, keep_rows="4")) == 3
    skipped = read(text, skip_rows=[4])
    assert (len(skipped), skipped.notes) == (2, ["Left out, as asked: row 4."])


def test_a_row_to_skip_that_is_not_there_is_pointed_out(read):
    table = read("id,amount\na,1\nb,2\n", skip_rows=[3, 30])
    assert table.notes == ["Left out, as asked: row 3.", "There is nothing to leave out in row 30."]


def test_a_subtotal_with_no_label_is_named(refusal):
    assert "row 4" in refusal("id,amount\na,1\nb,2\n,3\nc,4\n")[0]


@pytest.mark.parametrize(
    "text",
    [
        "id,shop,amount\na,Total,10\nb,Total Wine,10\nc,x,20\n",
        "id,amount,note\ncus_a,10,May\ncus_B7,10,June\ncus_c,20,\n",
        "name,amount,note\nAnn Lee,10,May\nBo Ray,10,June\nCy Fox,20,\n",
        "id,amount\n" + "".join(f"cus_{n},{n}\n" for n in (1, 2, 3, 4, 5, 15)),
        "name,amount\nAnn,10\nBo,10\nCy,10\nDi,10\nEd,10\nFlo,50\n",
    ],
)
def test_a_customer_called_total_and_a_chance_sum_are_data(read, text):
    assert len(read(text)) == text.count("\n") - 1


@pytest.mark.parametrize(
    ("label", "above"), [("All together", "cus_{}"), ("Yhteensä", "Shop"), ("All of it", "Ann Lee")]
)
def test_a_sum_under_an_unfamiliar_label_is_named(refusal, label, above):
    rows = "".join(f"{above.format(n)},{n}\n" for n in range(1, 6))
    assert "row 7" in refusal(f"who,amount\n{rows}{label},15\n")[0]


@pytest.mark.parametrize(
    "text", ["id,amount,01.05.2027\na,5,open\n", "id,amount,2027\na,5,6\n", "id,2027-05-01\na,5\n"]
)
def test_a_date_or_a_year_may_be_a_heading(read, text):
    assert list(read(text)[0]) == text.splitlines()[0].split(",")


@pytest.mark.parametrize(
    "text", ["pi_1,5.00\npi_2,6.00\n", "a@example.com\nb@example.com\n", "May\n\nemail\na@example.com\n"]
)
def test_a_doubtful_header_is_asked_about(refusal, text):
    assert "--header-row" in refusal(text)[0]


def test_the_header_row_can_be_named(read):
    assert read("Refunds,May,final\nid,2026,2027\na,1,2\n", header_row=2) == [{"id": "a", "2026": "1", "2027": "2"}]


def test_one_column_loses_no_row(read, refusal):
    assert [row["amount"] for row in read("amount\n19,99\n8,29\n")] == ["19.99", "8.29"]
    assert [row["id"] for row in read("id\na\nb;c\nd\n")] == ["a", "b;c", "d"]
    assert refusal("id\na\nb\nc,late\n") and refusal("id,\na,\nb,late\nc,late\n")
    assert refusal("shop\nElm\nOak, Ash\nFir\nYew\n")


def test_a_column_with_no_heading_is_named_by_its_letter(read):
    assert read(",id,amount\n0,a,5\n") == [{"column a": "0", "id": "a", "amount": "5"}]


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Москва", "cp1251"), ("Café", "mac-roman"), ("Wałęsa", "cp1250"), ("Ayşe Yılmaz", "cp1254"), ("山田", "cp932")],
)
def test_text_that_is_unlikely_as_windows_1252_is_refused_until_its_encoding_is_named(read, refusal, word, encoding):
    data = f"id,shop\na,x\nb,{word}\n".encode(encoding)
    assert "--encoding" in refusal(data)[0]
    named = read(data, encoding=encoding)
    assert (named[1]["shop"], named.warnings) == (word, [])


@pytest.mark.parametrize("word", ["José García", "MÜLLER", "Søren", "Hélène", "O’Brien", "£5", "Prix\xa0:", "Niccolò"])
def test_western_text_is_read_as_windows_1252_and_shown_in_the_plan(read, word):
    rows = read(f"id,name\na,x\nb,{word}\n".encode("cp1252"))
    assert rows[1]["name"] == word
    assert any("--encoding" in one for one in plan_of(flow(hook(body={})), {"rows": rows}).warnings)


def test_broken_unicode_is_refused(refusal):
    assert "--encoding" in refusal("id\nSüd\n".encode() + b"S\xfcd\n")[0]
    assert "row 3" in refusal("id\nSüd\n".encode() + b"S\xfcd\n", encoding="utf-8")[0]
    assert "--encoding" in refusal("id\n\ud800x\n".encode("utf-16", "surrogatepass"))[0]


def test_a_header_alone_is_no_rows_and_an_empty_file_is_refused(read, refusal):
    assert read("id,amount\n") == []
    assert "is empty" in refusal("\n\n")[0]


@pytest.mark.parametrize(
    "options", [{"decimal": "."}, {"header_row": 0}, {"skip_rows": "a"}, {"encoding": "zlib"}, {"sheets": "x"}]
)
def test_a_wrong_option_is_refused_by_name(refusal, options):
    assert next(iter(options)) in refusal(CLEAN, **options)[0]
