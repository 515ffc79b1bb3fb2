import pytest

from engine.core.rates import Rates
from engine.models import Installation


def test_rates_are_normalised_and_audited(panel):
    panel.save(Installation.get(), base_currency="gbp", rates='{"eur": 0.85, "JPY": "0.0052"}')
    rates = {"EUR": "0.85", "JPY": "0.0052"}
    assert Installation.exchange_rates() == Rates("GBP", rates)
    changed = {"base_currency": {"from": "USD", "to": "GBP"}, "rates": {"from": {}, "to": rates}}
    assert panel.trail() == [("installation.changed", changed)]
    panel.save(Installation.get(), rates="")
    assert Installation.get().rates == {}


@pytest.mark.parametrize(
    "rates",
    ['{"EUR": "1,10"}', '{"EUR": 0}', '{"EUR": -1}', '{"EURO": 1}', '{"USD": 1}', '{"eur": 1, "EUR": 2}', "[1]"],
)
def test_a_rate_that_cannot_be_used_is_refused(panel, rates):
    assert list(panel.refusal(Installation.get(), rates=rates)) == ["rates"]


def test_conversion_minds_each_currencys_decimals_and_rounds_up():
    rates = Rates("USD", {"EUR": "1.10", "JPY": "0.0067"})
    assert [rates.convert(minor, "EUR") for minor in (5000, 1)] == [5500, 2]
    assert (rates.convert(1000, "JPY"), rates.convert(670, "EUR", "JPY")) == (670, 1100)
    assert (rates.convert(1, "GBP"), rates.convert(1, "GBP", "GBP")) == (None, 1)
