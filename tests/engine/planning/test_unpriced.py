import pytest

from engine.actions.catalog import load_catalog
from engine.actions.custom.openapi import draft_actions
from engine.actions.modules import ModuleSource
from engine.planning.grants import planned_allowance
from engine.planning.systems import ConnectionFacts
from engine.planning.terms import Ceiling
from tests.support.flows import FETCH, flow
from tests.support.plans import plan_of

BODY = {"schema": {"type": "object", "properties": {"value": {"type": "number"}, "currency": {"type": "string"}}}}
PAYOUT = {"post": {"operationId": "payout", "requestBody": {"content": {"application/json": BODY}}}}
CATALOG = load_catalog(
    draft_actions({"openapi": "3.0.0", "paths": {"/payouts": PAYOUT}}, "bank").actions,
    [ModuleSource({"id": "acme/shop", "version": "1", "commands": [{"id": "shop.pay"}]})],
)
FETCHED = {"for_each": "{{nodes.fetch.rows}}", "for_each_max_size": 5}


def post(**more):
    return {"id": "write", "type": "http", "connection": "crm", "method": "POST", "path": "/pay", **more}


def effect(action, **args):
    return {"id": "write", "type": "effect", "action_id": action, "args": args}


def planned(node, **options):
    return plan_of(flow(FETCH, node), catalog=CATALOG, **options).node("write")


@pytest.mark.parametrize(
    "node",
    [
        post(body={"lines": [{"unitPrice": 5}]}),
        post(body={"to": {"total_cents": "{{ctx.item.due}}"}}, **FETCHED),
        post(body="{{ctx.item}}", for_each=[{"note": "a"}, {"Amount": 5}]),
        post(query={"currency": "EUR", "value": 5}),
        post(path="/pay?amount={{ctx.item.due}}", **FETCHED),
        effect("bank.payout", value=5),
        effect("shop_pay", refund_cents=500),
        effect("sql.execute", statement="UPDATE accounts SET due = :amount", params={"amount": 5}),
        {"id": "write", "type": "agent", "model": "small", "tools": ["bank.payout"], "budget": {"max_spend_cents": 5}},
    ],
)
def test_money_with_no_price_is_unknown_and_never_free(node):
    assert planned(node).spend.kind == "unknown" and planned(node).unpriced


@pytest.mark.parametrize(
    "node",
    [
        post(body={"note": "the amount", "maxConcurrency": 2, "recents": []}),
        post(method="GET", query={"amount": 5}),
        post(body={"amount": 5}, for_each=[]),
        post(body={"amount": 5}, cond=False),
    ],
)
def test_what_cannot_move_money_has_no_spend(node):
    assert planned(node).spend.value == {}


def test_an_admin_can_say_that_a_connection_moves_no_money():
    connections = {"crm": ConnectionFacts("http", "https://crm.test", {"moves_money": False})}
    assert planned(post(body={"price": 5}), connections=connections).spend.value == {}


def test_it_is_allowed_only_as_a_known_list():
    known, fetched = planned(post(body={"amount": 5})), planned(post(body={"amount": 5}, **FETCHED))
    assert (planned_allowance(known).size.count, planned_allowance(fetched).size.count) == (1, 0)
    assert not any(planned_allowance(node, Ceiling(5, {"USD": 100})).size for node in (known, fetched))
