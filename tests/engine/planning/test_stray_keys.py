import pytest

from tests.support.flows import FETCH, charge, flow, hook
from tests.support.plans import plan_of, refusal, transform

FEE = {"amount_cents": 500}


@pytest.mark.parametrize(
    ("document", "place"),
    [
        (flow(FETCH, charge(currency="EUR")), 'node "charge", currency'),
        (flow(FETCH, charge(description="May")), 'node "charge", description'),
        (flow(FETCH, charge(on_failure="undo")), 'node "charge", on_failure'),
        (flow(FETCH | {"query": {"page": 1}, "state": "overdue"}), 'node "fetch", state'),
        (flow(FETCH | {"retry": None, "max": 3}), 'node "fetch", max'),
        (flow(FETCH, charge(args=FEE | {"cond": False})), 'node "charge", args.cond'),
        (flow(FETCH, charge(args=FEE | {"colour": "red"})), 'node "charge", args.colour'),
        (flow(FETCH, charge(args=FEE | {"metadata": {"once_key": "a"}})), 'node "charge", args.metadata.once_key'),
        (flow(hook([1], body={"approval": "require_human"})), 'node "hook", body.approval'),
        (flow(transform("t", "output = 1", {"cond": False})), 'node "t", input_from.cond'),
        (flow(FETCH, charge(), cond=False), "cond"),
        (flow(FETCH, charge(), capabilities=None, max_spend_cents=5), "max_spend_cents"),
    ],
)
def test_a_key_at_the_wrong_depth_is_refused_by_name_but_stops_no_run_that_exists(document, place):
    assert [line.partition(": ")[0] for line in refusal(plan_of, document).splitlines()] == [place]
    assert plan_of(document, outputs={}).title == "Test"


def test_an_api_may_have_fields_named_like_a_nodes_keys():
    assert plan_of(flow(hook([1], body={"id": 1, "type": "a", "parent": 2, "approval": "x"}))).count.value == 1
