import csv
import io
import re
import sys
from contextlib import suppress
from decimal import Decimal

import pytest
from babel.numbers import format_currency, format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core.data import dumps
from engine.core.errors import Invalid
from engine.core.money import major_text, parse_amount
from engine.core.values import check_value
from tests.support.flows import charge, flow
from tests.support.plans import plan_of, refusal
from tests.support.spreadsheets import WRITERS, Formatted
from tests.support.workbooks import Cell, workbook

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
cents = st.integers(1, 10**11)
notes = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(',;\t"\n| '), max_size=12)
locales = st.sampled_from(["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "sv_SE", "nl_NL", "pt_BR"])


def saved(rows, separator=",", newline="\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=newline).writerows(rows)
    return out.getvalue()


@seeded
@given(
    rows=st.lists(st.tuples(notes, cents), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    locale=locales,
    above=st.sampled_from([[], [["Refunds"], []], [["Refunds", "", ""]]]),
)
def test_any_saving_gives_back_every_row_note_and_cent(read, rows, separator, newline, encoding, locale, above):
    body = [
        [f"pi_{at}", note, format_currency(Decimal(minor) / 100, "EUR", locale=locale)]
        for at, (note, minor) in enumerate(rows)
    ]
    table = read(saved([*above, ["ID", "Note", "Amount"], *body], separator, newline).encode(encoding))
    assert [(row["note"], parse_amount(row["amount"], "EUR")) for row in table] == rows
    assert table.row_numbers == [len(above) + 2 + at for at in range(len(rows))]
    for row in table:
        with pytest.raises(ValueError, match="USD"):
            parse_amount(row["amount"], "USD")


@seeded
@given(amounts=st.lists(st.integers(1, 3_000_000), min_size=1, max_size=3), places=st.integers(0, 3), locale=locales)
def test_amounts_are_read_right_or_refused_but_never_misread(read, amounts, places, locale):
    values = [Decimal(amount).scaleb(-places) for amount in amounts]
    text = saved([["id", "amount"], *(["a", format_decimal(value, locale=locale)] for value in values)], ";")
    try:
        table = read(text)
    except Invalid as refused:
        assert "--decimal" in str(refused)
        table = read(text, decimal="comma" if "," in format_decimal(0.5, locale=locale) else "dot")
    assert [Decimal(row["amount"]) for row in table] == values


@seeded
@given(minor=cents)
def test_a_workbooks_binary_noise_never_changes_a_cent(read, minor):
    table = read(workbook([["id", "amount"], ["a", Cell(f"{minor / 100:.17g}")]]))
    assert parse_amount(table[0]["amount"], "USD") == minor


@pytest.mark.parametrize("write", WRITERS)
@settings(seeded, max_examples=40)
@given(
    amounts=st.lists(st.integers(1, 10**17) | cents, min_size=1, max_size=4),
    currency=st.sampled_from([("", "USD"), ("€", "EUR"), ("£", "GBP"), ("CHF", "CHF"), ("JPY", "JPY"), ("KWD", "KWD")]),
    as_text=st.booleans(),
)
def test_what_a_spreadsheet_library_writes_is_the_same_money_or_is_refused_by_row(
    read, write, amounts, currency, as_text
):
    sign, code = currency
    # A spreadsheet's number has 15 digits. A longer one is lost before it is saved, unless it is text.
    amounts = [minor if as_text else int(f"{Decimal(f'{minor:.14e}'):f}".partition(".")[0]) for minor in amounts]
    values = [(str if as_text else float)(major_text(minor, code)) for minor in amounts]
    rows = [[f"cus_{at}", Formatted(value, sign) if sign else value] for at, value in enumerate(values)]
    data = write([["customer", "amount"], *rows])
    document = flow(charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}"}), currency=code)
    try:
        table = read(data, decimal="dot")
        assert [parse_amount(row["amount"], code) for row in table] == amounts
    except (Invalid, ValueError):
        assert max(amounts) >= 10**15
        assert re.search(r"row \d", refusal(lambda: plan_of(document, {"rows": read(data, decimal="dot")})))
    else:
        if sign:
            assert "USD" in refusal(plan_of, document | {"currency": "USD"}, {"rows": table})


@seeded
@given(st.binary(max_size=60) | st.text('a1,;.\t"\n\r $-(=é\0', max_size=40).map(str.encode))
def test_any_bytes_give_a_clean_table_or_a_refusal(read, data):
    with suppress(Invalid):
        table = read(data)
        assert check_value(table, "") == [] and len(table.row_numbers) == len(table) and dumps(table)


@seeded
@given(st.data())
def test_a_damaged_workbook_is_read_whole_or_refused(read, draw):
    data = bytearray(workbook([["id", "amount"], ["a", 5]]))
    data[draw.draw(st.integers(4, len(data) - 1))] = draw.draw(st.integers(0, 255))
    with suppress(Invalid):
        assert read(bytes(data)) == [{"id": "a", "amount": "5"}]


@pytest.mark.parametrize("save", [saved, workbook])
def test_ten_times_the_rows_is_ten_times_the_work(read, save):
    def calls(count):
        data = save([["id", "amount"], *([f"pi_{at}", f"{at + 1},50"] for at in range(count))])
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert len(read(data)) == count
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(3000) < 11 * calls(300)
