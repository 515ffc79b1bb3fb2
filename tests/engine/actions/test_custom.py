import re

import pytest

from engine.actions.catalog import load_catalog
from engine.actions.custom.action import CustomHttpAction
from engine.actions.custom.definition import EXAMPLE, read_definition
from engine.actions.protocol import ActionClass, BadArgument, Call, Failed, Settling, Succeeded, Unknown
from engine.core.errors import Invalid
from engine.core.sizes import Money

ARGS = {"customer": "a/b c", "cents": 250}
CALL = Call("effect-1", ARGS, Money(250, "EUR"))


def credit(**changes):
    return CustomHttpAction("billing.credit", {key: value for key, value in (EXAMPLE | changes).items() if value})


def test_a_definition_joins_the_catalog_with_a_provider_of_its_own():
    catalog = load_catalog([("billing.credit", EXAMPLE), ("billing.broken", {})])
    action = catalog.find("billing_credit")
    assert (action.action_class, action.key_lifetime_s) == (ActionClass.COMPENSABLE, 3600)
    assert (action.price(ARGS, "EUR"), action.recipient(ARGS)) == (Money(250, "EUR"), "a/b c")
    assert catalog.provider("billing") and catalog.get("billing.broken") is None


def test_the_request_carries_the_key_and_the_currency_that_was_priced(server):
    server.script = [(200, {"id": "cr_1", "state": "booked"})]
    outcome = credit().send(server.endpoint("/v2"), CALL)
    [seen] = server.seen
    assert (seen.target, seen.headers["Idempotency-Key"]) == ("/v2/customers/a%2Fb%20c/credits", "effect-1")
    assert seen.json == {"cents": 250, "currency": "EUR", "reference": "effect-1"}
    assert credit().undo(CALL, outcome.result) == ("billing.credit_void", {"credit": "cr_1"})
    assert credit().undo(CALL, {}) is None


def test_arguments_can_go_in_the_query_and_in_a_form(server):
    credit(encoding="form", query=["currency"]).send(server.endpoint(), CALL)
    assert (server.seen[0].query, server.seen[0].body) == ({"currency": "EUR"}, b"cents=250&reference=effect-1")


@pytest.mark.parametrize(
    ("args", "name"),
    [
        ({"cents": 1}, "customer"),
        (ARGS | {"customer": ""}, "customer"),
        (ARGS | {"customer": ".."}, "path"),
        (ARGS | {"cents": "many"}, "cents"),
        (ARGS | {"bonus_cents": 9}, "bonus_cents"),
    ],
)
def test_bad_arguments_are_named(args, name):
    with pytest.raises(BadArgument) as raised:
        credit().check(args)
    assert raised.value.name == name


@pytest.mark.parametrize(
    ("declared", "given", "sent"),
    [
        ({"type": "string"}, "€10.50", "10.50"),
        ({}, " EUR 10.50", "10.50"),
        ({"type": "number"}, "€10.50", 10.5),
        ({"type": ["integer", "null"]}, "10.00", 10),
        ({"type": "string", "pattern": "^EUR "}, "EUR 10.50", "EUR 10.50"),
    ],
)
def test_a_spreadsheets_amount_is_sent_as_the_schema_wants_it(server, declared, given, sent):
    lines = {"type": "array", "items": {"properties": {"sum": declared}}}
    price = {"argument": "lines.*.sum", "unit": "major", "currency": "EUR"}
    action = CustomHttpAction(
        "bank.pay",
        {
            "method": "POST",
            "path": "/",
            "arguments": {"type": "object", "properties": {"lines": lines}},
            "price": price,
        },
    )
    args = {"lines": [{"sum": given, "note": "€5"}]}
    action.check(args)
    action.send(server.endpoint(), Call("key", args, action.price(args, "EUR")))
    assert repr(server.seen[0].json) == repr({"lines": [{"sum": sent, "note": "€5"}]})


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"customer": None}, "it must be text, not null, which a template gives for a missing field"),
        ({"cents": "2.5"}, "it must be a whole number, not 2.5"),
        ({"cents": "90071992547409.93"}, 'not the text "90071992547409.93"'),  # a float would change it
    ],
)
def test_a_wrong_type_is_said_in_the_workflows_words(args, cause):
    with pytest.raises(BadArgument, match=re.escape(cause)):
        credit().check(ARGS | args)


def test_a_batch_is_priced_and_counted_by_its_items():
    action = CustomHttpAction(
        "bank.pay",
        {
            "method": "POST",
            "path": "/batches",
            "arguments": {"type": "object", "properties": {"lines": {"type": "array"}}},
            "price": {"argument": "lines.*.sum", "unit": "major", "currency": "kwd"},
            "count": "lines",
        },
    )
    args = {"lines": [{"sum": "1.5"}, {"sum": 2}]}
    assert (action.price(args, "USD"), action.count(args)) == (Money(3500, "KWD"), 2)
    assert (action.action_class, action.key_lifetime_s) == (ActionClass.IRREVERSIBLE, 0)
    for lines in ([{"sum": 1}, {}], [{"sum": 5}, {"sum": -4}], [], None):
        with pytest.raises(BadArgument):
            action.price({"lines": lines}, "USD")


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ({"state": "booked"}, Succeeded),
        ({"state": "queued"}, Settling),
        ({"state": "refused"}, Failed),
        ({"state": "booked", "ok": False}, Failed),
        ({"state": "booked", "errors": [{"line": 2}]}, Unknown),
        ({"ok": False, "error": "internal_error"}, Unknown),
        ({"state": "new"}, Unknown),
        ({}, Unknown),
    ],
)
def test_only_a_listed_value_is_a_success(server, body, outcome):
    server.script = [(200, body)]
    assert type(credit().send(server.endpoint(), CALL)) is outcome


@pytest.mark.parametrize(("paid", "outcome"), [(False, Failed), ("pending", Unknown), (1, Unknown)])
def test_a_value_that_nobody_listed_is_no_proof_that_a_write_failed(server, paid, outcome):
    server.script = [(200, {"paid": paid})]
    assert type(credit(success={"path": "paid", "succeeded": [True]}).send(server.endpoint(), CALL)) is outcome


def test_a_lookup_takes_only_this_effects_record_and_proves_no_absence(server):
    other, own = {"reference": "effect-2", "state": "booked"}, {"reference": "effect-1", "state": "booked"}
    first_page = (200, {"credits": [other]}, {"Link": "<?page=2>; rel=next"})
    server.script = [first_page, (200, {"credits": [own]}), (200, {"credits": [other]}), (404, {})]
    assert [credit().look_up(server.endpoint(), CALL) for _ in range(3)] == [Succeeded(own), None, None]
    server.script = [(200, {"credits": [own | {"state": "refused"}]})]
    assert credit().follow(server.endpoint(), CALL, None).conclusive
    assert {seen.method for seen in server.seen} == {"GET"}


def test_a_lookup_needs_only_the_page_that_has_its_record(server):
    own = {"reference": "effect-1", "state": "booked"}
    server.script = [(200, {"credits": [own], "total": 900})]
    assert credit().look_up(server.endpoint(), CALL) == Succeeded(own)


def test_a_listed_failure_is_the_items_own(server):
    server.script = [(200, {"state": "refused"})]
    outcome = credit().send(server.endpoint(), CALL)
    assert (outcome.code, outcome.refused) == ("refused", True)


def test_a_202_is_followed_and_judged_by_the_listed_values(server):
    server.script = [(202, b"", {"Location": "/jobs/1"}), (200, {"state": "queued"}), (200, {"state": "booked"})]
    result = credit().send(server.endpoint(), CALL).result
    assert [credit().follow(server.endpoint(), CALL, result) for _ in range(2)] == [
        None,
        Succeeded({"state": "booked"}),
    ]


@pytest.mark.parametrize(("paging", "outcome"), [({}, Failed), ({"paging": False}, Succeeded)])
def test_a_read_by_post_does_not_pass_its_first_page_for_the_list(server, paging, outcome):
    server.script = [(200, {"data": {"orders": {"nodes": [1], "pageInfo": {"hasNextPage": True}}}})]
    search = CustomHttpAction("crm.search", {"method": "POST", "path": "/graphql", "class": "read"} | paging)
    assert type(search.send(server.endpoint(), Call("read", {}))) is outcome


def test_a_custom_read_is_paged(server):
    paging = {"by": "cursor", "next": "more", "param": "from"}
    server.script = [(200, {"rows": [1], "more": "b"}), (200, {"rows": [2]})]
    action = CustomHttpAction("crm.list", {"method": "GET", "path": "/rows", "paging": paging})
    assert not action.writes and action.send(server.endpoint(), Call("read", {})).result["rows"] == [1, 2]


def test_a_change_of_behaviour_changes_what_a_pin_binds():
    assert credit(path="/payouts/{customer}").definition() != credit().definition()
    assert credit(price=EXAMPLE["price"] | {"unit": "major"}).definition() != credit().definition()
    assert credit(summary="Other words.").definition() == credit().definition()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prize": 1}, "prize: there is no such key."),
        ({"method": "SEND"}, "method: Input should be"),
        ({"path": "https://other.example/x"}, "path: it must be a path under"),
        ({"path": "/x/{custmer}"}, "path: {custmer} is not an argument. Declare it under arguments.properties."),
        ({"arguments": {"type": "object", "properties": []}}, "arguments.properties: it is not JSON Schema"),
        ({"arguments": {"type": "object", "$ref": "other.json"}}, "$ref is not followed"),
        ({"class": "read"}, "price: a read has none"),
        ({"undo": None}, "undo: an action that is compensable needs one."),
        ({"price": {"argument": "cents"}}, "price.unit: it is required."),
        ({"price": {"argument": "cents", "unit": "minor"}}, 'price: it needs "currency_argument"'),
        ({"price": {"argument": "sum", "unit": "minor", "currency": "USD"}}, '"sum" is not an argument.'),
        ({"price": {"argument": "cents", "unit": "minor", "currency": "USD"}}, '"currency" could change'),
        ({"fixed": {"cents": 9}}, '"cents" is an argument too'),
        ({"idempotency": {"header": "Host", "lifetime_s": 1}}, "idempotency.header: Host cannot be set."),
        ({"idempotency": None, "fixed": {}}, "lookup: the call never sends"),
        ({"lookup": {"path": "/x", "match": {"cents": "{cents}"}}}, "lookup.match: it must use {effect.key}"),
        ({"lookup": None}, "success.settling: it needs a lookup"),
    ],
)
def test_a_wrong_definition_names_its_place(changes, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        read_definition("billing.credit", EXAMPLE | changes)


@pytest.mark.parametrize("action_id", ["credit", "Billing.credit", "stripe.charge_create", "stripe_charge.create"])
def test_an_id_cannot_be_malformed_or_stand_for_a_built_in_action(action_id):
    with pytest.raises(Invalid, match="id: "):
        read_definition(action_id, EXAMPLE)
