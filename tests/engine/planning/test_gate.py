"""The gate at its edges: what fits exactly passes, and one more does not."""

from dataclasses import replace

import pytest

from engine.core.sizes import Size
from engine.planning.allowances import Allowance
from engine.planning.gate import Demand, Excess, SpendLimit, gate

USED = Size(1, {"USD": 400})
DEMAND = Demand(size=Size(2, {"USD": 600}), largest={"USD": 500}, constants={"account": "a"}, list_digest="seen")
EXACT = Allowance(size=Size(3, {"USD": 1000}), largest={"USD": 500}, known={"account": "a"}, list_digest="seen")
CEILING = SpendLimit({"USD": 1050}, used_elsewhere={"USD": 50})


@pytest.mark.parametrize(
    ("allowed", "excess"),
    [
        ({}, []),
        ({"size": Size(2, {"USD": 1000})}, [Excess("count", "", 1, 2)]),
        ({"size": Size(3, {"USD": 999})}, [Excess("spend", "USD", 599, 600)]),
        ({"size": Size(0, {"EUR": 1000})}, [Excess("count", "", 0, 2), Excess("spend", "USD", 0, 600)]),
        ({"largest": {"USD": 499}}, [Excess("largest", "USD", 499, 500)]),
        ({"largest": {"EUR": 500}}, [Excess("largest", "USD", 0, 500)]),
        ({"largest": None, "list_digest": None}, []),
        ({"known": {"account": "b"}}, [Excess("argument", "account")]),
        ({"list_digest": "another"}, [Excess("items")]),
    ],
)
def test_a_demand_must_fit_what_is_left_by_every_measure(allowed, excess):
    assert list(gate(DEMAND, replace(EXACT, **allowed), USED, CEILING)) == excess


@pytest.mark.parametrize(("elsewhere", "left"), [(51, 599), (5000, 0)])
def test_the_authors_ceiling_counts_what_every_node_has_used(elsewhere, left):
    limit = replace(CEILING, used_elsewhere={"USD": elsewhere})
    assert gate(DEMAND, EXACT, USED, limit) == (Excess("limit", "USD", left, 600),)


def test_a_list_that_needs_review_passes_only_if_the_pin_names_it():
    demand = replace(DEMAND, needs_review=True)
    assert gate(demand, EXACT, USED, CEILING) == ()
    assert gate(demand, replace(EXACT, list_digest=None), USED, CEILING) == (Excess("items"),)


def test_money_with_no_price_passes_only_as_items_that_people_have_seen():
    demand = replace(DEMAND, unpriced=("fee",))
    assert gate(demand, EXACT, USED, CEILING) == (Excess("unpriced", "fee"),)
    assert gate(demand, replace(EXACT, items=((0, 2),)), USED, CEILING) == ()


def test_an_empty_list_fits_any_allowance():
    assert gate(Demand(list_digest="another"), EXACT, USED, CEILING) == ()
