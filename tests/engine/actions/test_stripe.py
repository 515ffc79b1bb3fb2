import time
from dataclasses import replace

import pytest

from engine.actions.catalog import load_catalog
from engine.actions.protocol import (
    BadArgument,
    Call,
    Endpoint,
    Failed,
    RateLimited,
    Settling,
    Succeeded,
    Unknown,
    Unreached,
)
from engine.actions.stripe import PROVIDER
from engine.core.sizes import Money

CHARGE, REFUND, LIST = map(load_catalog().get, ["stripe.charge_create", "stripe.refund_create", "stripe.charge_list"])
WAITING = {"id": "pi_1", "status": "requires_action", "amount": 5000, "currency": "usd"}
DECLINE = {"type": "card_error", "code": "expired_card"}
DECLINED = WAITING | {"status": "requires_payment_method", "last_payment_error": DECLINE}
TEST_KEY_FOR_LIVE_ID = "No such customer: 'cus_1'; a similar object exists in live mode, but a test mode key was used."


@pytest.fixture
def stripe(provider):
    return Endpoint("stripe", "stripe", provider.url, "sk_test_practice")


def call_of(action, key="effect-1", **args):
    action.check(args)
    return Call(key, args, action.price(args, "USD"), time.time())


def charge(key="effect-1", **args):
    amount = {} if "amount" in args else {"amount_cents": 5000}
    return call_of(CHARGE, key, **{"customer": "cus_1", "payment_method": "pm_1"} | amount | args)


def error(status, headers=None, **fields):
    return status, {"error": fields}, headers or {}


def test_a_charge_is_confirmed_off_session_under_the_effects_key(server):
    server.script = [(200, {"id": "pi_1", "status": "succeeded", "amount": 5000, "currency": "usd"})]
    CHARGE.send(server.endpoint(account="acct_1"), charge(description="a&b=<c>", metadata={"invoice": 7}))
    [seen] = server.seen
    assert (seen.target, seen.headers["Idempotency-Key"]) == ("/v1/payment_intents", "effect-1")
    assert seen.headers["Stripe-Account"] == "acct_1" and "platform" not in seen.headers["X-Stripe-Client-User-Agent"]
    assert seen.body.decode().split("&") == [
        "customer=cus_1",
        "payment_method=pm_1",
        "description=a%26b%3D%3Cc%3E",
        "metadata[invoice]=7",
        "metadata[planpin_effect]=effect-1",
        "amount=5000",
        "currency=usd",
        "confirm=true",
        "off_session=true",
    ]


def test_a_result_is_small_and_holds_no_client_secret(stripe, provider):
    outcome = CHARGE.send(stripe, charge())
    [made] = provider.charges
    assert "client_secret" in made
    kept = {"id": made["id"], "status": "succeeded", "customer": "cus_1", "amount_cents": 5000, "currency": "USD"}
    assert outcome == Succeeded(kept, booked=Money(5000, "USD"))


@pytest.mark.parametrize(
    ("amount", "currency", "minor", "wire"),
    [
        ("19.99", "USD", 1999, 1999),
        (8.29, "usd", 829, 829),
        ("500", "JPY", 500, 500),
        ("5.120", "KWD", 5120, 5120),
        ("500", "UGX", 500, 50000),
        ("500", "ISK", 500, 50000),
        ("500", "MGA", 50000, 500),
        ("500", "HUF", 50000, 50000),
    ],
)
def test_amounts_are_converted_at_the_edge_and_undone_in_full(stripe, provider, amount, currency, minor, wire):
    call = charge(amount=amount, currency=currency)
    outcome = CHARGE.send(stripe, call)
    assert call.money == outcome.booked == Money(minor, currency.upper())
    action_id, args = CHARGE.undo(call, outcome.result)
    assert action_id == REFUND.id and "reason" not in args
    assert REFUND.send(stripe, call_of(REFUND, "undo-1", **args)).booked == call.money
    assert provider.charges[0]["amount"] == provider.refunds[0]["amount"] == wire


@pytest.mark.parametrize(("amount", "currency", "words"), [("5.20", "MGA", "of a MGA"), ("5.124", "KWD", "must be 0")])
def test_a_fraction_that_stripe_cannot_take_is_refused(amount, currency, words):
    with pytest.raises(BadArgument, match=words):
        charge(amount=amount, currency=currency)


@pytest.mark.parametrize("amount", [{}, {"amount": 0}, {"amount": ""}, {"amount_cents": None}, {"amount_cents": True}])
def test_a_refund_without_an_amount_never_becomes_a_full_one(amount):
    with pytest.raises(BadArgument):
        call_of(REFUND, payment_intent="pi_1", **amount)


@pytest.mark.parametrize(
    "args",
    [
        {"curency": "eur"},
        {"capture_method": "manual"},
        {"confirm": False},
        {"idempotency_key": "mine"},
        {"metadata": {"planpin_effect": 1}},
    ],
)
def test_an_argument_that_would_be_silently_lost_is_refused(args):
    with pytest.raises(BadArgument):
        charge(**args)


def test_a_rows_other_columns_cannot_steer_the_sdk(server):
    call = charge(api_key="sk_other", headers={"Stripe-Account": "acct_2"}, base="files", confirm=True)
    assert len(CHARGE.warnings(call.args, call.money)) == 3
    CHARGE.send(server.endpoint(), call)
    [seen] = server.seen
    assert seen.headers["Authorization"] == f"Bearer {server.secret}" and "Stripe-Account" not in seen.headers


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"amount_cents": 49}, "minimum"),
        ({"amount_cents": 10**8}, "8 digits"),
        ({"customer": "", "payment_method": None}, "neither"),
    ],
)
def test_the_plan_is_warned_of_what_stripe_would_refuse(args, words):
    call = charge(**args)
    [warning] = CHARGE.warnings(call.args, call.money)
    assert words in warning


def test_a_customers_default_payment_method_is_looked_up(stripe, provider):
    provider.default_payment_methods = {"cus_1": "pm_default", "cus_2": None}
    CHARGE.send(stripe, charge(payment_method=None))
    outcome = CHARGE.send(stripe, charge("effect-2", customer="cus_2", payment_method=None))
    assert outcome == Failed(
        "The customer cus_2 has no default payment method.", code="no_payment_method", refused=True
    )
    assert [made["payment_method"] for made in provider.payments] == ["pm_default"]


@pytest.mark.parametrize("new_default", ["pm_new", None])
def test_a_default_that_changes_before_the_resend_leaves_the_doubt(stripe, provider, new_default):
    provider.fault, call = lambda number, params: "drop", charge(payment_method=None)
    assert isinstance(CHARGE.send(stripe, call), Unknown)
    provider.default_payment_methods["cus_1"] = new_default
    again = CHARGE.send(stripe, call)
    assert (not again.resend) if new_default else (not again.conclusive)
    assert CHARGE.look_up(stripe, call).result["id"] == provider.charges[0]["id"]
    assert len(provider.charges) == 1


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (None, Unreached),
        (error(500), Unreached),
        (error(429), RateLimited),
        (error(404), Failed),
        ((200, b"<"), Failed),
    ],
)
def test_a_failed_read_before_the_write_is_never_a_doubt(server, reply, outcome):
    server.script = lambda seen: reply
    refund = call_of(REFUND, payment_intent="pi_1", amount_cents=5)
    for got in CHARGE.send(server.endpoint(), charge(payment_method=None)), REFUND.send(server.endpoint(), refund):
        assert type(got) is outcome and not getattr(got, "conclusive", False)
    assert [seen.method for seen in server.seen] == ["GET", "GET"]


def test_an_id_cannot_leave_its_place_in_the_path(server):
    server.script = lambda seen: error(404)
    for customer in ("cus_1/sources?x=1", ".."):
        assert isinstance(CHARGE.send(server.endpoint(), charge(customer=customer, payment_method=None)), Failed)
    assert [seen.target for seen in server.seen] == ["/v1/customers/cus_1%2Fsources%3Fx%3D1"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (None, Unknown("")),
        (error(500), Unknown("")),
        (error(500, {"Stripe-Should-Retry": "false"}), Unknown("", resend=False)),
        ((502, b"<html>\xff"), Unknown("")),
        ((200, b"<html>"), Unknown("")),
        ((200, {"id": "pi_1", "status": "new_to_us"}), Unknown("", resend=False)),
        (error(400, type="idempotency_error"), Unknown("", resend=False)),
        (error(409, code="idempotency_key_in_use"), RateLimited("", only_this_call=True)),
        (error(429, code="lock_timeout"), RateLimited("", only_this_call=True)),
        (error(429, {"Retry-After": "3"}, code="rate_limit"), RateLimited("", 3)),
        (error(400, {"Stripe-Should-Retry": "true"}), RateLimited("", only_this_call=True)),
        (error(402, code="card_declined"), Failed("", conclusive=True, code="card_declined", refused=True)),
        (error(400, code="parameter_missing"), Failed("", code="parameter_missing")),
        (error(400, {"Idempotent-Replayed": "true"}), Failed("", conclusive=True, code="400")),
        (error(408), Unknown("")),
        (error(409), Unknown("")),
        (error(424), Unknown("")),
        (error(503, {"Retry-After": "3"}), Unknown("", retry_after_s=3)),
        (error(429, {"Stripe-Should-Retry": "false"}), Failed("", code="429")),
        (error(400, code="resource_missing"), Failed("", code="resource_missing", refused=True)),
        (
            error(400, code="resource_missing", message=TEST_KEY_FOR_LIVE_ID),
            Failed("", code="resource_missing", message=TEST_KEY_FOR_LIVE_ID),
        ),
        (error(400, code="testmode_charges_only"), Failed("", code="testmode_charges_only")),
        ((404, b"<html>"), Failed("", code="404")),
        (error(401), Failed("", code="401")),
        ((200, WAITING | {"status": "requires_confirmation"}), Failed("", code="requires_confirmation")),
        ((200, DECLINED), Failed("", conclusive=True, code="expired_card", refused=True)),
    ],
)
def test_each_answer_has_its_meaning_and_the_sdk_never_resends(server, reply, outcome):
    server.script = lambda seen: reply
    assert replace(CHARGE.send(server.endpoint(), charge()), cause="") == outcome
    assert len(server.seen) == 1


def test_a_refused_connection_is_not_a_doubt(closed_port):
    endpoint = Endpoint("stripe", "stripe", f"http://127.0.0.1:{closed_port}", "sk_test_practice")
    assert isinstance(CHARGE.send(endpoint, charge()), Unreached)


def test_a_401_quotes_no_part_of_the_key(server):
    server.script = [error(401, message="Invalid API Key provided: sk_test_****cret")]
    assert "sk_test" not in CHARGE.send(server.endpoint(), charge()).cause


def test_a_resend_after_a_lost_answer_charges_nothing_more(stripe, provider):
    provider.fault = lambda number, params: "drop"
    assert [type(CHARGE.send(stripe, charge())) for _ in range(2)] == [Unknown, Succeeded]
    assert len(provider.charges) == 1


def test_a_lookup_reads_past_the_first_page_and_proves_no_absence(stripe, provider):
    provider.fault = lambda number, params: "500" if number == 1 else None
    for number in range(102):
        CHARGE.send(stripe, charge(f"effect-{number}"))
    assert CHARGE.look_up(stripe, charge("effect-0")).result["id"] == provider.charges[0]["id"]
    assert CHARGE.look_up(stripe, charge("never-sent")) is None
    assert provider.calls == 102
    assert "planpin_effect:never-sent" in CHARGE.where_to_look(stripe, charge("never-sent"))


def test_a_payment_that_needs_the_customer_fails_and_is_cancelled(stripe, provider):
    provider.fault = lambda number, params: "requires_action"
    for _ in range(2):
        assert CHARGE.send(stripe, charge()).conclusive
    assert [made["status"] for made in provider.payments] == ["canceled"]


def test_a_payment_that_was_paid_before_it_could_be_cancelled_is_a_success(server):
    server.script = [(200, WAITING), error(400, payment_intent=WAITING | {"status": "succeeded"})]
    assert CHARGE.send(server.endpoint(), charge()).booked == Money(5000, "USD")


@pytest.mark.parametrize("cancel", [None, error(500), error(429), error(404), error(400, payment_intent=WAITING)])
def test_a_payment_that_could_not_be_cancelled_is_in_doubt_until_it_is(server, cancel):
    server.script = [(200, WAITING), cancel, (200, WAITING), (200, WAITING | {"status": "canceled"})]
    outcome = CHARGE.send(server.endpoint(), charge())
    assert outcome == Unknown(outcome.cause) and "pi_1" in outcome.cause
    assert CHARGE.send(server.endpoint(), charge()).conclusive
    assert [seen.headers["Idempotency-Key"] for seen in server.seen] == ["effect-1", "effect-1-cancel"] * 2


@pytest.mark.parametrize(
    ("read", "outcome"),
    [
        ((200, WAITING), Failed),
        ((200, WAITING | {"status": "succeeded"}), Succeeded),
        ((200, WAITING | {"status": "processing"}), Settling),
        (error(404, code="resource_missing"), Unknown),
        (error(500), Unknown),
    ],
)
def test_a_payment_that_is_missing_when_cancelled_is_read_before_it_counts_as_failed(server, read, outcome):
    server.script = [(200, WAITING), error(404, code="resource_missing"), read]
    assert type(CHARGE.send(server.endpoint(), charge())) is outcome


@pytest.mark.parametrize(
    ("found", "has_failed"),
    [
        (WAITING | {"status": "requires_confirmation"}, False),
        (WAITING | {"status": "requires_payment_method"}, False),
        (DECLINED | {"last_payment_error": {"type": "api_error"}}, False),
        (DECLINED, True),
        (WAITING | {"status": "canceled"}, True),
    ],
)
def test_a_payment_that_a_500_left_unfinished_is_still_in_doubt(server, found, has_failed):
    ours = found | {"metadata": {"planpin_effect": "effect-1"}}
    server.script = [(200, {"data": [ours]}), (200, ours)]
    outcome = CHARGE.look_up(server.endpoint(), charge())
    assert outcome.conclusive if has_failed else outcome is None
    assert CHARGE.retrieve(server.endpoint(), charge(), "pi_1").conclusive == has_failed


@pytest.mark.parametrize(
    ("split", "flags"),
    [
        ({"transfer_data": None, "application_fee_amount": None}, []),
        ({"transfer_data": {"destination": "acct_2"}, "application_fee_amount": 0}, ["reverse_transfer=true"]),
        ({"application_fee_amount": 500}, ["refund_application_fee=true"]),
        (
            {"transfer_data": {"destination": "acct_2"}, "application_fee_amount": 500},
            ["reverse_transfer=true", "refund_application_fee=true"],
        ),
    ],
)
def test_an_undo_takes_back_the_transfer_and_the_fee_and_a_plain_refund_does_not(server, split, flags):
    server.script = lambda seen: (200, WAITING | {"status": "succeeded"} | split)
    _, undo = CHARGE.undo(charge(), CHARGE.send(server.endpoint(), charge()).result)
    for args, sent in (undo, flags), ({"payment_intent": "pi_1", "amount_cents": 5000}, []):
        REFUND.send(server.endpoint(), call_of(REFUND, "undo-1", **args))
        wire = ["payment_intent=pi_1", *sent, "metadata[planpin_effect]=undo-1", "amount=5000"]
        assert server.seen[-1].body.decode().split("&") == wire


def test_the_text_false_reverses_no_transfer():
    with pytest.raises(BadArgument, match="true or false"):
        call_of(REFUND, payment_intent="pi_1", amount_cents=5, reverse_transfer="false")


def test_a_payment_that_is_found_waiting_for_the_customer_has_not_failed(server):
    server.script = [(200, {"data": [WAITING | {"metadata": {"planpin_effect": "effect-1"}}]}), (200, WAITING)]
    assert CHARGE.look_up(server.endpoint(), charge()) is None
    assert CHARGE.follow(server.endpoint(), charge(), {"id": "pi_1"}) is None


@pytest.mark.parametrize(("status", "outcome"), [("succeeded", Succeeded), ("failed", Failed), ("pending", Settling)])
def test_a_pending_refund_is_followed_to_its_end(stripe, provider, status, outcome):
    provider.add_payment("pi_old", 5000)
    provider.fault, call = lambda number, params: "pending", call_of(REFUND, payment_intent="pi_old", amount="12.50")
    settling = REFUND.send(stripe, call)
    assert isinstance(settling, Settling)
    provider.settle(settling.result["id"], status)
    assert type(REFUND.follow(stripe, call, settling.result)) is outcome


def test_a_refund_that_succeeded_can_still_fail(stripe, provider):
    paid = CHARGE.send(stripe, charge())
    call = call_of(REFUND, "undo-1", payment_intent=paid.result["id"], amount_cents=5000)
    refunded = REFUND.send(stripe, call)
    assert refunded.may_bounce and not paid.may_bounce
    assert REFUND.follow(stripe, call, refunded.result) == refunded
    provider.bounce(refunded.result["id"])
    bounced = REFUND.follow(stripe, call, refunded.result)
    assert (bounced.conclusive, bounced.code) == (True, "expired_or_canceled_card")


def test_a_call_counts_the_requests_that_it_makes(server):
    paid = WAITING | {"status": "succeeded", "default_source": "card_1"}
    server.script = lambda seen: (200, paid)
    refund = call_of(REFUND, payment_intent="pi_1", amount_cents=5)
    for action, call in (CHARGE, charge()), (CHARGE, charge(payment_method=None)), (REFUND, refund):
        server.seen.clear()
        assert isinstance(action.send(server.endpoint(), call), Succeeded)
        assert action.requests(call.args) == len(server.seen)


def test_a_record_that_a_person_names_gives_what_the_lost_answer_would_have(stripe, provider):
    provider.fault = lambda number, params: "drop"
    CHARGE.send(stripe, charge())
    payment = provider.charges[0]["id"]
    assert CHARGE.retrieve(stripe, charge(), payment) == CHARGE.send(stripe, charge())
    refund = call_of(REFUND, "undo-1", payment_intent=payment, amount_cents=5000)
    REFUND.send(stripe, refund)
    assert REFUND.retrieve(stripe, refund, provider.refunds[0]["id"]) == REFUND.send(stripe, refund)
    assert REFUND.retrieve(stripe, refund, payment).code == "resource_missing"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"amount": 5001}, "$50.01"),
        ({"currency": "eur"}, "€50.00"),
        ({"customer": "cus_2"}, "cus_2"),
        ({"metadata": {"planpin_effect": "effect-2"}}, "effect-2"),
        ({"created": 1_700_000_000}, "before this call"),
        ({"status": "canceled"}, "canceled"),
        ({"status": "requires_action"}, "requires_action"),
    ],
)
def test_a_named_record_that_is_not_this_charge_settles_nothing(server, change, words):
    by_hand = WAITING | {"status": "succeeded", "customer": "cus_1", "created": int(time.time())}
    server.script = [(200, by_hand), (200, by_hand | change)]
    assert isinstance(CHARGE.retrieve(server.endpoint(), charge(), "pi_1"), Succeeded)
    outcome = CHARGE.retrieve(server.endpoint(), charge(), "pi_1")
    assert words in outcome.cause and not outcome.conclusive


def test_a_named_refund_must_be_of_the_same_payment_and_must_be_readable(server):
    server.script = [(200, WAITING | {"id": "re_1", "status": "succeeded", "payment_intent": "pi_2"}), error(500)]
    refund = call_of(REFUND, payment_intent="pi_1", amount_cents=5000)
    assert "pi_2" in REFUND.retrieve(server.endpoint(), refund, "re_1").cause
    assert REFUND.retrieve(server.endpoint(), refund, "re_1").may_pass


def test_a_processing_charge_is_not_yet_a_success(stripe, provider):
    provider.fault = lambda number, params: "pending"
    assert isinstance(CHARGE.send(stripe, charge()), Settling)


def test_a_refunds_recipient_is_the_payments_customer(stripe, provider):
    _, args = CHARGE.undo(charge(), CHARGE.send(stripe, charge()).result)
    assert (REFUND.recipient(args), REFUND.warnings(args, None)) == ("cus_1", [])
    outcome = REFUND.send(stripe, call_of(REFUND, "undo-1", **args | {"customer": "cus_2"}))
    assert (outcome.code, provider.refunds) == ("customer_mismatch", [])
    row = call_of(REFUND, "undo-2", **args | {"customer": "A name", "Customer": 7})
    assert isinstance(REFUND.send(stripe, row), Succeeded)


def test_a_refund_in_another_currency_than_its_payment_is_not_sent(stripe, provider):
    provider.add_payment("pi_old", 5000, "kwd")
    outcome = REFUND.send(stripe, call_of(REFUND, payment_intent="pi_old", amount_cents=5000))
    assert (type(outcome), outcome.cause) == (Failed, "The payment pi_old is in KWD, but the refund is in USD.")
    assert provider.calls == 0


def test_what_stripe_booked_is_reported_and_is_what_an_undo_refunds(stripe, provider):
    provider.fault = lambda number, params: "overbook"
    outcome = CHARGE.send(stripe, charge())
    assert outcome.booked == Money(10_000, "USD")
    assert CHARGE.undo(charge(), outcome.result)[1]["amount_cents"] == 10_000


def test_a_list_is_read_to_its_end_or_not_at_all(stripe, provider):
    for number in range(205):
        CHARGE.send(stripe, charge(f"effect-{number}", customer=f"cus_{number % 5}"))
    listed = LIST.send(stripe, Call("read", {})).result
    assert [item["id"] for item in listed["data"]] == [made["id"] for made in reversed(provider.charges)]
    assert "secret" not in repr(listed)
    assert LIST.send(stripe, Call("read", {"customer": "cus_1", "created_from": 0})).result["count"] == 41
    assert "limit of 204 items" in LIST.send(stripe, Call("read", {"max_items": 204})).cause
    assert isinstance(LIST.send(stripe, Call("read", {"customer": None})), Failed)


def test_a_list_that_never_advances_stops(server):
    server.script = lambda seen: (200, {"data": [{"id": "pi_1"}], "has_more": True})
    assert "do not advance" in LIST.send(server.endpoint(), Call("read", {})).cause


def test_a_probe_says_which_kind_of_key_it_is(stripe, provider, server):
    assert "test key" in PROVIDER.probe(stripe).result and provider.calls == 0
    server.script = [error(401)]
    assert isinstance(PROVIDER.probe(server.endpoint()), Failed)


def test_an_address_that_ends_in_v1_is_refused():
    with pytest.raises(BadArgument, match="leave out /v1"):
        PROVIDER.check_address("https://stripe.example/v1/")
