"""A retry walks the workflow again: it finishes each item's work, and never does any part of it twice."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.actions.protocol import ActionClass, Failed
from engine.actions.stripe.payments import Charge
from engine.admission import freezing
from engine.core.errors import Invalid
from engine.core.sizes import Money, Size
from engine.models import Effect, Run
from engine.store import crash_points
from tests.support.engine import names
from tests.support.flows import FETCH, charge, customers, flow, hook, usd

CHARGE = charge("{{ctx.rows}}")
WAIT = {"id": "wait", "type": "wait", "seconds": 60}
NEEDS_THE_SECOND = hook(body={"paid": "by {{nodes.charge.items.1.id}}"})

PER_ROW = {"amount_cents": "{{ctx.item.cents}}"}


def transform(id, code, **inputs):
    return {"id": id, "type": "transform", "input_from": inputs, "code": code}


def split(id, keep, rows="{{ctx.rows}}", row="row"):
    code = f'output = [{row} for row, made in zip(input["rows"], input["made"]) if {keep}]'
    return transform(id, code, rows=rows, made="{{nodes.charge.items}}")


def backup(over="{{nodes.unpaid.output}}", **more):
    return charge(over, 9, {"amount_cents": 5000, "payment_method": "pm_backup"}, id="backup", **more)


def reasons(run):
    skipped = Effect.objects.filter(step__run=run, state="skipped", superseded=False).order_by(
        "step__position", "index"
    )
    return [(effect.step.node, effect.index, effect.reason) for effect in skipped]


def told(provider):
    return [body["to"] for body in provider.hooks]


def declining(*unlucky):
    return lambda number, params: "decline" if params.get("customer") in unlucky else None


def change_the_charge(monkeypatch):
    monkeypatch.setattr(Charge, "version", "dearer")
    monkeypatch.setattr(Charge, "price", lambda *args: Money(9_999, "USD"))


@pytest.fixture
def no_spinning(monkeypatch):
    """A worker that would go round for ever fails the test instead."""
    commits = iter(range(2_000))
    monkeypatch.setattr(crash_points, "on_reach", lambda point: next(commits))


def test_a_retry_does_not_send_a_node_whose_condition_cannot_be_tested(engine, provider):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, hook(cond="{{nodes.charge.items.0.id}} > 0")), rows=customers(2))
    assert (run.state, provider.hooks) == ("failed", [])
    provider.fault = declining()
    run = engine.retry(run)
    assert (provider.hooks, run.state, "cannot be compared" in run.error) == ([], "failed", True)


def test_a_node_that_failed_for_want_of_an_item_starts_afresh(engine, provider):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, NEEDS_THE_SECOND), rows=customers(2))
    assert run.state == "failed"
    provider.fault = declining()
    run = engine.retry(run)
    assert (len(provider.hooks), run.state, run.error) == (2, "succeeded", "")


def test_a_node_that_had_failed_is_held_when_the_pin_expires(engine, provider, no_spinning):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, NEEDS_THE_SECOND), rows=customers(2))
    assert run.state == "failed"
    provider.fault = lambda number, params: "pending"
    run = engine.retry(run)
    provider.settle(provider.payments[-1]["id"], "succeeded")
    with time_machine.travel(timezone.now() + timedelta(days=4), tick=True):
        assert (engine.hold(engine.work(run)).kind, provider.hooks) == ("drift", [])


@pytest.mark.parametrize(("unlucky", "charged"), [((), ["cus_0"]), (("cus_0",), ["backup"])])
def test_a_failed_fallback_is_retried_only_while_its_condition_holds(engine, provider, unlucky, charged):
    args = {"customer": "backup", "amount_cents": 5000}
    fallback = charge("{{ctx.rows}}", args=args, id="fallback", cond="{{nodes.charge.items.0}} == null")
    provider.fault = declining("cus_0", "backup")
    run = engine.run(flow(CHARGE, fallback), rows=customers(1))
    assert run.tally["failed"] == 2
    provider.fault = declining(*unlucky)
    engine.retry(run)
    assert engine.charged() == charged


def test_a_sub_workflows_own_currency_is_no_change_of_price(engine, provider, monkeypatch):
    sub = {"id": "sub", "type": "subworkflow", "workflow": flow(CHARGE, currency="EUR")}
    provider.fault = declining("cus_0")
    run = engine.grant(engine.submit(flow(sub | {"inputs": {"rows": "{{ctx.rows}}"}}), rows=customers(1)))
    monkeypatch.setattr(Charge, "version", "reworded")
    run = engine.approve(engine.work(run), "drift")
    provider.fault = declining()
    assert engine.retry(run).spent == {"EUR": 5000}


def test_a_retry_after_a_canary_sends_nothing_that_was_left_out_or_has_no_room(engine, provider):
    provider.fault = declining("cus_0")
    run = engine.submit(flow(CHARGE), rows=customers(5))
    run = engine.approve(run, parts={"charge": {"limit": {"count": 1}, "rest": "ask"}})
    run = engine.approve(run, "checkpoint", limit={"count": 2}, exclude=[2], rest="skip")
    provider.fault = declining()
    run = engine.retry(run)
    assert (engine.hold(run, "overrun").document["requested"], engine.charged()) == (usd(1, 5000), ["cus_1", "cus_3"])
    assert (engine.approve(run).state, engine.charged()) == ("partial", ["cus_0", "cus_1", "cus_3"])


def test_a_retry_is_held_by_a_revoked_standing_approval_and_then_by_a_spent_budget(engine, provider):
    bounds = {"ceilings": {"charge": Size(1, {"USD": 5000})}, "budget": Size(1, {"USD": 5000}), "period": "month"}
    until = timezone.now() + timedelta(days=1)
    standing = api.request_standing(
        flow(CHARGE), name="a", requester="author", submitters=["author"], expires_at=until, **bounds
    )
    api.sign_standing(standing, approvers=[api.Approver("approver", timezone.now(), "page")])
    provider.fault = declining("cus_0")
    run = engine.work(engine.submit(flow(CHARGE), rows=customers(1)))
    engine.work(engine.submit(flow(CHARGE), rows=[{"customer": "other"}]))
    api.close_standing(standing, by="approver")
    provider.fault = declining()
    run = engine.approve(engine.retry(run), "drift")
    assert (engine.hold(run).kind, engine.charged()) == ("budget", ["other"])


def test_a_row_that_a_look_missed_needs_its_own_approval_after_a_retry(engine, provider, monkeypatch):
    read = FETCH | {"for_each": "{{ctx.pages}}", "query": {"page": "{{ctx.item}}"}}
    workflow = flow(read, charge("{{nodes.fetch.items}}", args={"customer": "seen", "amount_cents": 100}))
    get = type(api.catalog().get("http.GET"))
    with monkeypatch.context() as patch:
        send = get.send
        patch.setattr(get, "send", lambda *args: Failed("No.") if args[2].args["query"]["page"] == 1 else send(*args))
        run = engine.work(api.submit(workflow, {"pages": [1, 2]}, submitter="author", look_first=True))
    assert (run.state, run.error) == ("awaiting_approval", "")
    assert engine.approve(run, "plan").state == "partial"
    run = engine.retry(run)
    assert (engine.hold(run, "overrun").document["requested"], engine.charged()) == (usd(1, 100), ["seen"])


@pytest.fixture
def heal(engine, provider):
    """Runs a workflow while the provider declines some customers, and then stops declining."""

    def run(workflow, *unlucky, **inputs):
        provider.fault = declining(*unlucky)
        ended = engine.run(workflow, **inputs)
        provider.fault = declining()
        return ended

    return run


def test_a_retry_follows_through_transforms_and_sub_workflows(engine, provider, heal):
    thank = {"id": "thank", "type": "subworkflow", "workflow": flow(hook(for_each_max_size=4))}
    workflow = flow(CHARGE, split("paid", "made"), thank | {"inputs": {"rows": "{{nodes.paid.output}}"}})
    run = engine.retry(heal(workflow, "cus_1", rows=customers(4)))
    assert (run.state, run.round, run.pins.count(), engine.charged()) == ("succeeded", 2, 1, names(4))
    assert (sorted(told(provider)[:3]), told(provider)[3:]) == (["cus_0", "cus_2", "cus_3"], ["cus_1"])
    assert len({effect.key for effect in Effect.objects.filter(index=1, step__node="charge")}) == 2


def test_a_later_nodes_results_line_up_with_the_list_of_the_latest_round(engine, provider, heal):
    fee = charge("{{nodes.paid.output}}", 3, {"amount_cents": 100}, id="fee")
    code = 'output = [[row["customer"], made["customer"]] for row, made in zip(input["rows"], input["made"])]'
    both = transform("both", code, rows="{{nodes.paid.output}}", made="{{nodes.fee.items}}")
    run = engine.retry(heal(flow(CHARGE, split("paid", "made"), fee, both), "cus_0", rows=customers(3)))
    assert run.steps.get(node="both").output == [[name, name] for name in names(3)]


def test_a_condition_that_has_come_true_runs_its_node_in_any_later_round(engine, provider, heal):
    unpaid = split("unpaid", "not made")
    done = hook(["{{ctx.rows.0}}"], cond="{{nodes.unpaid.output}} == []")
    run = heal(flow(CHARGE, unpaid, done), "cus_0", "cus_1", rows=customers(2))
    assert (engine.retry(run, only={"charge": [1]}).state, engine.charged(), provider.hooks) == (
        "partial",
        ["cus_1"],
        [],
    )
    assert (engine.retry(run).state, told(provider)) == ("succeeded", ["cus_0"])


@pytest.mark.parametrize("row", ["row", '{"customer": row["customer"], "note": "the same payer in another shape"}'])
def test_what_a_fallback_paid_is_not_paid_again(engine, provider, row):
    provider.fault = lambda number, params: "decline" if params["payment_method"] == "pm_card_visa" else None
    run = engine.run(flow(CHARGE, split("unpaid", "not made", row=row), backup()), rows=customers(2))
    provider.fault = declining()
    run = engine.retry(run)
    assert (run.state, engine.charged()) == ("succeeded", names(2))
    assert reasons(run) == [("charge", 0, "made_up_for"), ("charge", 1, "made_up_for")]


def test_a_fallback_that_goes_by_outcomes_keeps_its_item_and_finishes_its_work(engine, provider):
    code = 'output = [each["item"] for each in input["made"] if each["state"] == "failed"]'
    record = hook("{{nodes.backup.items}}", for_each_max_size=1)
    provider.fault = lambda number, params: None if params.get("payment_method") == "pm_backup" else "decline"
    run = engine.run(
        flow(CHARGE, transform("unpaid", code, made="{{nodes.charge.outcomes}}"), backup(), record), rows=customers(1)
    )
    provider.fault = declining()
    assert (engine.retry(run).state, engine.charged(), told(provider)) == ("succeeded", ["cus_0"], ["cus_0"])


def test_a_second_charge_that_is_no_fallback_makes_up_for_nothing(engine, provider):
    fee = charge("{{ctx.rows}}", args={"amount_cents": 100}, id="fee")
    provider.fault = lambda number, params: "decline" if params["amount"] == "5000" else None
    run = engine.run(flow(CHARGE, fee), rows=customers(1))
    provider.fault = declining()
    assert engine.retry(run).spent == {"USD": 5100}


@pytest.mark.parametrize("recheck", [True, False])
def test_a_fallback_over_a_second_read_is_dropped_once_the_first_choice_succeeds(engine, provider, heal, recheck):
    provider.rows = customers(1)
    run = engine.retry(
        heal(flow(CHARGE, FETCH, backup("{{nodes.fetch.rows}}")), "cus_0", rows=customers(1)), recheck=recheck
    )
    assert (run.state, engine.charged(), reasons(run)) == ("succeeded", ["cus_0"], [("backup", 0, "made_up_for")])


@pytest.mark.parametrize("bound", [None, 2])
def test_a_total_that_was_booked_is_not_booked_again_without_a_persons_word(engine, provider, heal, bound):
    total = transform(
        "total", 'output = [len([made for made in input["made"] if made])]', made="{{nodes.charge.items}}"
    )
    book = hook("{{nodes.total.output}}", body={"paid": "{{ctx.item}}"}, for_each_max_size=bound or 1)
    run = engine.retry(heal(flow(CHARGE, total, book), "cus_1", rows=customers(3)))
    hold = engine.hold(run, "checkpoint" if bound else "overrun")
    assert ("in other words" in hold.document["reason"], provider.hooks) == (True, [{"paid": 2}])
    assert (engine.approve(run).state, provider.hooks) == ("succeeded", [{"paid": 2}, {"paid": 3}])


def test_equal_rows_stay_two_and_fresh_data_adds_nothing(engine, provider):
    provider.rows = customers(1) * 2
    engine.connect("stripe", "stripe", concurrency=1)
    provider.fault = lambda number, params: "decline" if number == 1 else None
    run = engine.run(flow(FETCH, charge(bound=2)))
    provider.rows = customers(1) * 3 + customers(9)
    assert (engine.retry(run).state, engine.charged()) == ("succeeded", ["cus_0", "cus_0"])


@pytest.mark.parametrize(("fresh", "recheck", "charged"), [([], True, 0), ([{"cents": 300}], True, 0), ([], False, 1)])
def test_fresh_data_takes_out_an_item_that_is_gone_or_changed(engine, provider, heal, fresh, recheck, charged):
    provider.rows = customers(1, cents=500)
    provider.fault = declining("cus_0")
    run = engine.approve(engine.submit(flow(FETCH, charge(args=PER_ROW))), ceilings={"charge": usd(1, 500)})
    provider.rows, provider.fault = [provider.rows[0] | change for change in fresh], declining()
    run = engine.retry(run, recheck=recheck)
    assert (run.state, len(provider.charges), provider.fetches) == ("succeeded", charged, 1 + recheck)
    assert reasons(run) == ([] if charged else [("charge", 0, "no_longer_wanted")])


def test_a_field_that_the_write_does_not_use_may_change(engine, provider, heal):
    provider.rows = customers(1, attempts=0)
    run = heal(flow(FETCH, charge(bound=1)), "cus_0")
    provider.rows = customers(1, attempts=1)
    assert (engine.retry(run).state, engine.charged()) == ("succeeded", ["cus_0"])


def test_an_invoice_that_was_paid_overnight_is_not_charged_by_its_fallback_either(engine, provider, heal):
    provider.rows = customers(2)
    run = heal(flow(FETCH, charge(bound=2), split("unpaid", "not made", "{{nodes.fetch.rows}}"), backup()), "cus_1")
    provider.rows = []
    run = engine.retry(run)
    assert (run.state, engine.charged()) == ("succeeded", ["cus_0"])
    assert reasons(run) == [("charge", 1, "no_longer_wanted"), ("backup", 0, "no_longer_wanted")]


def test_a_fallback_whose_items_cannot_be_told_from_those_paid_overnight_asks(engine, provider, heal):
    provider.rows = customers(1)
    other = split("unpaid", "not made", "{{nodes.fetch.rows}}", row='{"customer": "guarantor"}')
    run = heal(flow(FETCH, charge(bound=1), other, backup()), "cus_0", "guarantor")
    provider.rows = []
    assert ("cannot tell" in engine.hold(engine.retry(run), "checkpoint").document["reason"], provider.charges) == (
        True,
        [],
    )


def test_a_charge_that_follows_a_notice_is_dropped_with_its_row(engine, provider, heal):
    provider.rows = customers(1)
    code = 'output = [row for row, sent in zip(input["rows"], input["sent"]) if sent]'
    warned = transform("warned", code, rows="{{nodes.fetch.rows}}", sent="{{nodes.hook.items}}")
    run = heal(
        flow(FETCH, hook("{{nodes.fetch.rows}}", for_each_max_size=1), warned, charge("{{nodes.warned.output}}", 1)),
        "cus_0",
    )
    provider.rows = []
    assert (engine.retry(run).state, provider.charges) == ("succeeded", [])


def test_the_rest_of_a_paid_items_work_goes_on_though_the_source_has_dropped_it(engine, provider):
    provider.rows = customers(1)
    provider.fault = lambda number, params: "decline" if "to" in params else None
    run = engine.run(flow(FETCH, charge(bound=1), hook("{{nodes.fetch.rows}}", for_each_max_size=1)))
    provider.rows, provider.fault = [], declining()
    assert (engine.retry(run).state, told(provider)) == ("succeeded", ["cus_0"])


def test_a_retry_sends_nothing_if_its_reads_fail_and_can_be_asked_for_again(engine, provider, heal, monkeypatch):
    provider.rows = customers(1)
    run = heal(flow(FETCH, charge(bound=1)), "cus_0")
    with monkeypatch.context() as patch:
        patch.setattr(type(api.catalog().get("http.GET")), "send", lambda *args: Failed("The source is down."))
        run = engine.retry(run)
    assert (run.state, provider.charges, "The source is down." in run.error) == ("failed", [], True)
    assert (engine.retry(run).state, engine.charged()) == ("succeeded", ["cus_0"])


@pytest.mark.parametrize("only", [{}, {"charge": []}, {"charge": [0]}, {"charge": [7]}, {"other": [1]}])
def test_only_must_name_items_that_failed(engine, heal, only):
    run = heal(flow(CHARGE), "cus_1", rows=customers(2))
    with pytest.raises(Invalid, match="only"):
        api.retry(run.id, by="author", only=only)


def test_a_retried_item_waits_as_long_as_the_others_did(engine, provider):
    provider.fault = lambda number, params: "decline" if params.get("to") == "cus_0" else None
    run = engine.work_ahead(
        engine.run(
            flow(hook(), WAIT, charge("{{nodes.hook.items}}", 2, {"customer": "told", "amount_cents": 100})),
            rows=customers(2),
        )
    )
    provider.fault = declining()
    assert (engine.retry(run).state, len(provider.charges)) == ("running", 1)
    assert (engine.work_ahead(run).state, len(provider.charges)) == ("succeeded", 2)


def test_a_retry_prices_its_items_again_and_puts_them_to_the_gate(engine, provider, heal, monkeypatch):
    run = heal(flow(CHARGE), "cus_1", rows=customers(2))
    change_the_charge(monkeypatch)
    run = engine.approve(engine.retry(run), "drift")
    assert (engine.hold(run, "overrun").document["requested"], engine.charged()) == (usd(1, 9_999), ["cus_0"])


def test_a_read_that_has_become_a_write_is_not_retried_past_the_meter(engine, provider, monkeypatch):
    provider.fault = declining("cus_0")
    with monkeypatch.context() as patch:
        patch.setattr(Charge, "action_class", ActionClass.READ)
        run = engine.run(flow(CHARGE), rows=customers(1))
    provider.fault = declining()
    assert (engine.hold(engine.approve(engine.retry(run), "drift")).kind, provider.charges) == ("overrun", [])


@pytest.mark.parametrize("commit", range(1, 8))
@pytest.mark.parametrize("command", ["pause", "cancel"])
def test_a_round_can_be_stopped_at_any_commit(engine, provider, heal, monkeypatch, command, commit):
    monkeypatch.setattr(freezing, "CHUNK", 1)
    run = heal(
        flow(CHARGE, split("paid", "made"), hook("{{nodes.paid.output}}", for_each_max_size=4)),
        "cus_0",
        "cus_2",
        rows=customers(4),
    )
    freezes = iter(range(1, 100))
    stop = getattr(api, command)
    monkeypatch.setattr(
        crash_points,
        "on_reach",
        lambda point: point == "after freeze" and next(freezes) == commit and stop(run.id, by="a"),
    )
    run = engine.retry(run)
    monkeypatch.setattr(crash_points, "on_reach", None)
    if command == "pause":
        assert (engine.work(api.resume(run.id, by="a")).state, sorted(told(provider))) == ("succeeded", names(4))
    else:
        assert (run.state, run.tally["pending"], run.due_at) == ("cancelled", 0, None)
        assert engine.undo(run).source.plan["count"]["value"] == len(provider.charges)


def test_a_list_that_is_fetched_in_another_order_after_a_restore_has_the_same_keys(engine, provider):
    provider.rows = customers(3) + customers(1)
    run = engine.run(flow(FETCH, charge(bound=4)))
    keys = {effect.key for effect in Effect.objects.filter(writes=True)}
    # What a backup from before the fetch holds.
    Effect.objects.all().delete()
    run.steps.update(state="waiting", frozen=False, list_length=0, tally={}, metered={}, spent={})
    Run.objects.update(state="running", ended_at=None, due_at=timezone.now())
    provider.rows.reverse()
    assert (engine.work(run).state, len(provider.charges)) == ("succeeded", 4)
    assert {effect.key for effect in Effect.objects.filter(writes=True)} == keys


def test_outcomes_tell_paid_before_from_declined_from_paid_now(engine, provider, heal):
    once = charge("{{ctx.rows}}", once_key="{{ctx.item.customer}}")
    engine.run(flow(once), rows=customers(1))
    run = heal(
        flow(once, transform("all", 'output = input["all"]', all="{{nodes.charge.outcomes}}")),
        "cus_1",
        rows=[*customers(3), None],
    )
    before, declined, paid, missing = run.steps.get(node="all").output
    assert run.source.plan["count"] == {"kind": "exact", "value": 2}
    assert (before["reason"], before["result"]["id"]) == ("already_sent", provider.charges[0]["id"])
    assert (declined["state"], declined["error"]["code"], declined["item"]) == (
        "failed",
        "card_declined",
        {"customer": "cus_1"},
    )
    assert (paid["state"], paid["reason"], paid["error"], missing["reason"]) == ("succeeded", None, None, "not_reached")


@pytest.mark.parametrize("excluded", [0, 3])
def test_an_item_that_was_left_out_stays_out_of_the_next_request_and_the_next_round(engine, provider, excluded):
    provider.fault = declining("cus_1")
    run = engine.submit(flow(CHARGE), rows=customers(4))
    run = engine.approve(run, parts={"charge": {"limit": {"count": 2}, "exclude": [excluded], "rest": "ask"}})
    assert engine.hold(run, "checkpoint").document["requested"] == usd(1, 5000)
    run = engine.approve(run)
    provider.fault = declining()
    run = engine.retry(run)
    run = engine.approve(run, "overrun") if run.state == "held" else run
    assert (run.state, engine.charged()) == ("partial", [name for name in names(4) if name != f"cus_{excluded}"])


def test_a_refund_that_bounces_fails_frees_its_budget_and_can_be_retried(engine, provider):
    undo = engine.approve(engine.undo(engine.run(flow(CHARGE), rows=customers(2))))
    provider.bounce(provider.refunds[0]["id"])
    undo = engine.work_ahead(undo, 40 * 86_400)
    assert (undo.state, undo.spent, undo.tally["failed"], undo.due_at) == ("partial", {"USD": 5000}, 1, None)
    assert undo.events.filter(kind="run.bounced").count() == 1 and "has since failed" in undo.error
    undo = engine.retry(undo)
    assert (undo.state, undo.spent, engine.verify(undo).spent) == ("succeeded", {"USD": 10_000}, {"USD": 10_000})
