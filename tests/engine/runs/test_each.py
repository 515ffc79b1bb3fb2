"""An `each` takes every item through its stages, under one approval."""

import pytest

from engine import api
from engine.admission import each_list
from engine.core.errors import Invalid
from engine.core.sizes import Size
from engine.models import Budget, EachItem, Run
from engine.worker.lease import RunLease
from engine.worker.walk import advance
from tests.support.engine import names
from tests.support.flows import FETCH, RECORD, TELL, charge, customers, dunning, flow, hook, stage, usd

pytestmark = pytest.mark.usefixtures("no_naps")

PER_ROW = {"amount_cents": "{{ctx.item.cents}}"}
FETCHED = "{{nodes.fetch.rows}}"


def states(run):
    return [item.state for item in EachItem.objects.filter(step__run=run).order_by("index")]


def recorded(provider):
    return sorted(body["paid"] for body in provider.hooks if "paid" in body)


def told(provider):
    return sorted(body["told"] for body in provider.hooks if "told" in body)


def failing(provider, **faults):
    """`cus_1="decline"` is for its charge, and `paid_cus_1` or `told_cus_1` for its later stages."""

    def fault(_, params):
        key = next((f"{kind}_{params[kind]}" for kind in ("paid", "told") if kind in params), params.get("customer"))
        return faults.get(key)

    provider.fault = fault


def priced(*cents):
    return [row | {"cents": amount} for row, amount in zip(customers(len(cents)), cents, strict=True)]


def test_the_paid_are_recorded_and_the_declined_are_told_why(engine, provider):
    failing(provider, cus_1="decline")
    after = {"id": "after", "type": "transform", "input_from": "{{nodes.dun.items}}"}
    run = engine.run(flow(dunning(), after), rows=customers(3))
    assert (run.state, states(run), run.pins.count()) == ("succeeded", ["done", "handled", "done"], 1)
    payments = {made["customer"]: made["id"] for made in provider.charges}
    assert {body["paid"]: body["payment"] for body in provider.hooks if "paid" in body} == payments
    assert [(body["told"], body["why"]) for body in provider.hooks if "told" in body] == [("cus_1", "card_declined")]
    first, second, _ = run.steps.get(node="after").output
    assert (first["item"], first["state"], first["nodes"]["charge"]["id"]) == (*customers(1), "done", payments["cus_0"])
    assert (second["nodes"]["charge"], second["nodes"]["record"]) == (None, None)
    assert engine.verify(run).succeeded == 5


def test_nobody_is_told_of_our_own_fault_and_a_retry_finishes_only_what_is_missing(engine, provider):
    failing(provider, cus_0="401", cus_1="decline", paid_cus_2="decline", cus_3="decline", told_cus_3="401")
    run = engine.run(flow(dunning()), rows=customers(5))
    assert (run.state, states(run)) == ("partial", ["failed", "handled", "failed", "failed", "done"])
    assert told(provider) == ["cus_1"]
    failing(provider)
    run = engine.retry(run)
    assert (run.state, states(run)) == ("succeeded", ["done", "handled", "done", "handled", "done"])
    assert engine.charged() == recorded(provider) == ["cus_0", "cus_2", "cus_4"]
    assert told(provider) == ["cus_1", "cus_3"] and engine.verify(run).pins == 1


@pytest.mark.parametrize("only", [{"dun": [1]}, {"dun/charge": [1]}])
def test_a_retry_of_chosen_items_may_try_a_handled_refusal_again(engine, provider, only):
    failing(provider, cus_0="401", cus_1="decline")
    run = engine.run(flow(dunning()), rows=customers(2))
    failing(provider)
    run = engine.retry(run, only=only)
    assert (run.state, states(run), engine.charged()) == ("partial", ["failed", "done"], ["cus_1"])


def test_a_refusal_that_a_handler_paid_for_is_never_retried(engine, provider):
    backup = stage(charge(args={"amount_cents": 5000, "payment_method": "pm_backup"}), id="backup", if_refused="charge")
    provider.fault = lambda _, params: {("cus_0", "pm_card_visa"): "decline", ("cus_1", "pm_card_visa"): "401"}.get(
        (params.get("customer"), params.get("payment_method"))
    )
    run = engine.run(flow(dunning(nodes=[stage(charge()), backup])), rows=customers(2))
    failing(provider)
    run = engine.retry(run, only={"dun/charge": [0, 1]})
    assert (run.state, states(run), engine.charged()) == ("succeeded", ["handled", "done"], names(2))


def test_fresh_data_takes_an_item_out_of_a_retry_but_not_the_rest_of_a_paid_one(engine, provider):
    provider.rows = customers(3)
    failing(provider, cus_0="401", cus_1="401", paid_cus_2="401")
    run = engine.run(flow(FETCH, dunning(FETCHED, for_each_max_size=5)))
    failing(provider)
    provider.rows = [{"customer": "cus_1", "seen": "today"}, {"customer": "cus_9"}]
    run = engine.retry(run)
    assert (run.state, states(run)) == ("succeeded", ["skipped", "done", "done"])
    assert engine.charged() == recorded(provider) == ["cus_1", "cus_2"] and not run.tally["failed"]


@pytest.mark.parametrize(("now", "charged"), [([7], [7]), ([], []), ([9], [])])
def test_a_retry_makes_an_items_own_reads_again_and_they_can_only_take_it_out(engine, provider, now, charged):
    pay = stage(charge(args={"amount_cents": "{{nodes.fetch.rows.0}}"}), cond=FETCHED)
    provider.rows = [7]
    failing(provider, cus_0="401")
    run = engine.submit(flow(dunning(nodes=[FETCH, pay])), rows=customers(1))
    run = engine.approve(run, ceilings={"dun/charge": usd(1, 10)})
    failing(provider)
    provider.rows = now
    run = engine.retry(run)
    assert (run.state, [made["amount"] for made in provider.charges]) == ("succeeded", charged)


def test_a_longer_list_is_one_request_and_an_item_left_out_is_left_out_everywhere(engine, provider):
    provider.rows = customers(6)
    run = engine.run(flow(FETCH, dunning(FETCHED, for_each_max_size=2)))
    seen = engine.hold(run, "overrun").document
    assert (seen["node"], seen["requested"], provider.calls) == ("dun", usd(18, 30_000), 0)
    failing(provider, cus_0="decline", cus_1="decline")
    run = engine.approve(run, exclude=[0, 4])
    assert (run.state, states(run)) == ("partial", ["skipped", "handled", "done", "done", "skipped", "done"])
    assert (recorded(provider), told(provider), engine.verify(run).pins) == (engine.charged(), ["cus_1"], 2)


def test_a_canary_goes_through_every_stage_before_it_asks_again(engine, provider):
    run = engine.submit(flow(dunning()), rows=customers(6))
    terms = {"parts": {"dun": {"limit": {"items": 2}, "exclude": [0], "rest": "ask"}}}
    assert api.preview(engine.hold(run), api.Terms.from_json(terms)).size == Size(6, {"USD": 10_000})
    run = engine.approve(run, **terms)
    assert engine.charged() == recorded(provider) == ["cus_1", "cus_2"]
    assert engine.hold(run, "checkpoint").document["requested"] == usd(9, 15_000)
    run = engine.approve(run, limit={"spend": {"USD": 12_000}})
    assert (run.state, recorded(provider)) == ("partial", names(5)[1:])
    assert states(run)[-1] == "skipped" and engine.verify(run).spent == {"USD": 20_000}


def test_a_part_is_named_under_the_each_and_not_under_a_stage(engine):
    with pytest.raises(Invalid, match='under "dun"'):
        engine.grant(engine.submit(flow(dunning()), rows=customers(2)), parts={"dun/charge": {"exclude": [0]}})


def test_an_each_that_asks_holds_before_its_first_write(engine, provider):
    run = engine.run(flow(dunning(approval="require_human")), rows=customers(2))
    assert (engine.hold(run, "checkpoint").document["node"], provider.calls) == ("dun", 0)
    assert engine.approve(run).state == "succeeded" and recorded(provider) == names(2)


def test_an_amount_that_only_a_result_tells_is_asked_about_at_its_own_stage(engine, provider):
    args = {"payment_intent": "{{nodes.charge.id}}", "amount_cents": "{{nodes.charge.amount_cents}}"}
    back = {"id": "back", "type": "effect", "action_id": "stripe.refund_create", "args": args}
    run = engine.run(flow(dunning(nodes=[stage(charge()), back, RECORD])), rows=customers(3))
    seen = engine.hold(run, "overrun").document
    assert (seen["node"], seen["requested"], provider.refunds) == ("dun/back", usd(3, 15_000), [])
    run = engine.approve(run, exclude=[1])
    assert (states(run), recorded(provider)) == (["done", "skipped", "done"], ["cus_0", "cus_2"])


def test_a_settling_item_is_parked_and_goes_on_when_it_has_settled(engine, provider):
    failing(provider, cus_1="pending")
    run = engine.run(flow(dunning()), rows=customers(3))
    assert (run.state, states(run)) == ("running", ["done", "waiting", "done"])
    provider.settle(next(made["id"] for made in provider.payments if made["status"] == "processing"), "succeeded")
    assert engine.work_ahead(run).state == "succeeded" and recorded(provider) == names(3)


def test_an_item_in_doubt_is_asked_about_after_the_others_have_finished(engine, provider):
    failing(provider, paid_cus_0="drop")
    last = stage(hook(), id="last", body={"told": "{{ctx.item.customer}}"})
    run = engine.work_ahead(engine.run(flow(dunning(nodes=[stage(charge()), RECORD, last])), rows=customers(2)))
    assert told(provider) == ["cus_1"]
    run = engine.approve(run, outcomes=dict.fromkeys(engine.hold(run, "unknown_outcome").doubts, "happened"))
    assert (run.state, told(provider)) == ("succeeded", names(2))


def test_a_second_run_with_the_once_key_does_only_what_is_missing(engine, provider):
    workflow = flow(dunning(once_key="{{ctx.item.customer}}"))
    failing(provider, paid_cus_1="decline")
    engine.run(workflow, rows=customers(2))
    failing(provider)
    run = engine.submit(workflow, rows=customers(3))
    assert [node["count"]["value"] for node in run.stored("plan")["nodes"]] == [1, 2, 3]
    assert engine.approve(run).state == "succeeded" and engine.charged() == names(3)
    assert sorted(body["payment"] for body in provider.hooks) == sorted(made["id"] for made in provider.charges)


@pytest.mark.parametrize(("tolerated", "state"), [(None, "held"), (80, "succeeded"), (10, "held")])
def test_tolerated_failures_sets_how_many_refusals_trip_the_breaker(engine, provider, tolerated, state):
    failing(provider, **dict.fromkeys(names(70), "decline"))
    run = engine.run(flow(dunning(tolerated_failures=tolerated)), rows=customers(200))
    assert run.state == state


def test_our_own_faults_are_never_tolerated(engine, provider):
    provider.fault = lambda *_: "401"
    assert engine.hold(engine.run(flow(dunning(tolerated_failures=100)), rows=customers(200)), "failures")


def test_transforms_conditions_fan_outs_and_subworkflows_are_for_each_item(engine, provider):
    total = {"id": "total", "type": "transform", "input_from": "{{ctx.item.lines}}", "code": "output = sum(input)"}
    pay = stage(charge(args={"amount_cents": "{{nodes.total.output}}"}), cond="{{nodes.total.output}} > 0")
    line = hook("{{ctx.item.lines}}", id="line", parent="charge", cond="{{ctx.subitem}} > 1")
    line["body"] = {"line": "{{ctx.subitem}}", "of": "{{ctx.item.customer}}"}
    inner = flow(hook("{{ctx.sent}}", body={"told": "{{ctx.who}}", "got": "{{ctx.item.received}}"}))
    inputs = {"who": "{{ctx.item.customer}}", "sent": "{{nodes.line.items}}"}
    inner["nodes"][0]["for_each_max_size"] = 2
    sub = {"id": "sub", "type": "subworkflow", "parent": "line", "workflow": inner, "inputs": inputs}
    rows = [row | {"lines": lines} for row, lines in zip(customers(3), ([100, 1, 100], [], [50]), strict=True)]
    run = engine.submit(flow(dunning(nodes=[total, pay, line, sub], once_key="{{ctx.item.customer}}")), rows=rows)
    assert engine.hold(run).document["requested"] == usd(2 + 3 + 4, 251)
    assert engine.approve(run).state == "succeeded"
    lines = sorted((body["of"], body["line"]) for body in provider.hooks if "line" in body)
    assert lines == [("cus_0", 100), ("cus_0", 100), ("cus_2", 50)] and told(provider) == ["cus_0", "cus_0", "cus_2"]


def test_a_retry_sends_only_the_missing_calls_of_an_inner_fan_out(engine, provider):
    lines = hook("{{ctx.item.to}}", id="lines", body={"told": "{{ctx.subitem}}"})
    failing(provider, told_b="401")
    run = engine.run(flow(dunning(nodes=[lines, stage(charge())])), rows=customers(1, to=["a", "b", "c"]))
    assert (states(run), provider.charges) == (["failed"], [])
    failing(provider)
    assert (engine.retry(run).state, told(provider), engine.charged()) == ("succeeded", ["a", "b", "c"], ["cus_0"])


def test_a_row_that_is_wrong_in_any_stage_refuses_a_submitted_list(engine):
    tell = TELL | {"body": {"told": "{{errors.charge.code}} for {{ctx.item.email}}"}}
    with pytest.raises(Invalid, match=r'node "dun/tell", item 2, body.told: \{\{ctx.item.email\}\} is not there'):
        engine.submit(flow(dunning(nodes=[stage(charge()), tell])), rows=[*customers(1, email="a"), *customers(1)])


def test_bad_rows_of_a_fetched_list_ask_before_any_write_and_are_left_out_everywhere(engine, provider):
    tell = TELL | {"body": {"told": "{{errors.charge.code}} for {{ctx.item.email}}"}}
    provider.rows = [*customers(2, email="a"), {"customer": "cus_2"}]
    run = engine.run(flow(FETCH, dunning(FETCHED, for_each_max_size=5, nodes=[stage(charge()), tell])))
    hold = engine.hold(run, "checkpoint")
    assert ([row["index"] for row in hold.bad_rows], hold.document["requested"]) == ([2], usd(4, 10_000))
    assert (engine.approve(run).state, engine.charged()) == ("partial", names(2))


@pytest.mark.parametrize("look_first", [False, True])
@pytest.mark.parametrize("in_each", [False, True])
def test_a_bad_fetched_row_asks_once_and_a_retry_leaves_it_out_too(engine, provider, look_first, in_each):
    provider.rows = priced(700, 0, 900, "n/a")
    failing(provider, cus_2="401")
    pay = charge(bound=9, args=PER_ROW)
    node = dunning(FETCHED, nodes=[stage(pay)], for_each_max_size=9) if in_each else pay
    run = engine.work(api.submit(flow(FETCH, node), {}, submitter="author", look_first=look_first))
    if not look_first:
        run = engine.approve(run, ceilings={"dun/charge" if in_each else "charge": usd(9, 9000)})
    hold = engine.hold(run, "plan" if look_first else "checkpoint")
    assert [row["index"] for row in hold.bad_rows] == [1, 3] and hold.document["requested"] == usd(2, 1600)
    run = engine.approve(run)
    failing(provider)
    run = engine.retry(run)
    assert (run.state, run.spent) == ("partial", {"USD": 1600})


def test_a_fan_outs_condition_is_tested_for_each_item_and_those_that_fail_it_are_not_counted(engine):
    run = engine.submit(flow(charge("{{ctx.rows}}", args=PER_ROW, cond="{{ctx.item.cents}} > 0")), rows=priced(7, 0, 9))
    assert engine.hold(run).document["requested"] == usd(2, 16)
    assert (engine.approve(run).state, engine.charged()) == ("succeeded", ["cus_0", "cus_2"])


def test_cancelling_ends_every_item_and_an_undo_takes_back_what_was_done(engine, provider):
    run = engine.submit(flow(dunning()), rows=customers(3))
    run = engine.approve(run, parts={"dun": {"limit": {"items": 1}, "rest": "ask"}})
    run = engine.work(api.cancel(run.id, by="author"))
    assert (run.state, states(run)) == ("cancelled", ["done", "skipped", "skipped"])
    assert engine.approve(engine.undo(run)).state == "succeeded" and len(provider.refunds) == 1


def test_a_rejected_plan_leaves_no_item_waiting(engine):
    run = engine.submit(flow(dunning()), rows=customers(2))
    api.refuse(engine.hold(run), by="approver")
    assert states(engine.work(run)) == ["skipped"] * 2


def test_a_repeat_that_is_skipped_is_skipped_in_every_stage(engine, provider, settings):
    settings.PLANPIN_REPEAT_DAYS = 7
    engine.run(flow(dunning()), rows=customers(1))
    engine.approve(engine.submit(flow(dunning()), rows=customers(2)), repeats="skip")
    provider.rows = customers(3)
    run = engine.run(flow(FETCH, dunning(FETCHED, for_each_max_size=5)))
    assert engine.hold(run, "checkpoint").repeats == Size(2, {"USD": 10_000})
    run = engine.approve(run, repeats="skip")
    assert run.ended and engine.charged() == recorded(provider) == names(3)


def test_a_lowered_amount_stays_lowered_in_a_retry(engine, provider):
    provider.rows = customers(3)
    failing(provider, cus_1="401")
    run = engine.run(flow(FETCH, dunning(FETCHED, for_each_max_size=1)))
    assert engine.hold(run).findings["lists"]["dun/charge"]["count"] == 3
    run = engine.approve(run, amend={"dun/charge": {"1": 100}}, exclude=[2])
    assert run.pins.last().document["allowances"]["dun/charge"]["spend"] == {"USD": 5100}
    failing(provider)
    assert engine.retry(run).spent == {"USD": 5100}


def test_an_altered_item_breaks_the_seal(engine, provider):
    run = engine.grant(engine.submit(flow(dunning()), rows=customers(1)))
    EachItem.objects.update(row={"customer": "cus_other"})
    assert "seal is broken" in engine.work(run).error and not provider.hooks


def test_erasing_a_run_erases_its_items(engine):
    run = engine.run(flow(dunning()), rows=customers(1))
    api.erase(run.id, by="admin")
    assert [(item.row, item.notes) for item in EachItem.objects.all()] == [({}, {})] and Run.objects.get().erased_at


def test_a_key_that_a_plain_fan_out_or_a_backup_card_has_sent_is_not_sent_by_an_each(engine, provider):
    key, backup = "{{ctx.item.customer}}", {"amount_cents": 5000, "payment_method": "pm_backup"}
    workflow = flow(
        dunning(once_key=key, nodes=[stage(charge()), stage(charge(args=backup), id="b", if_refused="charge")])
    )
    engine.run(flow(charge("{{ctx.rows}}", once_key=key)), rows=customers(1))
    provider.fault = lambda _, params: "decline" if params["payment_method"] == "pm_card_visa" else None
    assert states(engine.run(workflow, rows=customers(2))) == ["done", "handled"]
    failing(provider)
    assert engine.work(engine.submit(workflow, rows=customers(2))).ended, "with nothing to send, nobody is asked"
    assert engine.charged() == names(2)


def test_a_bounce_fails_its_item_and_a_retry_sends_only_that_write_again(engine, provider):
    provider.add_payment("pi_1", 500)
    back = {"id": "back", "type": "effect", "action_id": "stripe.refund_create"}
    back["args"] = {"payment_intent": "pi_1", "amount_cents": 500}
    run = engine.run(flow(dunning(nodes=[back, stage(hook())])), rows=customers(1))
    provider.bounce(provider.refunds[0]["id"])
    run = engine.work_ahead(run, 2 * 86_400)
    assert (run.state, states(run)) == ("partial", ["failed"])
    run = engine.retry(run)
    run = engine.approve(run, "drift") if run.open_hold else run
    assert (run.state, run.spent, len(provider.hooks)) == ("succeeded", {"USD": 500}, 1)


def test_a_budget_that_only_a_later_stage_would_pass_holds_before_the_first_write(engine, provider):
    Budget.objects.create(name="Hooks", scope="connection", target="crm", period="day", limit=2)
    later = [{"id": "sum", "type": "transform", "input_from": "{{nodes.dun.items}}", "code": "output = len(input)"}]
    later += [charge([{"customer": "cus_a"}], id="one"), stage(hook(), id="all", body={"n": "{{nodes.sum.output}}"})]
    run = engine.run(flow(dunning(), *later), rows=customers(3))
    assert (engine.hold(run).kind, provider.calls) == ("budget", 0)
    assert engine.approve(run).state == "succeeded" and provider.hooks[-1] == {"n": 3}


def test_an_undo_goes_item_by_item_from_the_last_stage(engine, provider):
    fee = stage(charge(args={"amount_cents": 100}), id="fee")
    run = engine.run(flow(dunning(nodes=[stage(charge()), fee])), rows=customers(2))
    stuck = next(made["id"] for made in provider.charges if (made["customer"], made["amount"]) == ("cus_0", 100))
    provider.fault = lambda _, params: "401" if params.get("payment_intent") == stuck else None
    undo = engine.approve(engine.undo(run))
    assert (undo.state, [made["amount"] for made in provider.refunds]) == ("partial", [100, 5000])
    failing(provider)
    assert engine.retry(undo).spent == {"USD": 10_200}


def test_a_handler_that_pays_nothing_leaves_the_key_free_for_a_later_run(engine, provider):
    workflow = flow(dunning(once_key="{{ctx.item.customer}}"))
    failing(provider, cus_0="decline")
    engine.run(workflow, rows=customers(1))
    failing(provider)
    assert (engine.run(workflow, rows=customers(1)).state, engine.charged()) == ("succeeded", ["cus_0"])


def test_a_fallback_and_its_fee_are_both_sent_under_one_once_key(engine, provider):
    backup = stage(charge(args={"amount_cents": 5000, "payment_method": "pm_backup"}), id="b", if_refused="charge")
    fee = stage(charge(args={"amount_cents": 100, "payment_method": "pm_backup"}), id="fee", parent="b")
    provider.fault = lambda _, params: "decline" if params["payment_method"] == "pm_card_visa" else None
    workflow = flow(dunning(once_key="{{ctx.item.customer}}", nodes=[stage(charge()), backup, fee]))
    run = engine.run(workflow, rows=customers(1))
    assert (states(run), run.spent) == (["handled"], {"USD": 5100})


@pytest.mark.parametrize("in_each", [False, True])
def test_a_fresh_row_that_is_wrong_stops_a_retry_and_one_that_owes_nothing_is_left_out(engine, provider, in_each):
    provider.rows = priced(700, 900, "n/a")
    failing(provider, cus_0="401", cus_1="401")
    pay = charge(bound=9, args=PER_ROW)
    node = dunning(FETCHED, nodes=[stage(pay)], for_each_max_size=9) if in_each else pay
    run = engine.approve(engine.work(api.submit(flow(FETCH, node), {}, submitter="author", look_first=True)))
    failing(provider)
    provider.rows = customers(2, renamed=700)
    run = engine.retry(run)
    assert "could not be read again" in run.error and not provider.charges
    provider.rows = priced(0, 900, "n/a")
    run = engine.retry(run)
    assert (run.error, run.tally["failed"], run.spent) == ("", 0, {"USD": 900})


@pytest.mark.parametrize("again", [5000, 100])
def test_a_lowered_write_is_known_to_later_runs_as_it_was_asked_and_as_it_was_sent(engine, provider, settings, again):
    settings.PLANPIN_REPEAT_DAYS = 7
    keyed, plain = flow(charge("{{ctx.rows}}", args=PER_ROW, once_key="k")), flow(charge("{{ctx.rows}}", args=PER_ROW))
    engine.approve(engine.submit(keyed, rows=priced(5000)), amend={"charge": {"0": 100}})
    assert engine.hold(engine.submit(plain, rows=priced(again))).repeats == Size(1, {"USD": again})
    run = engine.work(engine.submit(keyed, rows=priced(again)))
    assert (run.state, run.effects.get().reason, len(provider.charges)) == ("succeeded", "already_sent", 1)


def test_an_amount_that_is_lowered_to_a_repeat_is_asked_about(engine, provider, settings):
    settings.PLANPIN_REPEAT_DAYS = 7
    workflow = flow(charge("{{ctx.rows}}", args=PER_ROW))
    engine.run(workflow, rows=priced(100))
    run = engine.approve(engine.submit(workflow, rows=priced(5000)), amend={"charge": {"0": 100}})
    assert (engine.hold(run, "checkpoint").repeats.count, len(provider.charges)) == (1, 1)
    assert engine.approve(run, repeats="send").spent == {"USD": 100}


def test_a_fallback_that_has_passed_its_gate_is_held_if_another_run_pays_first(engine, provider, settings):
    settings.PLANPIN_REPEAT_DAYS, provider.retry_after = 7, "30"
    provider.fault = lambda number, params: {1: "decline", 2: "429"}.get(number)
    backup = charge(args={"amount_cents": 5000, "payment_method": "pm_backup"})
    stages = [stage(charge()), stage(backup, id="backup", if_refused="charge")]
    workflow = flow({"id": "bill", "type": "each", "for_each": "{{ctx.rows}}", "nodes": stages})
    first = api.pause(engine.run(workflow, rows=customers(1)).id, by="author")
    assert engine.work_ahead(engine.run(workflow, rows=customers(1)), 90).state == "succeeded"
    first = engine.work_ahead(api.resume(first.id, by="author"), 90)
    assert engine.charged() == names(1) and engine.hold(first, "checkpoint").repeats.count == 1


def test_a_handler_reads_the_providers_own_message(engine, provider):
    tell = TELL | {"body": {"told": "{{errors.charge.message}}"}}
    failing(provider, cus_0="decline")
    run = engine.run(flow(dunning(nodes=[stage(charge()), tell])), rows=customers(1))
    assert told(provider) == ["Your card was declined."]
    api.erase(run.id, by="admin")
    assert "declined." not in str(list(run.effects.values()))


def test_a_budget_holds_before_the_first_write_for_an_each_whose_list_is_yet_to_be_stored(engine, provider):
    Budget.objects.create(name="Cards", scope="connection", target="stripe", period="day", limit=9000, currency="USD")
    provider.rows = customers(2)
    run = engine.run(flow(FETCH, stage(hook(), body={"n": 1}), dunning(FETCHED, for_each_max_size=5)))
    assert (engine.hold(run).kind, provider.hooks, provider.charges) == ("budget", [], [])
    assert engine.approve(run).state == "succeeded" and engine.charged() == recorded(provider) == names(2)


def test_a_worker_gives_way_while_it_stores_a_long_list(engine, provider, monkeypatch):
    monkeypatch.setattr(each_list, "CHUNK", 2)
    provider.rows = customers(5)
    run = engine.grant(engine.submit(flow(FETCH, dunning(FETCHED, for_each_max_size=5))))
    for stored in (2, 4):
        advance(RunLease.take(run.id, should_yield=EachItem.objects.exists))
        assert EachItem.objects.count() == stored
    assert engine.work(run).state == "succeeded" and engine.charged() == names(5)
