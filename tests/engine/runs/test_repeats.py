from collections import Counter
from datetime import timedelta
from itertools import count

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone

from engine import api
from engine.actions.protocol import Succeeded
from engine.core.sizes import Size
from engine.ledger.effects import Meter
from engine.ledger.runs import lock_run
from engine.models import PolicyRule
from engine.store import repeats
from engine.store.frozen import load
from engine.store.repeats import waiting_repeats
from engine.worker import gate
from engine.worker.dispatch.dispatcher import Dispatcher
from engine.worker.dispatch.rate_limit import RateLimiter
from tests.engine.runs.test_budgets_and_standing import standing
from tests.support import programs
from tests.support.autonomy import Model, agent, charges, says
from tests.support.engine import at_rest, in_another_thread, names, worker_pool
from tests.support.flows import FETCH, charge, customers, dunning, flow, hook, stage, usd
from tests.support.programs import Started

BILLING = flow(charge("{{ctx.rows}}"))
PAYOUT = flow(hook(body={"to": "{{ctx.item.customer}}", "amount": "5.00"}))


@pytest.fixture(autouse=True)
def checked(settings):
    settings.PLANPIN_REPEAT_DAYS = 7


def test_skipping_sends_only_what_is_new(engine):
    first = engine.run(BILLING, rows=customers(3))
    again = engine.submit(BILLING, rows=customers(5)[::-1])
    hold = engine.hold(again, "plan")
    assert (hold.repeats.to_json(), hold.repeated) == (usd(3, 15_000), {"charge": [2, 3, 4]})
    assert first.id.hex[:8] in hold.document["reason"]
    again = engine.approve(again, repeats="skip")
    assert (engine.charged(), again.tally["skipped"], engine.verify(again).spent) == (names(5), 3, {"USD": 10_000})


def test_sending_is_named_in_the_pin_and_covers_only_the_repeats_that_were_shown(engine, provider):
    engine.run(BILLING, rows=customers(1))
    again = engine.submit(BILLING, rows=customers(2))
    engine.run(BILLING, rows=customers(2)[1:])
    again = engine.approve(again, repeats="send")
    assert again.pins.get().document["allowances"]["charge"]["repeats"] == [[0, 0]]
    assert (engine.hold(again, "checkpoint").repeated, len(provider.charges)) == ({"charge": [1]}, 2)
    engine.approve(again, repeats="skip")
    assert engine.charged() == ["cus_0", "cus_0", "cus_1"]


def test_an_approval_that_says_nothing_sends_no_repeat(engine, provider):
    engine.run(BILLING, rows=customers(2))
    assert (engine.hold(engine.run(BILLING, rows=customers(2))).kind, provider.calls) == ("checkpoint", 2)


@pytest.mark.parametrize("cover", [standing, lambda: PolicyRule.objects.create(when="true", decision="auto_approve")])
def test_no_rule_or_standing_approval_covers_a_repeat(engine, cover):
    cover()
    assert engine.work(engine.submit(BILLING, rows=customers(1))).state == "succeeded"
    assert engine.hold(engine.submit(BILLING, rows=customers(2)), "plan").repeats.count == 1


@pytest.mark.parametrize(("bound", "kind"), [(5, "checkpoint"), (1, "overrun")])
def test_a_fetched_list_holds_before_its_first_write(engine, provider, bound, kind):
    engine.run(BILLING, rows=customers(3)[2:])
    provider.rows = customers(3)
    run = engine.run(flow(FETCH, charge(bound=bound)))
    assert (engine.hold(run, kind).repeated, len(provider.charges)) == ({"charge": [2]}, 1)
    assert (engine.approve(run, repeats="send").state, len(provider.charges)) == ("succeeded", 4)


def test_a_repeat_in_a_later_list_holds_before_the_first_write(engine, provider):
    engine.run(BILLING, rows=customers(1))
    run = engine.run(flow(hook(), charge("{{ctx.rows}}")), rows=customers(2))
    assert (engine.hold(run, "checkpoint").repeated, provider.hooks) == ({"charge": [0]}, [])


def test_looking_first_shows_the_repeats_on_the_plan(engine, provider):
    engine.run(BILLING, rows=customers(1))
    provider.rows = customers(2)
    run = engine.work(api.submit(flow(FETCH, charge()), {}, submitter="author", look_first=True))
    assert engine.hold(run, "plan").repeats == Size(1, {"USD": 5000})


@pytest.mark.parametrize(
    "other",
    [
        flow(charge("{{ctx.rows}}", args={"amount_cents": 5001})),
        flow(charge("{{ctx.rows}}"), currency="EUR"),
        flow(charge("{{ctx.rows}}", connection="second")),
        flow(charge("{{ctx.rows}}", once_key="{{ctx.item.customer}}")),
    ],
    ids=["amount", "currency", "connection", "once_key"],
)
def test_a_write_that_differs_or_has_a_key_is_no_repeat(engine, other):
    engine.run(BILLING, rows=customers(1))
    engine.connect("second", "stripe")
    assert engine.run(other, rows=customers(1)).state == "succeeded"


@pytest.mark.parametrize(
    ("workflow", "options", "count"), [(PAYOUT, {}, 1), (PAYOUT, {"moves_money": False}, 0), (flow(hook()), {}, 0)]
)
def test_a_write_with_no_price_repeats_if_it_may_move_money(engine, workflow, options, count):
    engine.connect("crm", "http", options=options)
    engine.run(workflow, rows=customers(1))
    assert engine.hold(engine.submit(workflow, rows=customers(1))).repeats.count == count


@pytest.mark.parametrize(("days", "count"), [(6.9, 1), (7.1, 0)])
def test_only_the_last_days_count(engine, days, count):
    engine.run(BILLING, rows=customers(1))
    with time_machine.travel(timezone.now() + timedelta(days=days)):
        assert engine.hold(engine.submit(BILLING, rows=customers(1))).repeats.count == count


def test_runs_of_one_schedule_do_not_repeat_each_other(engine):
    def fire(schedule):
        return api.submit(BILLING, {"rows": customers(1)}, submitter="author", schedule=schedule)

    assert [engine.approve(fire("1")).state for _ in range(2)] == ["succeeded"] * 2
    assert engine.hold(fire("2")).repeats and engine.hold(fire("")).repeats


def fire_on_fetched_rows(**options):
    return api.submit(flow(FETCH, charge(bound=5)), {}, submitter="author", schedule="1", **options)


def test_firings_that_read_one_after_the_other_do_not_repeat_each_other(engine, provider):
    provider.rows = customers(1)
    runs = [fire_on_fetched_rows(), fire_on_fetched_rows()]
    assert [engine.approve(run).state for run in runs] == ["succeeded"] * 2


@pytest.mark.parametrize("order", [1, -1], ids=["the earlier first", "the later first"])
def test_firings_that_read_the_same_rows_before_either_paid_pay_once(engine, provider, order):
    provider.rows = customers(2)
    first, second = [engine.work(fire_on_fetched_rows(look_first=True)) for _ in range(2)][::order]
    assert engine.approve(first).state == "succeeded"
    second = engine.approve(second)
    assert engine.hold(second, "checkpoint").repeats.count == 2
    assert engine.approve(second, repeats="skip").ended and engine.charged() == names(2)


def test_a_firing_repeats_one_that_has_paid_and_not_yet_ended(engine, provider):
    provider.rows, provider.fault = customers(1), lambda number, params: "pending"
    engine.approve(fire_on_fetched_rows())
    assert engine.hold(engine.approve(fire_on_fetched_rows()), "checkpoint").repeats.count == 1


def test_a_cancelled_firing_has_not_finished_paying_until_its_payment_settles(engine, provider):
    provider.rows, provider.fault = customers(1), lambda number, params: "pending"
    first = engine.work(api.cancel(engine.approve(fire_on_fetched_rows()).id, by="author"))
    second = engine.work(fire_on_fetched_rows(look_first=True))
    with transaction.atomic():
        meter = Meter(lock_run(first.id), step := first.steps.get(node="charge"))
        meter.succeed(effect := load(step.effects.all())[0], Succeeded({}))
        meter.attempt(effect, "succeeded")
        meter.save()
    assert first.ended and waiting_repeats(second, second.steps.all()).size.count == 1


def test_the_retry_of_a_firing_repeats_what_a_later_firing_has_paid(engine, provider):
    provider.rows, provider.fault = customers(1), lambda number, params: "decline"
    run = engine.approve(fire_on_fetched_rows())
    provider.fault = lambda number, params: None
    engine.approve(fire_on_fetched_rows())
    assert engine.hold(engine.retry(run, recheck=False), "checkpoint").repeats.count == 1


def test_an_amount_that_is_lowered_to_a_repeat_is_refused_past_the_gate_too(engine, provider, monkeypatch):
    monkeypatch.setattr(gate, "ask_about_repeats", lambda lease, step: None)
    engine.run(flow(charge("{{ctx.rows}}", args={"amount_cents": 100})), rows=customers(1))
    run = engine.approve(engine.submit(BILLING, rows=customers(1)), amend={"charge": {"0": 100}})
    assert (engine.hold(run, "checkpoint").repeats.count, len(provider.charges)) == (1, 1)


@pytest.mark.parametrize(("cents", "count"), [(5000, 1), (100, 0)], ids=["the same amount", "a fee"])
def test_a_write_repeats_one_that_was_refused_and_that_a_fallback_then_paid(engine, provider, cents, count):
    backup = stage(charge(args={"amount_cents": cents, "payment_method": "pm_backup"}), id="b", if_refused="charge")
    workflow = flow(dunning(nodes=[stage(charge()), backup]))
    provider.fault = lambda number, params: "decline" if params["payment_method"] == "pm_card_visa" else None
    assert engine.run(workflow, rows=customers(1)).spent == {"USD": cents}
    assert engine.hold(engine.submit(workflow, rows=customers(1))).repeats.count == count


def test_a_fallback_whose_amount_is_lowered_still_counts_as_the_write_that_was_refused(engine, provider):
    backup = charge(args={"amount_cents": 5000, "payment_method": "pm_backup"}, approval="require_human")
    workflow = flow(dunning(nodes=[stage(charge()), stage(backup, id="b", if_refused="charge")]))
    provider.fault = lambda number, params: "decline" if params["payment_method"] == "pm_card_visa" else None
    run = engine.run(workflow, rows=customers(1))
    assert engine.approve(run, amend={"dun/b": {"0": 100}}).spent == {"USD": 100}
    assert engine.hold(engine.submit(workflow, rows=customers(1))).repeats.count == 1


def test_a_retry_repeats_other_runs_and_never_its_own(engine, provider):
    provider.fault = lambda number, params: "decline" if params["customer"] != "cus_0" else None
    run = engine.run(BILLING, rows=[*customers(3), *customers(1)])
    provider.fault = lambda number, params: None
    assert engine.run(BILLING, rows=customers(2)[1:]).state == "succeeded", "a failed write was not sent"
    run = engine.retry(run)
    assert engine.hold(run, "checkpoint").repeated == {"charge": [1]}
    engine.approve(run, repeats="skip")
    assert engine.charged() == ["cus_0", *names(3)]


@pytest.mark.parametrize(("word", "sent"), [("skip", 1), ("send", 2)])
def test_an_agent_repeats_nothing_unasked(engine, provider, word, sent):
    engine.connect("llm", "openai", "/v1")
    Model(provider).replies = [charges("cus_a"), says("Settled.")] * 2
    engine.run(flow(agent()))
    run = engine.run(flow(agent()))
    assert engine.hold(run, "checkpoint").repeats.to_json() == usd(1, 100)
    assert (engine.approve(run, repeats=word).ended, len(provider.charges)) == (True, sent)


def between_commits(monkeypatch, number, job):
    """Has another thread do a job after so many of the dispatchers' commits."""
    turns, wait = count(), Dispatcher._wait

    def waiting(self):
        if next(turns) == number:
            in_another_thread(job)
        wait(self)

    monkeypatch.setattr(Dispatcher, "_wait", waiting)


@pytest.mark.parametrize("rival", ["workflow", "program", None])
def test_what_a_sender_has_read_ahead_holds_only_until_another_run_uses_its_connection(engine, monkeypatch, rival):
    engine.connect("stripe", "stripe", concurrency=1)
    monkeypatch.setattr(RateLimiter, "share", lambda self: 1)  # so that the rival need not wait for the slot
    billing = flow(charge("{{ctx.rows}}", args={"amount_cents": 5000, "currency": "USD"}))
    script = Started(engine.run(programs.program(programs.charges(1, 5000))))
    rivals = {
        "workflow": lambda: engine.run(billing, rows=customers(30)[-1:]),
        "program": lambda: script.charge("cus_29"),
    }
    run, reads, read = engine.grant(engine.submit(billing, rows=customers(30))), [], repeats.senders_of
    between_commits(monkeypatch, 4, rivals.get(rival, lambda: None))
    monkeypatch.setattr(repeats, "senders_of", lambda *asked: reads.append(asked) or read(*asked))
    assert (engine.work(run).state, engine.charged()) == ("held" if rival else "succeeded", names(30))
    assert rival or len(reads) == 3  # the gate, the first claim, and all the rest


@pytest.mark.parametrize("overtaken", ["first choice", "fallback"])
def test_a_fallback_on_another_connection_and_the_write_it_stands_in_for_see_each_other(
    engine, provider, monkeypatch, overtaken
):
    for name in ("stripe", "backup"):
        engine.connect(name, "stripe", concurrency=1)
    first = charge("{{ctx.rows}}", connection="stripe")
    backup = charge(
        args={"amount_cents": 5000, "payment_method": "pm_2"}, approval="require_human", connection="backup"
    )
    falling_back = flow(dunning(nodes=[stage(first), stage(backup, id="backup", if_refused="charge")]))
    everyone = customers(18)  # fewer than trip the breaker
    provider.fault = lambda number, params: "decline"
    declined = engine.run(falling_back, rows=everyone if overtaken == "fallback" else everyone[-1:])
    provider.fault = lambda number, params: None
    if overtaken == "fallback":
        run = engine.grant(declined, "checkpoint")
        between_commits(monkeypatch, 2, lambda: engine.run(flow(first), rows=everyone[-1:]))
    else:
        run = engine.grant(engine.submit(flow(first), rows=everyone))
        between_commits(monkeypatch, 2, lambda: engine.approve(declined, "checkpoint"))
    assert engine.hold(engine.work(run), "checkpoint").repeats.count == 1
    assert engine.charged() == names(18)


def test_equal_runs_that_race_past_the_gate_pay_once(engine, provider, monkeypatch):
    asked = gate.ask_about_repeats
    monkeypatch.setattr(gate, "ask_about_repeats", lambda lease, step: None)
    rows = customers(60)
    runs = [engine.grant(engine.submit(BILLING, rows=each)) for each in (rows, rows[::-1], rows)]
    with worker_pool():
        runs = [at_rest(run) for run in runs]
    assert max(Counter(engine.charged()).values()) == 1 and any(run.state == "held" for run in runs)
    monkeypatch.setattr(gate, "ask_about_repeats", asked)
    for run in map(engine.work, runs):
        while run.state == "held":
            run = engine.approve(run, "checkpoint", repeats="skip")
    assert engine.charged() == names(60)
