import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.actions.pricing import money_from
from engine.actions.protocol import BadArgument
from engine.core import limits
from engine.core.money import format_money, format_spend, major_text, parse_amount, parse_minor
from engine.workflow.reader import read_document

seeded = settings(derandomize=True, max_examples=300, deadline=None)
CURRENCIES = st.sampled_from(["USD", "JPY", "KWD", "HUF", "CLF"])


@pytest.mark.parametrize(
    ("value", "currency", "minor"),
    [
        ("19.99", "USD", 1999),
        (8.29, "usd", 829),
        (500, "JPY", 500),
        ("5.120", "KWD", 5120),
        (500, "UGX", 500),
        ("500", "HUF", 50_000),
        (" 19.9900 ", "USD", 1999),
        ("$1200.50", "CAD", 120_050),
        ("EUR 8.29", "EUR", 829),
    ],
)
def test_amounts_become_exact_minor_units(value, currency, minor):
    assert parse_amount(value, currency) == minor


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("1.005", "three decimals and USD has two"),
        (1.005, "three decimals"),
        (0.1 + 0.2, "17 decimals"),
        ("1.200", "three decimals"),
        ("$1.200", "three decimals"),
        ("-5", "negative"),
        ("-$5.00", "negative"),
        (0, "zero"),
        ("0.00", "zero"),
        ("", "empty"),
        (None, "empty"),
        ("€8.29", "not in USD"),
        *[(value, "not an amount") for value in (True, float("nan"), "NaN", "1,200", "1e3", "1_0", "٥", ".", [1])],
        ("9" * 5000, "past the limit"),
        (1e13, "Write it as text"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_is_not_a_plain_positive_amount_is_refused(value, said):
    with pytest.raises(ValueError, match=said):
        parse_amount(value, "USD")


@pytest.mark.parametrize("value", [19.99, "50.00", "$50", 0, -1, True, "", 2**53])
def test_minor_units_are_a_whole_number_above_zero(value):
    with pytest.raises(ValueError, match=r"\.$"):
        parse_minor(value)


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_a_number_is_read_by_its_digits_and_never_rounded_through_a_float(name):
    (value,) = read_document(b"[19.990000000000000001]", name)
    with pytest.raises(ValueError, match=r"19\.990000000000000001 has 18 decimals"):
        parse_amount(value, "USD")


@seeded
@given(st.integers(1, limits.SIGNED_INTEGER), CURRENCIES)
def test_any_amount_survives_being_written_and_read(minor, currency):
    assert parse_amount(major_text(minor, currency), currency) == parse_minor(str(minor)) == minor


@seeded
@given(st.integers(1, 10**15 - 1), CURRENCIES)
def test_a_json_number_prices_as_its_text_does_also_once_it_is_stored(minor, currency):
    value = read_document(major_text(minor, currency).encode(), "a.json")
    assert parse_amount(value, currency) == parse_amount(json.loads(json.dumps(value)), currency) == minor


def test_money_is_written_exactly_and_currencies_stand_apart():
    assert format_money(limits.SIGNED_INTEGER, "USD") == "$90,071,992,547,409.91"
    assert format_spend({"USD": 50_000_000, "JPY": 500, "KWD": 5120}) == "¥500 + KWD 5.120 + $500,000.00"


@pytest.mark.parametrize(
    ("args", "name"),
    [
        ({}, "amount"),
        ({"amount": "1.00", "amount_cents": 100}, "amount"),
        ({"amount": "1", "currency": None}, "currency"),
    ],
)
def test_a_price_needs_one_amount_and_never_guesses_a_currency(args, name):
    with pytest.raises(BadArgument) as caught:
        money_from(args, "USD")
    assert caught.value.name == name
