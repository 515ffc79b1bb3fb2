from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from engine import api
from engine.core.errors import Invalid
from engine.core.sizes import Size
from engine.models import Budget, Connection, StandingApproval
from tests.support.engine import in_another_thread
from tests.support.flows import FETCH, charge, customers, flow

BILLING = flow(charge("{{ctx.rows}}"))


def budget(scope="connection", target="stripe", currency="USD", limit=15_000):
    return Budget.objects.create(name="Daily", scope=scope, target=target, period="day", currency=currency, limit=limit)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"scope": "workflow", "target": "Test"},
        {"scope": "submitter", "target": "author", "currency": "", "limit": 3},
    ],
)
def test_a_used_up_budget_holds_and_leave_covers_only_the_named_amount(engine, fields):
    shared = budget(**fields)
    run = engine.submit(BILLING, rows=customers(5))
    [share] = api.budget_shares(engine.hold(run))
    assert (share.used, share.wanted * 3) == (0, shared.limit * 5)
    run = engine.approve(run)
    assert engine.charged() == []
    assert engine.hold(run, "budget").document["details"]["amount"] * 3 == shared.limit * 2
    assert engine.approve(run).state == "succeeded"
    assert engine.hold(engine.run(BILLING, rows=customers(1))).kind == "budget"


def test_a_definite_failure_gives_its_share_back(engine, provider):
    shared = budget()
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_0" else None
    run = engine.run(BILLING, rows=customers(3))
    assert (run.state, len(provider.charges), api.budget_used(shared)) == ("partial", 2, 10_000)


def test_a_new_period_starts_afresh(engine):
    budget()
    engine.run(BILLING, rows=customers(3))
    with time_machine.travel(timezone.now() + timedelta(days=1), tick=True):
        assert engine.run(BILLING, rows=customers(3)).state == "succeeded"


def standing(workflow=BILLING, **changes):
    terms = {
        "name": "billing",
        "requester": "author",
        "submitters": ["author"],
        "ceilings": {"charge": Size(3, {"USD": 15_000})},
        "budget": Size(100, {"USD": 25_000}),
        "period": "month",
        "expires_at": timezone.now() + timedelta(days=30),
    }
    made = api.request_standing(workflow, **terms | changes)
    api.sign_standing(made, approvers=[api.Approver("approver", timezone.now(), "page")])
    return made


def test_a_standing_approval_runs_unattended_until_its_budget_is_used(engine, provider):
    standing()
    run = engine.work(engine.submit(BILLING, rows=customers(3)))
    pin = run.pins.get().document
    assert (run.state, pin["basis"], pin["approvals"][0]["name"]) == ("succeeded", "standing", "approver")
    assert engine.hold(engine.work(engine.submit(BILLING, rows=customers(3)))).kind == "budget"
    assert len(provider.charges) == 3


def test_a_fetched_list_beyond_a_standing_approval_holds_as_usual(engine, provider):
    fetching = flow(FETCH, charge())
    standing(fetching)
    provider.rows = customers(4)
    assert (engine.hold(engine.work(engine.submit(fetching))).kind, provider.calls) == ("overrun", 0)


def widen():
    made = StandingApproval.objects.get()
    made.document["submitters"].append("other")
    made.save()


@pytest.mark.parametrize(
    ("before", "workflow", "submitter", "rows"),
    [
        (None, BILLING, "author", 4),
        (None, BILLING, "other", 1),
        (None, flow(charge("{{ctx.rows}}", args={"amount_cents": 4000})), "author", 1),
        (widen, BILLING, "other", 1),
        (lambda: Connection.objects.update(encrypted_secret=api.encrypt_secret("sk_live")), BILLING, "author", 1),
        (lambda: api.close_standing(StandingApproval.objects.get(), by="approver"), BILLING, "author", 1),
    ],
    ids=["too large", "another submitter", "another version", "altered", "another account", "revoked"],
)
def test_a_standing_approval_covers_only_what_was_signed(engine, provider, before, workflow, submitter, rows):
    standing()
    if before:
        before()
    run = engine.work(engine.submit(workflow, submitter=submitter, rows=customers(rows)))
    assert (run.state, provider.calls) == ("awaiting_approval", 0)


def test_revoking_holds_a_run_that_is_under_way(engine, provider):
    made = standing()
    run = engine.submit(BILLING, rows=customers(1))
    api.close_standing(made, by="approver")
    assert (engine.hold(engine.work(run)).kind, provider.calls) == ("drift", 0)


def test_revoking_stops_a_list_that_is_being_sent(engine, provider):
    engine.connect("stripe", "stripe", concurrency=1)
    made = standing(ceilings={"charge": Size(5, {"USD": 25_000})})

    def revoke_during_the_first_call(number, params):
        if number == 1:
            in_another_thread(lambda: api.close_standing(made, by="approver"))

    provider.fault = revoke_during_the_first_call
    run = engine.work(engine.submit(BILLING, rows=customers(5)))
    assert engine.hold(run, "drift") and run.tally["succeeded"] == len(provider.charges) < 5


def test_a_standing_approval_needs_every_bound(engine):
    with pytest.raises(Invalid) as refused:
        standing(ceilings={"other": Size(1, {"EUR": 1})})
    assert len(refused.value.problems) == 3
