"""A retry pays no item that another step has paid, in whichever round, run or shape it did so."""

import pytest

from engine.models import Effect
from tests.engine.runs.test_retry import CHARGE, backup, declining, reasons, split, transform
from tests.support.flows import FETCH, charge, customers, flow, hook

NOTICE = {"id": "notice", "type": "http", "connection": "crm", "method": "POST", "path": "/hook", "body": {"to": "all"}}
ONCE = {"once_key": "first {{ctx.item.customer}}"}


def declining_first_cards(number, params):
    return "decline" if params.get("payment_method") == "pm_card_visa" else None


def declining_all(number, params):
    return "decline"


@pytest.mark.parametrize("recheck", [True, False])
def test_a_fallback_over_a_read_is_dropped_though_the_first_choice_succeeded_a_round_ago(engine, provider, recheck):
    provider.rows, provider.fault = customers(1), declining("cus_0")
    run = engine.run(flow(CHARGE, FETCH, backup("{{nodes.fetch.rows}}")), rows=customers(1))
    provider.fault = declining()
    run = engine.retry(engine.retry(run, only={"charge": [0]}), recheck=recheck)
    assert (run.state, engine.charged()) == ("succeeded", ["cus_0"])


def test_a_fallback_that_first_lists_an_old_read_asks_about_what_was_paid_since(engine, provider):
    provider.rows, provider.fault = customers(1), lambda number, params: "decline" if params else None
    run = engine.run(flow(CHARGE, FETCH, NOTICE, backup("{{nodes.fetch.rows}}")), rows=customers(1))
    provider.fault = declining()
    run = engine.retry(run, recheck=False)
    assert engine.charged() == ["cus_0"]
    assert "same items" in engine.hold(run, "checkpoint").document["reason"]


def test_a_second_charge_is_sent_when_its_read_came_after_the_first_succeeded(engine, provider):
    fee = charge("{{ctx.rows}}", args={"amount_cents": 100}, id="fee", cond="{{nodes.fetch.rows}} != []")
    provider.rows, provider.fault = customers(1), declining_all
    run = engine.run(flow(CHARGE, NOTICE, FETCH, fee), rows=customers(1))
    provider.fault = declining()
    assert engine.retry(run).spent == {"USD": 5100}


def test_a_fallback_is_dropped_when_another_run_has_since_sent_the_first_choice(engine, provider):
    provider.fault = declining_all
    run = engine.run(flow(CHARGE | ONCE, split("unpaid", "not made"), backup()), rows=customers(1))
    provider.fault = declining()
    engine.run(flow(CHARGE | ONCE), rows=customers(1))
    run = engine.retry(run)
    assert (engine.charged(), reasons(run)) == (
        ["cus_0"],
        [("charge", 0, "already_sent"), ("backup", 0, "made_up_for")],
    )


def test_a_fallback_that_another_run_has_sent_makes_up_for_the_first_choice(engine, provider):
    workflow = flow(CHARGE, split("unpaid", "not made"), backup(once_key="backup {{ctx.item.customer}}"))
    provider.fault = declining_first_cards
    engine.run(workflow, rows=customers(1))
    run = engine.run(workflow, rows=customers(1))
    provider.fault = declining()
    assert (engine.retry(run).state, engine.charged()) == ("succeeded", ["cus_0"])


def test_a_fallback_is_dropped_with_a_first_choice_that_an_earlier_round_found_unwanted(engine, provider):
    provider.rows, provider.fault = customers(1), declining("cus_0")
    run = engine.run(flow(FETCH, charge(bound=1), split("unpaid", "not made", "{{nodes.fetch.rows}}"), backup()))
    provider.rows, provider.fault = [], declining()
    run = engine.retry(engine.retry(run, only={"charge": [0]}), recheck=False)
    assert (run.state, provider.charges) == ("succeeded", [])


def test_a_retry_asks_when_it_cannot_tell_whose_item_a_fallback_paid(engine, provider):
    provider.fault = declining_first_cards
    other = split("unpaid", "not made", row='{"customer": "guarantor of " + row["customer"]}')
    run = engine.run(flow(CHARGE, other, backup()), rows=customers(1))
    provider.fault = declining()
    run = engine.retry(run)
    assert engine.charged() == ["guarantor of cus_0"]
    assert "same items" in engine.hold(run, "checkpoint").document["reason"]


def test_a_fallback_from_before_rows_were_recorded_is_not_paid_again_unasked(engine, provider):
    provider.fault = declining_first_cards
    other = backup() | {"args": backup()["args"] | {"customer": "{{ctx.item.guarantor}}"}}
    run = engine.run(flow(CHARGE, split("unpaid", "not made"), other), rows=customers(1, guarantor="parent"))
    Effect.objects.update(item="")
    provider.fault = declining()
    assert (engine.retry(run).state, engine.charged()) == ("held", ["parent"])


def test_fresh_data_takes_out_a_charge_whose_list_joins_a_read_with_a_notices_results(engine, provider):
    provider.rows, provider.fault = customers(1), declining("cus_0")
    code = 'output = [row for row in input["open"] if any(input["sent"])]'
    inputs = {"open": "{{nodes.fetch.rows}}", "sent": "{{nodes.hook.items}}"}
    due = {"id": "due", "type": "transform", "input_from": inputs, "code": code}
    run = engine.run(flow(hook(), FETCH, due, charge("{{nodes.due.output}}", 1)), rows=customers(1))
    provider.rows, provider.fault = [], declining()
    assert (engine.retry(run).state, provider.charges) == ("succeeded", [])


@pytest.mark.parametrize(("still_open", "state"), [(0, "held"), (1, "partial")])
def test_a_fallback_asks_when_a_read_has_changed_that_it_joins_with_the_first_choices_results(
    engine, provider, still_open, state
):
    code = 'output = [row for row, made in zip(input["rows"], input["made"]) if not made and row in input["open"]]'
    unpaid = transform("unpaid", code, rows="{{ctx.rows}}", made="{{nodes.charge.items}}", open="{{nodes.fetch.rows}}")
    provider.rows, provider.fault = customers(1), declining_all
    run = engine.run(flow(CHARGE, FETCH, unpaid, backup()), rows=customers(1))
    provider.rows, provider.fault = customers(still_open), declining_first_cards
    run = engine.retry(run)
    assert (run.state, len(provider.charges)) == (state, still_open)


@pytest.mark.parametrize(("still_open", "dropped"), [(2, [0]), (3, [0, 1])])
def test_an_invoice_paid_overnight_is_told_from_an_equal_one_by_its_once_key(engine, provider, still_open, dropped):
    provider.rows, provider.fault = customers(1, invoice=1) + customers(1, invoice=2), declining_all
    run = engine.run(flow(FETCH, charge(bound=2, once_key="invoice {{ctx.item.invoice}}")))
    provider.rows, provider.fault = customers(1, invoice=still_open, tries=1), declining()
    assert reasons(engine.retry(run)) == [("charge", index, "no_longer_wanted") for index in dropped]
    assert len(provider.charges) == 2 - len(dropped)
