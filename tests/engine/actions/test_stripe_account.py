"""The Stripe actions against a whole account: always the practice provider's, and a real one if its key is given.

    PLANPIN_TEST_STRIPE_KEY=sk_test_… python3 launch.py test tests/engine/actions/test_stripe_account.py

It leaves a few customers, payments and refunds in the account's test data.
"""

import os
import time
import uuid

import pytest
import urllib3

from engine.actions.catalog import load_catalog
from engine.actions.protocol import Call, Endpoint, Failed, Succeeded, Unknown
from engine.actions.stripe import PROVIDER
from engine.core.sizes import Money

CHARGE, REFUND, CHARGES, REFUNDS = (
    load_catalog().get(f"stripe.{name}") for name in ("charge_create", "refund_create", "charge_list", "refund_list")
)
GOOD_CARD, DECLINED_CARD = "pm_card_visa", "pm_card_chargeCustomerFail"


def accounts_for(environment):
    key = environment.get("PLANPIN_TEST_STRIPE_KEY", "").strip()
    if key and not key.startswith(("sk_test_", "rk_test_")):
        raise pytest.UsageError("PLANPIN_TEST_STRIPE_KEY must start with sk_test_ or rk_test_: these tests charge.")
    return [PracticeAccount, RealAccount] if key else [PracticeAccount]


class PracticeAccount:
    def __init__(self, provider):
        self.endpoint, self._declined = Endpoint("stripe", "stripe", provider.url, "sk_test_practice"), set()
        provider.fault = lambda number, params: "decline" if params.get("customer") in self._declined else None

    def new_customer(self, card):
        customer = f"cus_{uuid.uuid4().hex}"
        if card == DECLINED_CARD:
            self._declined.add(customer)
        return customer


class RealAccount:
    def __init__(self, _):
        key = os.environ["PLANPIN_TEST_STRIPE_KEY"].strip()
        self.endpoint = Endpoint("stripe", "stripe", "https://api.stripe.com", key)

    def new_customer(self, card):
        fields = {"name": "Planpin test", "payment_method": card, "invoice_settings[default_payment_method]": card}
        answer = urllib3.request(
            "POST",
            f"{self.endpoint.base_url}/v1/customers",
            fields=fields,
            encode_multipart=False,
            headers={"Authorization": f"Bearer {self.endpoint.secret}"},
            timeout=60,
        )
        assert answer.status == 200, answer.data
        return answer.json()["id"]


@pytest.fixture(params=accounts_for(os.environ))
def account(request, provider):
    return request.param(provider)


def call_of(action, key=None, **args):
    """Stripe remembers a key for a day, so each call has a new one."""
    action.check(args)
    return Call(key or str(uuid.uuid4()), args, action.price(args, "USD"), time.time())


def listed(account, action, **filters):
    return action.send(account.endpoint, call_of(action, **filters)).result["data"]


def test_only_a_test_key_brings_in_the_real_account():
    assert accounts_for({}) == [PracticeAccount]
    assert RealAccount in accounts_for({"PLANPIN_TEST_STRIPE_KEY": "sk_test_a"})
    for key in ("sk_live_hidden", "rk_live_hidden", "hidden"):
        with pytest.raises(pytest.UsageError) as refused:
            accounts_for({"PLANPIN_TEST_STRIPE_KEY": key})
        assert "hidden" not in str(refused.value)


def test_the_connection_is_known_to_be_in_test_mode(account):
    assert PROVIDER.probe(account.endpoint) == Succeeded("Stripe accepts the secret, which is a test key.")


@pytest.mark.parametrize("money", [Money(1999, "USD"), Money(500, "JPY")], ids=["USD", "JPY"])
def test_a_charge_and_its_undo_each_happen_once_however_often_they_are_sent(account, money):
    customer = account.new_customer(GOOD_CARD)
    call = call_of(CHARGE, customer=customer, amount_cents=money.minor, currency=money.currency)
    paid = CHARGE.send(account.endpoint, call)
    assert isinstance(paid, Succeeded) and paid.booked == money, paid
    assert CHARGE.send(account.endpoint, call) == paid
    assert [each["id"] for each in listed(account, CHARGES, customer=customer)] == [paid.result["id"]]

    undo = call_of(REFUND, **CHARGE.undo(call, paid.result)[1])
    refunded = REFUND.send(account.endpoint, undo)
    assert isinstance(refunded, Succeeded) and refunded.booked == money, refunded
    assert REFUND.send(account.endpoint, undo) == REFUND.look_up(account.endpoint, undo) == refunded
    assert REFUND.follow(account.endpoint, undo, refunded.result) == refunded
    assert len(listed(account, REFUNDS, payment_intent=paid.result["id"])) == 1


def test_a_charge_whose_answer_was_lost_is_found_by_its_mark_or_its_id(account):
    call = call_of(CHARGE, customer=account.new_customer(GOOD_CARD), amount_cents=500)
    assert CHARGE.look_up(account.endpoint, call) is None
    paid = CHARGE.send(account.endpoint, call)
    assert CHARGE.look_up(account.endpoint, call) == CHARGE.retrieve(account.endpoint, call, paid.result["id"]) == paid
    records = CHARGE.list_records(account.endpoint, call.first_sent_at - 600)
    assert [record.id for record in records if record.key == call.key] == [paid.result["id"]]


def test_a_key_that_is_sent_with_another_amount_charges_nothing_more(account):
    customer = account.new_customer(GOOD_CARD)
    first = call_of(CHARGE, customer=customer, amount_cents=500)
    CHARGE.send(account.endpoint, first)
    again = CHARGE.send(account.endpoint, call_of(CHARGE, first.key, customer=customer, amount_cents=900))
    assert isinstance(again, Unknown), again
    assert [each["amount_cents"] for each in listed(account, CHARGES, customer=customer)] == [500]


def test_a_decline_is_the_items_own_final_failure(account):
    call = call_of(CHARGE, customer=account.new_customer(DECLINED_CARD), amount_cents=500)
    outcome = CHARGE.send(account.endpoint, call)
    assert isinstance(outcome, Failed), outcome
    assert (outcome.code, outcome.conclusive, outcome.refused) == ("card_declined", True, True)


def test_a_refund_of_more_than_was_paid_fails(account):
    paid = CHARGE.send(account.endpoint, call_of(CHARGE, customer=account.new_customer(GOOD_CARD), amount_cents=500))
    outcome = REFUND.send(account.endpoint, call_of(REFUND, payment_intent=paid.result["id"], amount_cents=501))
    assert isinstance(outcome, Failed), outcome
    assert listed(account, REFUNDS, payment_intent=paid.result["id"]) == []
