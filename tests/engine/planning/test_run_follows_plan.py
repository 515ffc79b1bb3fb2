"""What the planner flattens and foresees, judged by what the provider receives."""

import pytest

from tests.support.flows import FETCH, charge, customers, flow
from tests.support.plans import transform


@pytest.mark.parametrize(("fetched", "charged"), [(1, ["cus_0", "cus_1"]), (0, [])])
def test_a_subworkflow_behind_an_unknown_condition_runs_whole_or_not_at_all(engine, provider, fetched, charged):
    provider.rows = customers(fetched)
    bill = flow(
        transform("first_two", "output = input[:2]", "{{ctx.people}}"),
        {"id": "pause", "type": "wait", "seconds": 0},
        charge("{{nodes.first_two.output}}", args={"amount": "{{ctx.item.amount}}", "description": "{{ctx.note}}"}),
        context={"note": "{{ctx.rows}}"},
    )
    call = {"id": "bill", "type": "subworkflow", "workflow": bill, "inputs": {"people": "{{ctx.rows}}"}}
    after = {"id": "tell", "type": "http", "connection": "crm", "method": "POST", "path": "/hook"}
    after["body"] = {"first": "{{nodes.bill.output.0.customer}}"}
    run = engine.run(flow(FETCH, call | {"cond": "{{nodes.fetch.rows}}"}, after), rows=customers(3, Amount=19.99))
    assert (run.state, engine.charged()) == ("succeeded", charged)
    sent = [(made["amount"], made["description"]) for made in provider.charges]
    assert sent == [(1999, "{{ctx.rows}}")] * len(charged)
    assert provider.hooks == [{"first": "cus_0" if charged else None}]
