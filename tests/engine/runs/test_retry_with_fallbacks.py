"""A retry pays no item that another step has paid, in whichever round, run or shape it did so."""

import pytest

from engine.models import Effect
from tests.engine.runs.test_retry import CHARGE, backup, declining, reasons, split, transform
from tests.support.autonomy import Model, draft, says
from tests.support.flows import FETCH, charge, customers, flow, hook, stage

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


def as_each(node):
    each = {"id": "all", "type": "each", "for_each": node["for_each"], "nodes": [stage(node)]}
    return each | {name: node[name] for name in ("for_each_max_size",) if name in node}


SHAPES = pytest.mark.parametrize("shape", [dict, as_each], ids=["fan-out", "each"])


@pytest.mark.parametrize("recheck", [True, False])
def test_an_each_that_falls_back_over_a_read_is_dropped_once_the_first_choice_succeeds(engine, provider, recheck):
    provider.rows, provider.fault = customers(1), declining("cus_0")
    run = engine.run(flow(CHARGE, FETCH, as_each(backup("{{nodes.fetch.rows}}"))), rows=customers(1))
    provider.fault = declining()
    assert (engine.retry(run, recheck=recheck).state, engine.charged()) == ("succeeded", ["cus_0"])


def test_an_each_that_first_lists_an_old_read_asks_about_what_was_paid_since(engine, provider):
    provider.rows, provider.fault = customers(1), lambda number, params: "decline" if params else None
    run = engine.run(flow(CHARGE, FETCH, NOTICE, as_each(backup("{{nodes.fetch.rows}}"))), rows=customers(1))
    provider.fault = declining()
    run = engine.retry(run, recheck=False)
    assert engine.charged() == ["cus_0"] and "same items" in engine.hold(run, "checkpoint").document["reason"]


def test_an_each_that_falls_back_is_dropped_when_another_run_has_since_sent_the_first_choice(engine, provider):
    provider.fault = declining_all
    run = engine.run(flow(CHARGE | ONCE, split("unpaid", "not made"), as_each(backup())), rows=customers(1))
    provider.fault = declining()
    engine.run(flow(CHARGE | ONCE), rows=customers(1))
    assert (engine.retry(run).state, engine.charged()) == ("succeeded", ["cus_0"])


def after_an_each(row='each["item"]'):
    code = f'output = [{row} for each in input["all"] if each["state"] == "failed"]'
    return as_each(CHARGE), transform("unpaid", code, all="{{nodes.all.items}}")


def test_a_fallback_that_another_run_has_sent_makes_up_for_an_item_of_an_each(engine, provider):
    workflow = flow(*after_an_each(), backup(once_key="backup {{ctx.item.customer}}"))
    provider.fault = declining_first_cards
    engine.run(workflow, rows=customers(1))
    run = engine.run(workflow, rows=customers(1))
    provider.fault = declining()
    assert engine.retry(run).ended and engine.charged() == ["cus_0"]


def test_the_retry_of_an_each_asks_when_it_cannot_tell_whose_item_a_fallback_paid(engine, provider):
    provider.fault = declining_first_cards
    run = engine.run(flow(*after_an_each('{"customer": "guarantor"}'), backup()), rows=customers(1))
    provider.fault = declining()
    run = engine.retry(run)
    assert engine.charged() == ["guarantor"] and "same items" in engine.hold(run, "checkpoint").document["reason"]


@SHAPES
@pytest.mark.parametrize(("still_open", "state"), [(0, "held"), (1, "succeeded")])
def test_a_retry_asks_when_what_a_model_made_its_list_from_has_changed(engine, provider, shape, still_open, state):
    engine.connect("llm", "openai", "/v1")
    Model(provider).replies = [says('{"rows": [{"customer": "cus_0"}]}')]
    provider.rows, provider.fault = customers(1), declining_all
    pick = draft(input_from={"rows": "{{nodes.fetch.rows}}"})
    run = engine.run(flow(FETCH, pick, shape(charge("{{nodes.draft.rows}}", 1))))
    provider.rows, provider.fault = customers(still_open), declining()
    run = engine.retry(run)
    assert (run.state, len(provider.charges)) == (state, still_open)
    if run.open_hold:
        assert engine.approve(run, "checkpoint").spent == {"USD": 5000}


@SHAPES
@pytest.mark.parametrize(("changes", "state"), [({}, "succeeded"), ({"tries": 1}, "held")])
def test_of_two_equal_charges_the_open_one_is_known_by_its_row_or_asked_about(engine, provider, shape, changes, state):
    engine.connect("stripe", "stripe", concurrency=1)
    provider.rows = customers(1, invoice=1) + customers(1, invoice=2)
    provider.fault = lambda number, params: "decline" if number == 2 else None
    run = engine.run(flow(FETCH, shape(charge(bound=2))))
    provider.rows = customers(1, invoice=2, **changes)
    run = engine.retry(run)
    assert run.state == state
    assert (engine.approve(run) if run.open_hold else run).spent == {"USD": 10_000}


@SHAPES
def test_a_retry_stops_when_fresh_data_has_lost_the_field_that_its_condition_reads(engine, provider, shape):
    provider.rows, provider.fault = customers(1, status="open"), declining_all
    run = engine.run(flow(FETCH, shape(charge(bound=1, cond="{{ctx.item.status}} == open"))))
    provider.rows, provider.fault = customers(1, state="open"), declining()
    run = engine.retry(run)
    assert (run.state, "{{ctx.item.status}}" in run.error, provider.charges) == ("failed", True, [])
    provider.rows = customers(1, status="paid")
    assert (engine.retry(run).state, provider.charges) == ("succeeded", [])
