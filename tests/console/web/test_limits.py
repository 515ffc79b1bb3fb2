from console.web.terms import ListLimit
from engine.core.sizes import Size
from engine.planning.terms import Ceiling, Part


def test_a_currency_that_a_proposal_leaves_out_shows_as_zero_and_not_as_all():
    whole = Size(2, {"EUR": 700, "USD": 500})
    limit = ListLimit(None, "charge", ("charge", "charges"), dict.fromkeys(whole.spend, ""), size=whole)
    limit.show_part(Part(Ceiling(spend={"USD": 500})))
    assert limit.amounts == {"EUR": "0", "USD": "5.00"}
    assert limit.part().limit.spend == {"EUR": 0, "USD": 500}
