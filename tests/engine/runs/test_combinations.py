"""Features that are each simple, met together."""

from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.actions.protocol import ActionClass
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Money, Size
from engine.ledger import effects, ending
from engine.models import Connection, Effect
from engine.store import crash_points
from tests.support.flows import FETCH, charge, customers, flow, hook

pytestmark = pytest.mark.usefixtures("no_naps")
CHARGE = charge("{{ctx.rows}}")


def fault_for(customer, fault):
    return lambda number, params: fault if params.get("customer", params.get("to")) == customer else None


def swap_secret(name):
    Connection.objects.filter(name=name).update(encrypted_secret=api.encrypt_secret("sk_live_other"))


def test_an_unset_secret_hides_no_other_drift_and_is_never_sealed(engine, provider, monkeypatch):
    monkeypatch.setenv("CRM_SECRET", "token")
    engine.connect("crm", "http", secret_env="CRM_SECRET")
    run = engine.grant(engine.submit(flow(FETCH, CHARGE), rows=customers(1)))
    monkeypatch.delenv("CRM_SECRET")
    swap_secret("stripe")
    unset, swapped = engine.hold(engine.work(run), "drift").document["details"]["changes"]
    assert "CRM_SECRET" in unset and '"stripe" has another secret' in swapped
    engine.grant(run)
    monkeypatch.setenv("CRM_SECRET", "token")
    assert engine.work(run).state == "succeeded"


def test_a_pin_under_a_standing_approval_expires_with_it(engine):
    bounds = {"ceilings": {"charge": Size(1, {"USD": 5000})}, "budget": Size(9, {"USD": 9999}), "period": "day"}
    soon = timezone.now() + timedelta(minutes=1)
    standing = api.request_standing(
        flow(CHARGE), name="a", requester="author", submitters=["author"], expires_at=soon, **bounds
    )
    api.sign_standing(standing, approvers=[api.Approver("approver", timezone.now(), "page")])
    pin = engine.submit(flow(CHARGE), rows=customers(1)).pins.get()
    assert pin.document["expires_at"] == standing.document["expires_at"]


def test_a_plan_says_why_nothing_is_left_to_send(engine):
    workflow = flow(hook(once_key="{{ctx.item.customer}}"))
    engine.run(workflow, rows=customers(2))
    plan = engine.submit(workflow, rows=customers(2)).stored("plan")
    assert any("2 of its items had their once_key sent before" in warning for warning in plan["warnings"])


def test_waiting_for_a_once_key_does_not_delay_the_question_that_would_free_it(engine, provider):
    provider.fault = fault_for("cus_0", "drop")
    run = engine.work_ahead(engine.run(flow(hook(once_key="same")), rows=customers(1) * 2), 60)
    [effect] = engine.hold(run, "unknown_outcome").document["details"]["effects"]
    run = engine.work_ahead(engine.grant(run, outcomes={effect: "happened"}))
    assert (run.state, run.tally["skipped"], len(provider.hooks)) == ("succeeded", 1, 1)


def test_rejecting_the_breaker_still_puts_its_doubt_to_a_person(engine, provider):
    provider.fault = lambda number, body: "drop"
    run = engine.work_ahead(engine.run(flow(hook()), rows=customers(200)))
    api.refuse(engine.hold(run, "failures"), by="approver")
    sent = len(provider.hooks)
    details = engine.hold(engine.work_ahead(run), "unknown_outcome").document["details"]
    assert (len(details["effects"]), details["may_resend"]) == (sent, False)
    run = engine.approve(run, outcomes=dict.fromkeys(details["effects"], "happened"))
    assert (run.state, run.error, run.tally["succeeded"]) == ("partial", "Rejected by approver.", sent)
    assert len(provider.hooks) == sent


def test_approving_the_loss_of_a_connection_fails_the_run_by_name(engine):
    run = engine.grant(engine.submit(flow(CHARGE), rows=customers(1)))
    Connection.objects.filter(name="stripe").delete()
    run = engine.approve(engine.work(run), "drift")
    assert (run.state, '"stripe" has been removed' in run.error) == ("failed", True)


def test_an_action_that_changes_its_price_sends_nothing_that_was_frozen_at_the_old_one(engine, provider, monkeypatch):
    run = engine.grant(engine.submit(flow(CHARGE), rows=customers(1)))
    action = type(api.catalog().get("stripe.charge_create"))
    monkeypatch.setattr(action, "version", "dearer")
    monkeypatch.setattr(action, "price", lambda *args: Money(9_999, "USD"))
    assert (engine.work(run).state, provider.calls) == ("failed", 0)


@pytest.fixture
def settling(engine, provider):
    """A run held after a canary of one charge, which is settling, with five more waiting."""
    provider.fault = fault_for("cus_0", "pending")
    run = engine.submit(flow(FETCH, CHARGE), rows=customers(6))
    return engine.approve(run, parts={"charge": {"limit": {"count": 1}, "rest": "ask"}})


@pytest.mark.parametrize("swapped", ["crm", "stripe"])
def test_a_cancelled_run_follows_its_settling_charge_whatever_has_changed(
    engine, provider, settling, swapped, monkeypatch
):
    monkeypatch.setattr(effects, "SKIP_CHUNK", 2)
    monkeypatch.setattr(ending, "SKIP_CHUNK", 2)
    api.cancel(settling.id, by="author")
    swap_secret(swapped)
    provider.settle(provider.payments[0]["id"], "succeeded")
    with time_machine.travel(timezone.now() + timedelta(minutes=1), tick=True):
        run = engine.work_ahead(settling)
    assert (run.state, run.spent, run.tally["pending"], run.tally["skipped"]) == ("cancelled", {"USD": 5000}, 0, 5)


def test_a_broken_seal_does_not_stop_other_calls_being_followed(engine, provider, settling):
    engine.grant(settling)
    Effect.objects.filter(index=3).update(amount=1)
    assert engine.work(settling).state == "failed"
    provider.settle(provider.payments[0]["id"], "succeeded")
    assert engine.work_ahead(settling).spent == {"USD": 5000}


@pytest.mark.parametrize(("days", "state"), [(4, "running"), (31, "held")])
def test_a_slow_settlement_outlasts_its_pin_but_not_a_month(engine, provider, days, state):
    provider.fault = fault_for("cus_0", "pending")
    run = engine.run(flow(CHARGE), rows=customers(1))
    with time_machine.travel(timezone.now() + timedelta(days=days), tick=True):
        run = engine.work(run)
        assert run.state == state
        if state == "held":
            assert engine.hold(run).kind == "unknown_outcome"
        else:
            provider.settle(provider.payments[0]["id"], "succeeded")
            assert (engine.work_ahead(run, 86_400).state, run.pins.count()) == ("succeeded", 1)


def test_an_undo_warns_that_the_account_may_have_changed(engine):
    run = engine.run(flow(CHARGE), rows=customers(1))
    swap_secret("stripe")
    assert any("another secret" in warning for warning in engine.undo(run).source.plan["warnings"])


def test_a_part_on_the_plan_cannot_take_away_a_nodes_own_checkpoint(engine):
    run = engine.submit(flow(CHARGE | {"approval": "require_human"}), rows=customers(2))
    with pytest.raises(Invalid, match="checkpoint of its own"):
        engine.grant(run, parts={"charge": {"limit": {"count": 1}}})


def test_a_token_in_a_connections_path_stays_out_of_receipts(engine):
    engine.connect("crm", "http", "/token-in-path")
    assert "token-in-path" not in "".join(api.receipt_lines(engine.work(engine.submit(flow(FETCH)))))


def test_a_call_in_doubt_is_not_resent_at_a_price_that_no_longer_holds(engine, provider, monkeypatch):
    provider.fault = fault_for("cus_0", "drop")
    run = engine.run(flow(CHARGE), rows=customers(1))
    action, calls = type(api.catalog().get("stripe.charge_create")), provider.calls
    monkeypatch.setattr(action, "version", "dearer")
    monkeypatch.setattr(action, "price", lambda *args: Money(9_999, "USD"))
    run = engine.approve(engine.work_ahead(run, 10), "drift")
    [effect] = engine.hold(run, "unknown_outcome").document["details"]["effects"]
    with pytest.raises(Conflict, match="no longer have the class or price"):
        engine.grant(run, outcomes={effect: "resend"})
    assert (engine.approve(run, outcomes={effect: "happened"}).state, provider.calls) == ("succeeded", calls)


def test_a_read_that_has_become_a_write_is_held_when_the_pin_expires(engine, provider, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(type(api.catalog().get("stripe.charge_create")), "action_class", ActionClass.READ)
        run = engine.grant(engine.submit(flow(FETCH, charge(bound=1))))
    provider.rows = customers(1)
    engine.grant(engine.approve(engine.work(run), "drift"), "overrun")
    commits = iter(range(200))  # a worker that would go round for ever fails the test instead
    monkeypatch.setattr(crash_points, "on_reach", lambda point: next(commits))
    with time_machine.travel(timezone.now() + timedelta(days=4), tick=True):
        assert (engine.hold(engine.work(run)).kind, provider.calls) == ("drift", 0)


def test_an_undo_after_a_late_settlement_refunds_only_that_payment(engine, provider):
    provider.fault = fault_for("cus_1", "pending")
    run = api.cancel(engine.run(flow(CHARGE), rows=customers(2)).id, by="author")
    first = engine.approve(engine.undo(run))
    provider.settle(next(p["id"] for p in provider.payments if p["customer"] == "cus_1"), "succeeded")
    engine.work_ahead(run)
    second = engine.approve(engine.undo(run))
    assert (first.spent, second.spent, len(provider.refunds)) == ({"USD": 5000}, {"USD": 5000}, 2)
    assert engine.undo(run) == second


def test_a_second_undo_waits_for_a_refund_that_the_first_left_in_doubt(engine, provider):
    run = engine.run(flow(CHARGE), rows=customers(1))
    provider.fault = lambda number, params: "drop"
    first = engine.approve(engine.undo(run))
    provider.fault = lambda number, params: None
    swap_secret("stripe")
    api.cancel(first.id, by="author")
    api.refuse(engine.hold(engine.work_ahead(first, 10), "unknown_outcome"), by="approver")
    second = engine.work_ahead(engine.grant(engine.undo(run)), 20)
    assert (second.state, len(provider.refunds)) == ("running", 1)
    [effect] = engine.hold(api.reconcile(first.id, by="author")).document["details"]["effects"]
    engine.grant(first, outcomes={effect: "happened"})
    assert (engine.work_ahead(second).tally["skipped"], len(provider.refunds)) == (1, 1)
