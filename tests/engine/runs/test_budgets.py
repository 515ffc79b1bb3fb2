from datetime import timedelta

import pytest
import time_machine
from django.core.exceptions import ValidationError
from django.utils import timezone

from console.approvals.review import review_of
from console.runs import commands
from console.workflows.saved import save_workflow
from engine import api
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.ledger.budgets import PARTS, Budgets, Draw
from engine.models import Budget, Connection, Installation, PolicyRule
from engine.store.pins import verified_pin
from engine.worker import gate
from tests.engine.runs.test_budgets_and_standing import standing
from tests.support.autonomy import Model, agent, charges, draft, says
from tests.support.engine import names
from tests.support.flows import FETCH, charge, customers, flow, hook, usd
from tests.support.people import team

BILLING = flow(charge("{{ctx.rows}}"))
EUROS = flow(charge("{{ctx.rows}}"), currency="EUR")
TWICE = flow(FETCH, charge(bound=9), charge(bound=9, id="again"))
PRICE = {"currency": "USD", "input_per_million": "2", "output_per_million": "10", "max_output_tokens": 1000}


def budget(limit=15_000, **fields):
    given = {"name": "Cap", "scope": "connection", "target": "stripe", "period": "day", "currency": "USD"} | fields
    return Budget.objects.create(limit=limit, **given)


def set_rates(**rates):
    Installation.objects.update(rates=rates)


def later(**time):
    return time_machine.travel(timezone.now() + timedelta(**time), tick=True)


def refund(**args):
    return {
        "id": "refund",
        "type": "effect",
        "action_id": "stripe.refund_create",
        "args": {"amount_cents": 5000, **args},
    }


@pytest.mark.parametrize("workflow", [TWICE, flow(charge("{{ctx.rows}}"), charge("{{ctx.rows}}", id="again"))])
def test_steps_that_fit_singly_and_not_together_hold_before_the_first_write(engine, provider, workflow):
    budget()
    provider.rows = customers(2)
    run = engine.run(workflow, rows=customers(2))
    hold = engine.hold(run, "budget")
    assert (provider.charges, hold.details.amount, hold.document["later"]) == ([], 5000, {"again": usd(2, 10_000)})
    assert [share.wanted for share in api.budget_shares(hold)] == [20_000]
    assert (engine.approve(run).state, engine.verify(run).spent) == ("succeeded", {"USD": 20_000})


def test_a_step_that_records_each_payment_counts_and_a_bound_does_not(engine, provider):
    budget(5, scope="submitter", target="author", currency="")
    recording = flow(FETCH, charge(bound=99), hook("{{nodes.charge.items}}", for_each_max_size=99, body={"a": 1}))
    provider.rows = customers(3)
    assert (engine.hold(engine.run(recording), "budget").details.amount, provider.charges) == (1, [])
    provider.rows = customers(2)
    assert engine.run(recording).state == "succeeded"


def test_one_approval_covers_every_budget_that_is_short(engine):
    budget(), budget(1, currency="")
    assert engine.approve(engine.run(BILLING, rows=customers(4)), "budget").state == "succeeded"


def test_an_overrun_shows_what_later_steps_need(engine, provider):
    provider.rows = customers(10)
    hold = engine.hold(engine.run(TWICE), "overrun")
    assert hold.document["later"] == {"again": usd(10, 50_000)} and "$1,000.00" in hold.document["reason"]


def test_a_later_list_beyond_a_standing_approval_holds_before_the_first_write(engine, provider):
    ceilings = {"charge": Size(3, {"USD": 15_000}), "again": Size(1, {"USD": 5000})}
    standing(TWICE, ceilings=ceilings)
    provider.rows = customers(2)
    run = engine.work(engine.submit(TWICE))
    assert (engine.hold(run, "overrun").document["node"], provider.charges) == ("again", [])
    assert (engine.approve(run).state, len(provider.charges)) == ("succeeded", 4)


def test_a_budget_lets_its_limit_through_and_no_fraction_more_and_a_lowered_one_nothing(engine):
    def fits(parts):
        return not Budgets(run, [cap]).lacking(Draw(1, parts, "USD"))

    cap, run = budget(5100), engine.run(BILLING, rows=customers(1))
    assert [fits(100 * PARTS), fits(100 * PARTS + 1)] == [True, False]
    cap.limit = 4000
    assert [fits(0), fits(1)] == [True, False]


def test_a_budget_is_given_back_only_what_it_was_charged(engine, provider):
    provider.fault = lambda number, params: "pending" if number == 1 else None
    settling = engine.run(BILLING, rows=customers(1))
    cap = budget()
    engine.run(BILLING, rows=customers(2))
    provider.settle(provider.payments[0]["id"], "canceled")
    assert (engine.work_ahead(settling, 10).tally["failed"], api.budget_used(cap)) == (1, 10_000)


def test_leave_to_exceed_a_budget_is_used_up(engine):
    cap = budget(5000)
    run = engine.approve(engine.run(BILLING, rows=customers(2)), "budget")
    assert run.state == "succeeded"
    assert Budgets(run, [cap], verified_pin(run)).lacking(Draw(1, PARTS, "USD")) == cap


def test_each_reservation_checks_again(engine, monkeypatch):
    budget()
    monkeypatch.setattr(gate, "claim_budgets", lambda lease, step: None)
    run = engine.run(BILLING, rows=customers(5))
    assert (engine.charged(), engine.hold(run, "budget").details.amount) == (names(3), 10_000)


def test_a_hold_lifts_once_its_budget_is_raised_enough(engine):
    shared = budget()
    run = engine.run(BILLING, rows=customers(5))
    for shared.limit, state in [(20_000, "held"), (25_000, "succeeded")]:
        shared.save()
        assert engine.work(run).state == state
    assert (run.holds.filter(kind="budget").get().state, engine.verify(run).spent) == ("cancelled", {"USD": 25_000})


@pytest.mark.parametrize(("period", "still", "free"), [("day", 0, 24), ("2d", 47, 49.1)])
def test_a_hold_lifts_when_its_period_turns(engine, period, still, free):
    budget(period=period)
    engine.run(BILLING, rows=customers(3))
    run = engine.run(BILLING, rows=customers(1))
    for hours, state in [(still, "held"), (free, "succeeded")]:
        with later(hours=hours):
            assert engine.work(run).state == state


def test_another_currency_is_converted_or_held(engine):
    shared = budget()
    held = engine.run(EUROS, rows=customers(1))
    assert "no rate from EUR to USD" in engine.hold(held, "budget").document["reason"]
    assert (engine.approve(held).state, api.budget_used(shared)) == ("succeeded", 0)
    set_rates(EUR="1.10")
    assert (engine.run(EUROS, rows=customers(2)).state, api.budget_used(shared)) == ("succeeded", 11_000)
    assert engine.hold(engine.run(BILLING, rows=customers(1)), "budget").details.amount == 1000


def test_a_currency_with_a_budget_of_its_own_needs_no_rate(engine):
    budget(), budget(5000, currency="EUR")
    assert [engine.run(EUROS, rows=customers(1)).state for _ in range(2)] == ["succeeded", "held"]


def test_a_share_is_given_back_at_the_rate_that_took_it(engine, provider):
    shared = budget()
    set_rates(EUR="1.10")
    provider.fault = lambda number, params: "pending" if params["customer"] == "cus_0" else None
    run = engine.approve(
        engine.submit(EUROS, rows=customers(2)), parts={"charge": {"limit": {"count": 1}, "rest": "ask"}}
    )
    set_rates(EUR="1.50")
    run = engine.approve(run, "checkpoint")
    provider.settle(provider.payments[0]["id"], "canceled")
    assert (engine.work_ahead(run).tally["failed"], api.budget_used(shared)) == (1, 7500)


def test_money_with_no_price_is_not_within_a_money_budget(engine, provider):
    budget(target="crm")
    assert engine.run(flow(hook()), rows=customers(1)).state == "succeeded"
    run = engine.run(flow(hook(body={"amount": "9.00"})), rows=customers(2))
    assert "no price" in engine.hold(run, "budget").document["reason"] and len(provider.hooks) == 1
    assert engine.approve(run).state == "succeeded"


def test_each_recipient_has_a_budget_across_runs_whatever_the_spelling(engine, provider):
    budget(10_000, per="recipient", period="30d")
    assert [engine.run(BILLING, rows=customers(2)).state for _ in range(2)] == ["succeeded"] * 2
    run = engine.run(BILLING, rows=[{"customer": "cus_new"}, {"customer": "CUS_1"}])
    assert "for 1 recipient" in engine.hold(run, "budget").document["reason"] and len(provider.charges) == 4
    assert engine.approve(run).state == "succeeded"
    assert engine.run(BILLING, rows=[{"customer": "cus_other"}] * 3).state == "held"
    [share] = api.plan_shares(run, api.plan(BILLING, {"rows": customers(1)}))
    assert share.budget.per == "recipient"


def test_a_refund_counts_for_the_customer_who_paid(engine, provider):
    budget(7500, per="recipient")
    engine.run(BILLING, rows=customers(1))
    known = engine.run(flow(refund(payment_intent=provider.charges[0]["id"])))
    unknown = engine.run(flow(refund(payment_intent="pi_elsewhere")))
    assert engine.hold(known, "budget").details.amount == 2500
    assert "knows no recipient" in engine.hold(unknown, "budget").document["reason"]


def test_each_address_of_a_mail_counts(engine):
    engine.connect("email", "email", base_url="smtp://127.0.0.1:1", options={"from": "billing@example.com"})
    budget(1, target="email", currency="", per="recipient")
    args = {"to": "{{ctx.item}}", "subject": "Hello", "text": "Hello"}
    mail = flow({"id": "mail", "type": "effect", "action_id": "email.send", "for_each": "{{ctx.rows}}", "args": args})
    run = engine.submit(mail, rows=[["a@example.com", "b@example.com"], "B@example.com"])
    [share] = api.budget_shares(engine.hold(run))
    assert (share.wanted, share.over, share.recipients_over) == (2, 1, 1)


@pytest.fixture
def model(engine, provider):
    engine.connect("llm", "openai", "/v1", options={"prices": {"small": PRICE}})
    return Model(provider)


def ask_a_model(engine, node=None):
    run = engine.submit(flow(node or draft()))
    return engine.approve(run) if run.open_hold else engine.work(run)


def test_a_model_reserves_its_most_and_settles_to_a_fraction_of_a_cent(engine, model):
    shared = budget(2, target="llm")  # a call may cost just over a cent, and costs 0.3
    runs = [ask_a_model(engine) for _ in range(5)]
    assert ([run.state for run in runs], len(model.asked)) == (["succeeded"] * 4 + ["held"], 4)
    assert (engine.approve(runs[-1], "budget").state, api.budget_used(shared)) == ("succeeded", 2)
    assert engine.verify(runs[-1]).spent == {}


@pytest.mark.parametrize(("reply", "used"), [((200, says("Hi")[1] | {"usage": None}), 2), ((400, {}), 0)])
def test_a_call_with_no_usage_keeps_its_reservation_and_a_refused_one_does_not(engine, model, reply, used):
    shared, model.replies = budget(100, scope="submitter", target="author"), [reply]
    ask_a_model(engine, draft(retry={"max": 0}))
    assert api.budget_used(shared) == used


def test_an_agent_whose_model_has_no_price_asks_once(engine, model):
    Connection.objects.filter(name="llm").update(options={})
    budget(scope="submitter", target="author")
    model.replies = [charges("cus_a"), says("Settled.")]
    run = ask_a_model(engine, agent())
    assert (engine.hold(run).kind, model.asked) == ("budget", [])
    assert engine.approve(run).state == "succeeded"


@pytest.mark.parametrize(
    "escape",
    [
        flow(charge("{{ctx.rows}}", label="Other"), name="Another title"),
        flow({"id": "inner", "type": "subworkflow", "workflow": "billing", "inputs": {"rows": "{{ctx.rows}}"}}),
    ],
    ids=["retitled", "included"],
)
def test_a_workflows_budget_binds_its_copies(engine, escape):
    save_workflow("billing", dumps(BILLING), by="author")
    budget(scope="workflow", target="billing")
    author, inputs = team().author, {"rows": customers(4)}
    assert review_of(escape, commands.plan(author, escape, inputs), author, "")["budgets"][0]["name"] == "Cap"
    assert engine.hold(engine.approve(commands.start(author, escape, inputs))).kind == "budget"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scope": "workflow", "target": "A title"}, "no saved workflow"),
        ({"period": "week"}, "not a period"),
        ({"period": "0d"}, "not a period"),
        ({"currency": "ABC"}, "ABC"),
        ({"target": "llm"}, "no prices"),
        ({"target": "llm", "currency": ""}, "not writes"),
        ({"target": "mail"}, "no money"),
    ],
)
def test_a_budget_that_could_never_bind_is_refused(engine, fields, cause):
    engine.connect("llm", "openai"), engine.connect("mail", "email")
    given = {"name": "Cap", "scope": "connection", "target": "stripe", "period": "day", "currency": "USD", "limit": 1}
    with pytest.raises(ValidationError, match=cause):
        Budget(**given | fields).full_clean()


def half_done(engine):
    """A run that has sent two charges, and will send two more in a minute."""
    pause = {"id": "pause", "type": "wait", "seconds": 60}
    run = engine.run(flow(charge("{{ctx.rows}}"), pause, charge("{{ctx.rows}}", id="again")), rows=customers(2))
    assert (run.state, len(engine.charged())) == ("running", 2)
    return run


@pytest.mark.parametrize("period", ["month", "7d"])
def test_a_rival_cannot_take_what_a_run_under_way_still_needs_even_with_leave(engine, period):
    shared = budget(25_000, period=period)
    first, rival = half_done(engine), engine.run(BILLING, rows=customers(2))
    assert (engine.hold(rival, "budget").details.amount, len(engine.charged())) == (5000, 2)
    assert engine.approve(rival).state == "succeeded"
    assert (engine.work_ahead(first, 90).state, api.budget_used(shared)) == ("succeeded", 30_000)


def test_a_run_that_ends_early_frees_its_earmark_for_those_that_wait(engine):
    shared = budget(20_000, period="7d")
    first, rival = half_done(engine), engine.run(BILLING, rows=customers(2))
    assert rival.state == "held"
    api.cancel(first.id, by="author")
    assert (engine.work(rival).state, api.budget_used(shared)) == ("succeeded", 20_000)


def test_a_write_that_is_told_to_wait_keeps_its_room(engine, provider):
    budget(10_000, period="7d")
    provider.retry_after, provider.fault = "30", lambda number, params: "429" if number == 2 else None
    first, rival = engine.run(BILLING, rows=customers(2)), engine.run(BILLING, rows=[{"customer": "cus_rival"}])
    assert (rival.state, engine.work_ahead(first, 90).state, engine.charged()) == ("held", "succeeded", names(2))


def test_what_a_runs_last_write_fails_to_use_goes_to_those_that_wait(engine, provider):
    budget(20_000, period="7d")
    first, rival = half_done(engine), engine.run(BILLING, rows=[{"customer": "cus_rival"}])
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_1" else None
    assert (engine.work_ahead(first, 90).state, engine.work(rival).state) == ("partial", "succeeded")


def test_a_write_that_failed_beyond_a_budget_is_retried_under_the_same_leave(engine, provider):
    budget(5000)
    provider.fault = lambda number, params: "decline" if number == 2 else None
    run = engine.approve(engine.run(BILLING, rows=customers(2)), "budget")
    assert (run.state, engine.retry(run).state) == ("partial", "succeeded")


def test_a_run_outlives_the_budget_that_it_has_an_earmark_in(engine):
    shared = budget(20_000)
    run = half_done(engine)
    shared.delete()
    run = engine.work_ahead(run, 90)
    assert (run.state, run.earmarks) == ("succeeded", {})


def test_a_lowered_budget_binds_a_run_that_has_an_earmark(engine):
    shared = budget(20_000, period="7d")
    run, shared.limit = half_done(engine), 15_000
    shared.save()
    assert (engine.hold(engine.work_ahead(run, 90), "budget").details.amount, len(engine.charged())) == (5000, 2)


EDITED = flow(FETCH, charge(bound=4, id="bill", args={"amount_cents": 4999}), name="Another title")


@pytest.mark.parametrize(("saved", "look_first"), [(True, False), (False, False), (False, True)])
def test_no_rule_approves_an_edited_copy_of_a_workflow_with_a_budget(engine, provider, saved, look_first):
    provider.rows, author = customers(4), team().author
    PolicyRule.objects.create(name="Small", when="count <= 4", decision="auto_approve")
    for name, document in {"billing": BILLING, "copy": EDITED, "hooks": flow(hook())}.items():
        save_workflow(name, dumps(document), by="author")
    budget(scope="workflow", target="billing"), budget(scope="workflow", target="hooks")

    def start():
        return engine.work(commands.start(author, "copy" if saved else EDITED, {}, look_first=look_first))

    reason = engine.hold(run := start(), "plan").document["reason"]
    assert 'the saved workflow "billing"' in reason and "hooks" not in reason and not provider.charges
    assert engine.approve(run).state == "succeeded"
    assert start().state == ("succeeded" if saved else "awaiting_approval")


def test_workflows_with_an_engine_spec_are_not_copies_of_each_other(engine):
    save_workflow("hooks", dumps({"engine_spec": flow(hook())}), by="author")
    budget(scope="workflow", target="hooks")
    assert commands.start(team().author, {"engine_spec": BILLING}, {"rows": customers(1)}).counts_as == []
