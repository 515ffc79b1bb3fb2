"""A retry meets the nodes after the failure as a first run would: condition, drift and all."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.actions.protocol import ActionClass, Failed
from engine.actions.stripe.payments import Charge
from engine.core.errors import Conflict
from engine.core.sizes import Money, Size
from engine.models import Effect
from engine.store import crash_points
from tests.support.flows import FETCH, charge, customers, flow, hook, usd

CHARGE = charge("{{ctx.rows}}")
WAIT = {"id": "wait", "type": "wait", "seconds": 60}
NEEDS_THE_SECOND = hook(body={"paid": "by {{nodes.charge.items.1.id}}"})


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
    run = engine.work(api.retry(run.id, by="author"))
    assert (provider.hooks, run.state, "cannot be compared" in run.error) == ([], "failed", True)


def test_a_node_that_failed_for_want_of_an_item_starts_afresh(engine, provider):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, NEEDS_THE_SECOND), rows=customers(2))
    assert run.state == "failed"
    provider.fault = declining()
    run = engine.work(api.retry(run.id, by="author"))
    assert (len(provider.hooks), run.state, run.error) == (2, "succeeded", "")


def test_a_retry_does_not_send_items_at_a_price_that_no_longer_holds(engine, provider, monkeypatch):
    provider.fault = lambda number, params: "decline" if params.get("to") == "cus_0" else None
    run = engine.run(flow(hook(), WAIT, CHARGE), rows=customers(2))
    change_the_charge(monkeypatch)
    assert engine.work_ahead(run).state == "failed"
    run = engine.work(api.retry(run.id, by="author"))
    if run.state == "held":
        run = engine.work_ahead(engine.grant(run, "drift"))
    assert (provider.charges, run.state, "no longer have the class or price" in run.error) == ([], "failed", True)


def test_a_node_that_had_failed_is_held_when_the_pin_expires(engine, provider, no_spinning):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, NEEDS_THE_SECOND), rows=customers(2))
    assert run.state == "failed"
    provider.fault = lambda number, params: "pending"
    run = engine.work(api.retry(run.id, by="author"))
    provider.settle(provider.payments[-1]["id"], "succeeded")
    with time_machine.travel(timezone.now() + timedelta(days=4), tick=True):
        assert (engine.hold(engine.work(run)).kind, provider.hooks) == ("drift", [])


@pytest.fixture
def cancelled_before_filling_in(engine, provider):
    """Each of two fan-outs had a failure. The retry is cancelled before it comes to the second."""
    again = charge("{{nodes.charge.items}}", 3, {"customer": "again", "amount_cents": 100}, id="again")
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_0" or number == 4 else None
    run = engine.run(flow(CHARGE, again), rows=customers(3))
    assert engine.charged() == ["again", "cus_1", "cus_2"]
    api.retry(run.id, by="author")
    return api.cancel(run.id, by="author")


def test_a_cancelled_retry_leaves_nothing_pending(engine, cancelled_before_filling_in, no_spinning):
    run = engine.work(cancelled_before_filling_in)
    assert (run.tally["pending"], run.tally["skipped"], run.due_at) == (0, 2, None)


def test_the_undo_of_a_cancelled_retry_covers_every_charge(cancelled_before_filling_in):
    assert api.undo(cancelled_before_filling_in.id, by="author").source.plan["count"]["value"] == 3


def test_erasing_a_cancelled_retry_reaches_every_item(engine, cancelled_before_filling_in, no_spinning):
    api.erase(engine.work(cancelled_before_filling_in).id, by="admin")
    assert [effect.args for effect in Effect.objects.all()] == [{}] * 7


def test_drift_that_was_approved_after_a_failure_does_not_bless_its_old_price(engine, provider, monkeypatch):
    provider.fault = declining("cus_1")
    run = engine.run(flow(CHARGE, WAIT), rows=customers(2))
    change_the_charge(monkeypatch)
    run = engine.work_ahead(engine.grant(engine.work_ahead(run), "drift"))
    provider.fault = declining()
    with pytest.raises(Conflict, match="no longer have the class or price"):
        api.retry(run.id, by="author")
    assert (engine.work(run).state, engine.charged()) == ("partial", ["cus_0"])


def test_a_read_that_has_become_a_write_is_not_retried_past_the_meter(engine, provider, monkeypatch):
    provider.fault = declining("cus_0")
    with monkeypatch.context() as patch:
        patch.setattr(Charge, "action_class", ActionClass.READ)
        run = engine.run(flow(CHARGE, WAIT), rows=customers(1))
    run = engine.work_ahead(engine.grant(engine.work_ahead(run), "drift"))
    provider.fault = declining()
    with pytest.raises(Conflict, match="no longer have the class or price"):
        api.retry(run.id, by="author")


@pytest.mark.parametrize(("unlucky", "charged"), [((), ["cus_0"]), (("cus_0",), ["backup"])])
def test_a_failed_fallback_is_retried_only_while_its_condition_holds(engine, provider, unlucky, charged):
    args = {"customer": "backup", "amount_cents": 5000}
    fallback = charge("{{ctx.rows}}", args=args, id="fallback", cond="{{nodes.charge.items.0}} == null")
    provider.fault = declining("cus_0", "backup")
    run = engine.run(flow(CHARGE, fallback), rows=customers(1))
    assert run.tally["failed"] == 2
    provider.fault = declining(*unlucky)
    engine.work(api.retry(run.id, by="author"))
    assert engine.charged() == charged


def test_a_node_whose_condition_no_longer_holds_keeps_what_it_had_sent(engine, provider):
    args = {"customer": "backup {{ctx.item.customer}}", "amount_cents": 5000}
    fallback = charge("{{ctx.rows}}", args=args, id="fallback", cond="{{nodes.charge.items.0}} == null")
    provider.fault = declining("cus_0", "backup cus_0")
    thank = hook("{{nodes.fallback.items}}", for_each_max_size=2)
    run = engine.run(flow(CHARGE, fallback, thank), rows=customers(2))
    provider.fault = declining()
    run = engine.work(api.retry(run.id, by="author"))
    assert (engine.charged(), provider.hooks) == (["cus_0", "cus_1", "backup cus_1"], [{"to": "backup cus_1"}])
    assert [(step.state, step.list_length) for step in run.steps.all()] == [("done", 2)] * 3


def test_a_sub_workflows_own_currency_is_no_change_of_price(engine, provider, monkeypatch):
    sub = {"id": "sub", "type": "subworkflow", "workflow": flow(CHARGE, currency="EUR")}
    provider.fault = declining("cus_0")
    run = engine.grant(engine.submit(flow(sub | {"inputs": {"rows": "{{ctx.rows}}"}}), rows=customers(1)))
    monkeypatch.setattr(Charge, "version", "reworded")
    run = engine.approve(engine.work(run), "drift")
    provider.fault = declining()
    assert engine.work(api.retry(run.id, by="author")).spent == {"EUR": 5000}


def test_a_retry_after_a_canary_sends_nothing_that_was_left_out_or_has_no_room(engine, provider):
    provider.fault = declining("cus_0")
    run = engine.submit(flow(CHARGE), rows=customers(5))
    run = engine.approve(run, parts={"charge": {"limit": {"count": 1}, "rest": "ask"}})
    run = engine.approve(run, "checkpoint", limit={"count": 2}, exclude=[2], rest="skip")
    provider.fault = declining()
    run = engine.work(api.retry(run.id, by="author"))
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
    run = engine.approve(engine.work(api.retry(run.id, by="author")), "drift")
    assert (engine.hold(run).kind, engine.charged()) == ("budget", ["other"])


def test_a_row_that_a_look_missed_needs_its_own_approval_after_a_retry(engine, provider, monkeypatch):
    read = FETCH | {"for_each": "{{ctx.pages}}", "query": {"page": "{{ctx.item}}"}}
    workflow = flow(read, charge("{{nodes.fetch.items}}", args={"customer": "seen", "amount_cents": 100}))
    get = type(api.catalog().get("http.GET"))
    with monkeypatch.context() as patch:
        send = get.send
        patch.setattr(get, "send", lambda *args: Failed("No.") if args[2].key.endswith("-0-0") else send(*args))
        run = engine.work(api.submit(workflow, {"pages": [1, 2]}, submitter="author", look_first=True))
    assert (run.state, run.error) == ("awaiting_approval", "")
    assert engine.approve(run, "plan").state == "partial"
    run = engine.work(api.retry(run.id, by="author"))
    assert (engine.hold(run, "overrun").document["requested"], engine.charged()) == (usd(1, 100), ["seen"])
