import io
import json

import pytest
from rich.console import Console

from console.cli.plan_compare import changes, read_plan
from console.cli.plan_limits import over_limits
from console.cli.plan_report import plan_markdown, print_plan
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.plans import plan_of, refusal


def printed(plan, **options):
    out = io.StringIO()
    print_plan(plan, Console(file=out, width=100), **options)
    return out.getvalue()


def charges(count, **top):
    return plan_of(flow(charge("{{ctx.rows}}"), **top), {"rows": customers(count)})


@pytest.mark.parametrize("report", [printed, plan_markdown])
def test_the_report_opens_with_the_size_and_never_shows_unknown_as_zero(report):
    assert "1,200 charges, $60,000.00, through stripe" in report(charges(1200)).replace("\\", "")
    unknown = report(plan_of(flow(FETCH, charge())))
    assert "An unknown number of charges, amount unknown" in unknown
    assert "$0.00" not in unknown
    assert "Needs approval" in unknown


def test_an_authors_words_stay_text():
    plan = charges(1, title="[red]x[/red] \x1b[2J <img src=x> a|b")
    assert "[red]x[/red] \\x1b[2J" in printed(plan)
    assert plan_markdown(plan).startswith(r"### \[red\]x\[/red\] \\x1b\[2J \<img src=x\> a\|b")


def test_a_comparison_names_each_change():
    before = read_plan(json.dumps(charges(1).to_json()).encode(), "before.json")
    after = plan_of(flow(charge("{{ctx.rows}}", args={"amount_cents": 6000}), hook()), {"rows": customers(2)})
    assert changes(before, after) == [
        "In total: 1 charge, $50.00 → 4 writes, $120.00.",
        'Node "charge", size: 1 charge, $50.00 → 2 charges, $120.00.',
        'Node "charge", largest amount: $50.00 → $60.00.',
        'Node "charge", argument amount_cents: 5000 → 6000.',
        'Node "hook" is new: http.POST, 2 requests, irreversible.',
    ]
    assert "The blast radius is the same." in printed(before, previous=charges(1))


@pytest.mark.parametrize("change", [{"nodes": 1}, {"count": {"kind": "exact", "value": "x"}}, {"other": 1}])
def test_a_file_that_is_not_a_plan_is_refused(change):
    assert "not a plan" in refusal(read_plan, json.dumps(charges(1).to_json() | change).encode(), "before.json")


def test_a_plan_fits_limits_that_it_equals_but_an_unknown_fits_none():
    assert over_limits(charges(2), max_spend=["100"], max_count=2) == []
    assert over_limits(charges(2), max_spend=["99.99 usd"], max_count=1) == [
        "The plan has 2 charges, and the limit is 1.",
        "The plan spends $100.00, and the limit is $99.99.",
    ]
    assert len(over_limits(plan_of(flow(FETCH, charge())), max_spend=["1000000"], max_count=10**6)) == 2
    assert "EUR has no limit" in over_limits(charges(1, currency="EUR"), max_spend=["500"])[0]
    assert over_limits(plan_of(flow(FETCH)), max_spend=["0"], max_count=0) == []
    assert "--max-spend" in refusal(over_limits, charges(1), max_spend=["1,000"])


def test_a_second_limit_for_a_currency_never_replaces_the_first():
    assert "twice for USD" in refusal(over_limits, charges(1), max_spend=["1", "100 usd"])
