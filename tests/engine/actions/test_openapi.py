import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.actions.catalog import load_catalog
from engine.actions.custom.action import CustomHttpAction
from engine.actions.custom.openapi import draft_actions
from engine.actions.protocol import ActionClass, Call
from engine.core.errors import Invalid
from engine.core.sizes import Money


def body(schema, media_type="application/json"):
    return {"requestBody": {"content": {media_type: {"schema": schema}}}}


REFUND = {
    "allOf": [{"$ref": "#/components/schemas/Sum"}],
    "required": ["id"],
    "properties": {"id": {"readOnly": True}, "note": {"$ref": "#/components/schemas/Note"}},
}
SUM = {
    "required": ["amount_cents"],
    "properties": {"amount_cents": {"type": "integer"}, "currency": {"type": "string"}},
}
NOTE = {"properties": {"reply": {"$ref": "#/components/schemas/Note"}}}
DOCUMENT = {
    "openapi": "3.0.3",
    "servers": [{"url": "https://shop.example/v1"}],
    "components": {"schemas": {"Refund": REFUND, "Sum": SUM, "Note": NOTE}},
    "paths": {
        "/orders/{order}/refunds": {
            "parameters": [{"name": "order", "in": "path", "schema": {"type": "string"}}],
            "get": {"parameters": [{"name": "limit", "in": "query", "schema": {"type": "integer"}}]},
            "post": {"operationId": "createRefund", "parameters": [{"name": "Idempotency-Key", "in": "header"}]}
            | body({"$ref": "#/components/schemas/Refund"}),
        },
        "/payouts": {"post": {"operationId": "createRefund"} | body({"properties": {"amount": {"type": "number"}}})},
        "/files": {"post": body({}, "multipart/form-data")},
        "/remote": {"put": body({"$ref": "other.yaml#/Thing"})},
    },
}


@pytest.fixture(scope="module")
def drafts():
    return draft_actions(DOCUMENT, "shop")


def test_a_draft_can_be_priced_and_sent(drafts, server):
    action = load_catalog(drafts.actions).get("shop.create_refund")
    args = {"order": "7", "amount_cents": 120, "currency": "eur"}
    action.check(args)
    assert action.price(args, "USD") == Money(120, "EUR") and drafts.address == "https://shop.example/v1"
    action.send(server.endpoint(), Call("effect-1", args))
    assert (server.seen[0].target, server.seen[0].json) == (
        "/orders/7/refunds",
        {"amount_cents": 120, "currency": "eur"},
    )


def test_a_draft_claims_nothing_that_the_document_cannot_show(drafts):
    catalog = load_catalog(drafts.actions)
    refund, payout = catalog.get("shop.create_refund"), catalog.get("shop.create_refund_2")
    assert catalog.get("shop.get_orders_order_refunds").action_class == ActionClass.READ
    assert (refund.action_class, refund.key_lifetime_s) == (ActionClass.IRREVERSIBLE, 0)
    assert "Idempotency-Key" in refund.notes[0]
    assert payout.price({"amount": 5}, "USD") is None and "may move money (amount)" in payout.notes[0]


def test_what_cannot_be_drafted_is_listed(drafts):
    files, remote = drafts.skipped
    assert files.startswith("POST /files: its body is multipart/form-data")
    assert remote.startswith("PUT /remote: the reference other.yaml#/Thing leads outside")


@pytest.mark.parametrize("document", [[], {"swagger": "2.0"}, {"openapi": "3.1.0"}])
def test_another_kind_of_document_is_refused(document):
    with pytest.raises(Invalid):
        draft_actions(document, "shop")


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=60)
@given(st.data(), st.sampled_from([None, 5, True, "text", [], [None], {}, {"$ref": "#/paths"}]))
def test_a_damaged_document_gives_drafts_or_a_message(data, damage):
    document = copy.deepcopy(DOCUMENT)
    found = list(places(document))
    parent, key = found[data.draw(st.integers(0, len(found) - 1))]
    parent[key] = damage
    try:
        drafts = draft_actions(document, "shop")
    except Invalid as error:
        assert key in ("openapi", "paths"), error
    else:
        assert drafts.actions or drafts.skipped


def draft_of(method, operation):
    [(_, definition)] = draft_actions({"openapi": "3.1.0", "paths": {"/orders": {method: operation}}}, "shop").actions
    return definition


@pytest.mark.parametrize(
    ("amount", "others"),
    [("unit_price_cents", {}), ("price_cents", {"quantity": {}}), ("amount_cents", {"payees": {"type": "array"}})],
)
def test_an_amount_that_the_service_may_multiply_is_not_taken_for_the_price(amount, others):
    definition = draft_of("post", body({"required": [amount], "properties": {amount: {}, "currency": {}, **others}}))
    assert "price" not in definition and f"It may move money ({amount})" in definition["review"][0]


def test_a_read_that_may_have_pages_says_so():
    definition = draft_of("get", {"parameters": [{"name": "cursor", "in": "query"}]})
    assert 'Add "paging"' in definition["review"][0]


@pytest.mark.parametrize(
    ("style", "value", "target"),
    [
        ({}, [1, 2], "/orders?ids=1&ids=2"),
        ({"explode": False}, [1, 2], "/orders?ids=1%2C2"),
        ({"explode": False}, {"a": 1}, "/orders?ids=a%2C1"),
        ({"style": "pipeDelimited"}, [1, 2], "/orders?ids=1%7C2"),
        ({"style": "spaceDelimited", "explode": True}, [1, 2], "/orders?ids=1&ids=2"),
    ],
)
def test_a_list_is_sent_in_the_style_that_its_parameter_names(server, style, value, target):
    schema = {"type": "array" if isinstance(value, list) else "object"}
    definition = draft_of("delete", {"parameters": [{"name": "ids", "in": "query", "schema": schema} | style]})
    CustomHttpAction("shop.remove", definition).send(server.endpoint(), Call("key", {"ids": value}))
    assert server.seen[0].target == target


@pytest.mark.parametrize("ids", [[], ["1,2"]])
def test_a_joined_list_cannot_be_widened(server, ids):
    definition = draft_of("delete", {"parameters": [{"name": "ids", "in": "query", "explode": False}]})
    outcome = CustomHttpAction("shop.remove", definition).send(server.endpoint(), Call("key", {"ids": ids}))
    assert outcome.code == "bad_argument" and server.seen == []
