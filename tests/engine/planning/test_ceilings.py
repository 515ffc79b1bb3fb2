import pytest

from tests.support.flows import charge, customers, flow
from tests.support.plans import plan_of, refusal


def euros(ceiling):
    return plan_of(flow(charge(customers(1), args={"amount": "50.00", "currency": "EUR"}), **limited(ceiling)))


def limited(ceiling):
    return {"capabilities": {"max_spend_cents": ceiling}}


@pytest.mark.parametrize(("ceiling", "over"), [({"EUR": 5000}, False), ({"EUR": 4999}, True), ({"USD": 9999}, True)])
def test_a_ceiling_allows_only_the_currencies_that_it_names(ceiling, over):
    assert euros(ceiling).over_max_spend is over


def test_a_bare_number_holds_for_each_currency_and_the_plan_says_so():
    assert not euros(5000).over_max_spend and "allows €50.00" in euros(5000).warnings[0]


@pytest.mark.parametrize("ceiling", [{"usd": 5}, {"USD": "5.00"}, {"USD": -1}, {"dollars": 5}])
def test_a_ceiling_that_cannot_be_read_is_refused(ceiling):
    assert '{"USD": 50000}' in refusal(euros, ceiling)


@pytest.mark.parametrize(("inner", "lowest"), [(300, {"EUR": 200, "USD": 300}), ({"USD": 900}, {"EUR": 0, "USD": 500})])
def test_the_lowest_ceiling_in_each_currency_applies(inner, lowest):
    listing = {"engine_spec": flow(charge(customers(1)), **limited(inner)), **limited({"USD": 500, "EUR": 200})}
    assert plan_of(listing).max_spend == lowest
