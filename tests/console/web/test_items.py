"""Searching, sorting and paging a frozen list."""

from itertools import pairwise

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from console.web.items import SORTS, ItemQuery, page_of, waiting_items
from engine.admission.findings.amounts import BINS, bin_edges
from tests.support.flows import charge


@pytest.fixture
def items(holds):
    rows = [
        {"customer": f"cus_{n % 7}", "cents": 100 * (1 + n % 3), "code": ("usd", "eur")[n % 2], "note": f"n°{n}%"}
        for n in range(60)
    ]
    args = {"amount_cents": "{{ctx.item.cents}}", "currency": "{{ctx.item.code}}", "description": "{{ctx.item.note}}"}
    return waiting_items(holds.ask(charge("{{ctx.rows}}", args=args), rows=rows).hold.run.steps.get())


def test_every_order_shows_each_row_once_forwards_and_back(items):
    for sort, (_, columns, descending) in SORTS.items():
        pages = [page_of(items, ItemQuery(sort=sort))]
        while pages[-1].later:
            pages.append(page_of(items, ItemQuery(sort=sort, start=pages[-1].later)))
        seen = [tuple(getattr(row, column) for column in columns) for page in pages for row in page.rows]
        assert seen == sorted(items.values_list(*columns), reverse=descending)
        for earlier, later in pairwise(pages):
            assert page_of(items, ItemQuery(sort=sort, start=later.earlier)).rows == earlier.rows
        assert not page_of(items, ItemQuery(sort=sort, start=pages[1].earlier)).earlier


def test_search_finds_recipients_arguments_and_numbers_and_survives_nonsense(items):
    def found(**given):
        return [row.index for row in page_of(items, ItemQuery.read(given)).rows]

    assert found(q="CUS_6") == list(range(6, 60, 7))
    assert found(q="n°5%") == [5]
    assert found(q="#12") == [11]
    assert found(q="a\0b") == found(q="#" + "9" * 15) == []
    assert found(sort="seal", state="odd", start="after:x") == list(range(25))


def test_a_page_neither_counts_nor_skips_over_the_list(items):
    with CaptureQueriesContext(connection) as queries:
        page_of(items, ItemQuery(sort="largest", start="after:30"))
    assert queries and not any("COUNT(" in query["sql"] or "OFFSET" in query["sql"] for query in queries)


@given(st.integers(1, 2**53 - 2), st.integers(1, 2**53))
def test_a_histograms_bins_enclose_every_amount(least, spread):
    most = min(least + spread, 2**53 - 1)
    edges = bin_edges(least, most)
    assert edges == sorted(set(edges)) and edges[0] <= least < edges[1] and edges[-2] <= most < edges[-1]
    assert len(edges) <= 2 * BINS + 1
