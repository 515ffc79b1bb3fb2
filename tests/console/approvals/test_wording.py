import pytest

from console.approvals.wording import estimate_text, size_text
from engine.core.sizes import Size

CHARGES = ("charge", "charges")


def test_a_size_has_its_count_and_each_currency():
    assert size_text(Size(10_000, {"USD": 50_000_000}), CHARGES) == "10,000 charges, $500,000.00"
    assert size_text(Size(1), CHARGES) == "1 charge"
    mixed = size_text(Size(2, {"EUR": 100, "USD": 200}), CHARGES)
    assert "€1.00" in mixed and "$2.00" in mixed


@pytest.mark.parametrize(
    ("count", "spend", "text"),
    [
        (("at_most", 1), ("at_most", {"USD": 5000}), "at most 1 charge, at most $50.00"),
        (("exact", 3), ("unknown", None), "3 charges, amount unknown"),
        (("unknown", None), ("exact", {}), "an unknown number of charges"),
    ],
)
def test_a_bound_reads_as_one_and_unknown_never_reads_as_zero(count, spend, text):
    estimates = ({"kind": kind, "value": value} for kind, value in (count, spend))
    assert estimate_text(*estimates, CHARGES) == text
