import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.gateway import admission, gateway, session
from engine.models import Budget, Connection, CustomAction, Pace, PolicyRule, ProgramCall
from engine.store import crash_points
from engine.store.pins import verified_pin
from tests.support.engine import at_rest, in_another_thread, names, worker_pool
from tests.support.flows import customers, dunning, flow, hook, usd
from tests.support.programs import HOOKS, Started, charges, fresh, program

REFUNDS = {"action": "stripe.refund_create", "count": 2, "spend": {"USD": 9000}}


def test_calls_within_the_pin_are_sent_and_can_be_undone(engine, provider):
    after = {"id": "after", "type": "transform", "input_from": "{{nodes.script.output.said}}"}
    run = engine.run(flow(*program(charges(3, 15_000), HOOKS)["nodes"], after))
    script = Started(run)
    made = script.charge("cus_0", **{"metadata[order]": "7"})
    assert (made.status, made.outcome, made.json) == (200, "sent", provider.charges[0])
    assert made.json["metadata"]["order"] == "7"
    assert script.post("/crm/hook", {"text": "Charged."}).json == {"received": True}
    run = engine.work(script.finish(output={"said": "done"}))
    assert (run.state, run.spent, run.steps.get(node="after").output) == ("succeeded", {"USD": 5000}, "done")
    assert script.charge("cus_1").status == 401
    engine.verify(run)
    assert engine.approve(engine.undo(run)).state == "succeeded" and len(provider.refunds) == 1
    api.erase(run.id, by="admin")
    assert not ProgramCall.objects.exists()


def test_each_entry_has_its_own_allowance_and_what_none_names_opens_nothing(engine, provider):
    script = Started(run := engine.run(program(HOOKS | {"count": 1}, HOOKS | {"path": "/other/*"})))
    unnamed = [script.charge("cus_0"), script.call("GET", "/stripe/v1/refunds"), script.post("/crm/other/1/2", {})]
    assert {(each.status, each.code) for each in unnamed} == {(403, "not_allowed")} and not run.open_hold
    assert [script.post("/crm/hook", {}).outcome for _ in range(2)] == ["sent", "refused"]
    assert engine.hold(run, "overrun").document["requested"] == {"count": 1, "spend": {}} and provider.calls == 1


def test_racing_calls_through_two_processes_send_exactly_the_allowance(engine, provider):
    provider.latency = 0.02
    first = Started(run := engine.run(program(charges(100, 50_000))), threads=1)
    both = [first, Started(run, first.key, threads=1)]
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda n: both[n % 2].charge(f"cus_{n}").outcome, range(30)))
    for script in both:
        script.gateway.close()
    assert outcomes.count("sent") == len(provider.charges) == 10
    assert engine.hold(run, "overrun").document["requested"] == usd(1, 5000)


def test_room_that_was_granted_for_one_call_goes_to_no_other(engine, provider):
    script = Started(run := engine.run(program(charges(1, 5000))))
    assert [script.charge(name).outcome for name in names(2)] == ["sent", "refused"]
    engine.approve(run, "overrun")
    assert script.charge("cus_other").outcome == "refused"
    engine.approve(run, "overrun", exclude=[2])
    assert [script.charge("cus_other").code, script.charge("cus_1").outcome] == ["left_out", "sent"]
    assert engine.charged() == names(2) and engine.work(script.finish()).state == "partial"
    engine.verify(fresh(run))


def test_a_ceiling_is_the_new_total_of_the_entry(engine, provider):
    script = Started(run := engine.run(program(charges(1, 5000))))
    script.charge("cus_0"), script.charge("cus_1")
    with pytest.raises(Invalid, match="at least 2"):
        engine.approve(run, ceilings={"script": {"count": 1}})
    engine.approve(run, ceilings={"script": usd(3, 15_000)})
    assert [script.charge(name).outcome for name in names(4)[1:]] == ["sent", "sent", "refused"]


def test_no_approval_raises_the_workflows_own_limit(engine):
    script = Started(run := engine.run(program(charges(9, 9000)) | {"capabilities": {"max_spend_cents": 9000}}))
    assert [script.charge(name).outcome for name in names(2)] == ["sent", "refused"]
    with pytest.raises(Invalid, match="no approval raises"):
        engine.approve(run, "overrun")


def test_a_restart_replays_equal_calls_once_each(engine, provider):
    first = Started(run := engine.run(program(charges(9, 45_000))))
    made = [first.charge(name).json["id"] for name in ("cus_0", "cus_1", "cus_1")]
    second = Started(run)
    assert first.charge("cus_9").status == 401
    again = [second.charge(name) for name in ("cus_1", "cus_0", "cus_1", "cus_2")]
    assert [each.outcome for each in again] == ["replayed"] * 3 + ["sent"]
    assert sorted(each.json["id"] for each in again[:3]) == made and len(provider.charges) == 4


def test_the_same_thing_in_other_words_after_a_restart_needs_a_person(engine, provider):
    Started(run := engine.run(program(charges(9, 45_000)))).charge("cus_0", description="at 09:00")
    assert Started(run).charge("cus_0", description="at 09:01").code == "checkpoint" and provider.calls == 1
    assert Started(engine.approve(run, "checkpoint")).charge("cus_0", description="at 09:01").outcome == "sent"


def test_a_new_write_after_a_restart_waits_for_other_threads_to_have_their_replays(engine, provider, monkeypatch):
    first = Started(run := engine.run(program(HOOKS | {"count": 9})))
    [first.post("/crm/hook", {"n": n}) for n in range(2)]
    second, behind = Started(run), [0, 1]
    second.gateway._slots.sleep = lambda seconds: second.post("/crm/hook", {"n": behind.pop()})
    assert second.post("/crm/hook", {"n": 2}).outcome == "sent" and not behind
    monkeypatch.setattr(admission, "_FOR_A_REPLAY_S", 0.3)
    assert Started(run).post("/crm/hook", {"n": 3}).code == "checkpoint" and provider.calls == 3


def test_nobody_is_asked_about_a_new_write_while_an_earlier_one_is_still_open(engine, provider, monkeypatch):
    monkeypatch.setattr(gateway, "PATIENCE_S", 0)
    provider.fault = lambda number, params: "drop"
    assert Started(run := engine.run(program(HOOKS))).post("/crm/hook", {"n": 0}).outcome == "unknown"
    assert Started(run).post("/crm/hook", {"n": 1}).code == "unknown_outcome" and not fresh(run).open_hold


def test_an_idempotency_key_names_one_call(engine, provider):
    provider.fault = lambda number, params: {1: "429", 3: "decline"}.get(number)
    provider.retry_after = "0.01"
    script = Started(engine.run(program(charges(2, 10_000))))
    answers = [script.charge("cus_0", key="a") for _ in range(3)] + [script.charge("cus_1", key="b") for _ in range(2)]
    expected = [(429, "sent"), (200, "sent"), (200, "replayed"), (402, "sent"), (402, "replayed")]
    assert [(each.status, each.outcome) for each in answers] == expected
    assert script.charge("cus_2", key="a").code == "idempotency_key" and provider.calls == 3
    assert script.run.tally["failed"] == 1  # the call that was turned away and then sent is no failure


def test_an_idempotency_key_holds_for_one_connection_and_across_its_entries(engine, provider, listener):
    erp = listener()
    engine.connect("erp", "http", base_url=erp.url)
    script = Started(engine.run(program(HOOKS, HOOKS | {"connection": "erp"}, HOOKS | {"path": "/other"})))
    script.post("/erp/hook", {"n": 0})
    answers = [script.post(f"/{name}/hook", {"n": 1}, idempotency_key="a") for name in ("crm", "erp", "erp")]
    assert [each.outcome for each in answers] == ["sent", "sent", "replayed"] and len(erp.seen) == 2
    assert script.post("/crm/other", {"n": 1}, idempotency_key="a").code == "idempotency_key"


def test_a_call_that_people_left_unsent_stays_so_after_a_restart(engine, provider):
    provider.fault = lambda number, params: "drop" if number == 1 else None
    script = Started(run := engine.run(program(HOOKS)))
    with worker_pool():
        script.post("/crm/hook", {}, idempotency_key="a")
        [doubt] = engine.hold(at_rest(run), "unknown_outcome").doubts
    engine.approve(run, outcomes={doubt: "unsent"})
    assert script.post("/crm/hook", {}, idempotency_key="a").code == "left_out"
    assert Started(run).post("/crm/hook", {}).code == "left_out" and provider.calls == 1


def test_a_lost_answer_is_resent_under_its_key_or_put_to_a_person(engine, provider):
    provider.fault = lambda number, params: "drop"
    script = Started(run := engine.run(program(charges(1, 5000), HOOKS)))
    with worker_pool():
        made = script.charge("cus_0")
        assert (made.outcome, [made.json]) == ("sent", provider.charges)
        assert [script.post("/crm/hook", {}).outcome for _ in range(2)] == ["unknown", "refused"]
        [doubt] = engine.hold(at_rest(run), "unknown_outcome").doubts
    engine.approve(run, outcomes={doubt: "happened"})
    assert script.post("/crm/hook", {}).outcome == "replayed" and len(provider.hooks) == 1


class Killed(BaseException):
    pass


@pytest.mark.parametrize("point", ["before admit", "after admit", "before send", "after send", "after record"])
def test_a_gateway_that_dies_at_any_point_sends_nothing_twice(engine, provider, monkeypatch, point):
    dead = []

    def die(reached):
        if reached == point or dead:
            dead.append(reached)
            raise Killed

    script = Started(run := engine.run(program(charges(1, 5000), HOOKS)))
    for call in (lambda: script.charge("cus_0"), lambda: script.post("/crm/hook", {})):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(crash_points, "on_reach", die)
            call()
        dead.clear()
    run = engine.work_ahead(run, 120)
    if hold := run.open_hold:
        engine.approve(run, outcomes={hold.doubts[0]: "happened" if provider.hooks else "resend"})
    script = Started(run)
    assert [script.charge("cus_0").json["status"], script.post("/crm/hook", {}).status] == ["succeeded", 200]
    assert (len(provider.charges), len(provider.hooks)) == (1, 1)
    assert engine.work_ahead(script.finish(), 130).state == "succeeded"
    engine.verify(fresh(run))


@pytest.mark.parametrize("end", [lambda script: api.cancel(script.run.id, by="author"), Started.finish])
def test_a_run_ends_only_once_the_call_at_the_gateway_is_back(engine, provider, end):
    arrived, go = threading.Event(), threading.Event()
    provider.fault = lambda number, params: arrived.set() or (go.wait(30) and None)
    script = Started(run := engine.run(program(HOOKS)), threads=1)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(script.post, "/crm/hook", {})
        arrived.wait(30)
        assert engine.work(end(script)).state == "running" and run.tally["sending"] == 1
        go.set()
    script.gateway.close()
    assert answer.result().outcome == "sent" and engine.work_ahead(run, 5).ended and run.tally["succeeded"] == 1


def test_a_payment_that_settles_later_is_followed_by_a_worker(engine, provider):
    provider.fault = lambda number, params: "pending"
    script = Started(run := engine.run(program(charges(1, 5000))))
    made = script.charge("cus_0").json
    assert made["status"] == "processing" and engine.work(script.finish()).state == "running"
    provider.settle(made["id"], "succeeded")
    assert engine.work_ahead(run, 60).spent == {"USD": 5000} and fresh(run).state == "succeeded"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda engine, run: api.set_halted(True), "halted"),
        (lambda engine, run: api.pause(run.id, by="author"), "paused"),
        (
            lambda engine, run: engine.connect("stripe", "stripe", encrypted_secret=api.encrypt_secret("sk_other")),
            "drift",
        ),
        (lambda engine, run: api.cancel(run.id, by="author"), "bad_key"),
    ],
)
def test_what_stops_a_run_stops_its_programs_very_next_call(engine, provider, change, code):
    script = Started(run := engine.run(program(charges(9, 45_000))))
    script.charge("cus_0")
    change(engine, run)
    assert script.charge("cus_1").code == code and provider.calls == 1
    assert code != "drift" or engine.hold(engine.work(run), "drift")


@pytest.mark.parametrize("change", ["token", "catalog"])
def test_a_call_that_has_waited_is_checked_again(engine, provider, monkeypatch, change):
    monkeypatch.setattr(session, "_FRESH_S", 0.05)
    engine.connect("bank", "bank")
    definition = {"method": "POST", "path": "/hook", "arguments": {"type": "object"}}
    CustomAction.objects.create(action_id="bank.tell", definition=definition)
    run, revoked = engine.run(program({"action": "bank.tell", "count": 1})), []
    script = Started(run, api.start_program(run.id, by="author", token=1))
    script.gateway._may_run = lambda run, token: not revoked
    Pace.objects.create(connection=Connection.objects.get(name="bank"), paused_until=time.time() + 20)

    def sleep(seconds):
        wider = definition | {"arguments": {"type": "object", "properties": {"to": {"type": "string"}}}}
        revoked.append(True) if change == "token" else CustomAction.objects.update(definition=wider)
        Pace.objects.update(paused_until=0)
        time.sleep(0.05)

    script.gateway._slots.sleep = sleep
    assert script.post("/bank/hook", {}).code == {"token": "bad_key", "catalog": "drift"}[change] and not provider.calls


def test_a_pin_that_expires_stops_the_program_until_it_is_approved_again(engine, provider):
    script = Started(run := engine.run(program(charges(2, 10_000))))
    script.charge("cus_0")
    with time_machine.travel(verified_pin(run).expires_at):
        assert (script.charge("cus_1").code, provider.calls) == ("drift", 1)
        assert engine.hold(engine.work(run), "drift").document["requested"] == usd(1, 5000)
        engine.approve(run)
        assert [script.charge(name).code for name in names(3)[1:]] == ["", "overrun"]


@pytest.mark.parametrize("asks_again", [False, True])
@pytest.mark.parametrize("obstacle", ["halted", "paused", "rate_limit"])
def test_a_run_succeeds_only_if_the_writes_that_were_refused_are_sent_after_all(engine, provider, obstacle, asks_again):
    provider.add_payment("pi_1", 700)
    script = Started(run := engine.run(program(REFUNDS, HOOKS)))
    if obstacle == "rate_limit":
        Pace.objects.create(connection=Connection.objects.get(name="crm"), paused_until=time.time() + 900)
        write, lift = partial(script.post, "/crm/hook", {}), partial(Pace.objects.update, paused_until=0)
    else:
        api.set_halted(True) if obstacle == "halted" else engine.work(api.pause(run.id, by="author"))
        write = partial(script.form, "/stripe/v1/refunds", {"payment_intent": "pi_1"})
        lift = partial(api.set_halted, False) if obstacle == "halted" else partial(api.resume, run.id, by="author")
    assert [write().code, write().code] == [obstacle] * 2
    lift()
    with pytest.raises(Conflict, match="1 of the program's writes was refused"):
        script.finish(unless_refused=True)
    assert not asks_again or write().outcome == "sent"
    run = engine.work(script.finish())
    assert (run.state, "was refused" in run.error) == (("succeeded", False) if asks_again else ("partial", True))
    assert [effect.generation for effect in run.effects] == [0]  # so that its key is what it would have been
    engine.verify(run)


def test_a_request_about_one_call_neither_flags_nor_grants_those_refused_behind_it(engine, provider):
    script = Started(run := engine.run(program(charges(1, 5000))))
    assert [script.charge(name).code for name in names(4)] == ["", "overrun", "held", "held"]
    engine.approve(run)
    assert script.charge("cus_2").code == "overrun"
    assert engine.hold(run).document["findings"]["lists"]["script/1"]["first"] == ["cus_2"]


def test_a_budget_holds_a_program(engine, provider):
    script = Started(run := engine.run(program(charges(9, 45_000))))
    Budget.objects.create(name="Stripe", scope="connection", target="stripe", period="day", currency="USD", limit=6000)
    assert [script.charge(name).code for name in names(2)] == ["", "budget"]
    engine.approve(run, "budget")
    assert [script.charge(name).code for name in names(3)[1:]] == ["", "budget"]


def test_a_budget_that_a_later_step_would_pass_holds_before_the_programs_first_write(engine, provider):
    Budget.objects.create(name="Stripe", scope="connection", target="stripe", period="day", currency="USD", limit=9000)
    script = Started(run := engine.run(flow(*program(charges(1, 5000))["nodes"], dunning()), rows=customers(1)))
    assert (script.charge("cus_9").code, provider.charges) == ("budget", [])
    engine.approve(run, "budget")
    assert script.charge("cus_9").outcome == "sent"
    script.finish()
    assert (engine.work(run).state, engine.charged()) == ("succeeded", ["cus_0", "cus_9"])


def test_a_repeat_of_another_runs_write_needs_a_persons_word(engine, provider, settings):
    settings.PLANPIN_REPEAT_DAYS = 7
    Started(engine.run(program(charges(1, 5000)))).charge("cus_0")
    script = Started(run := engine.run(program(charges(1, 5000))))
    assert script.charge("cus_0").code == "checkpoint" and engine.hold(run).repeats.count == 1
    engine.approve(run, repeats="send")
    assert script.charge("cus_0").outcome == "sent"


def test_no_program_starts_before_the_time_that_people_set(engine):
    run = engine.approve(engine.submit(program(HOOKS)), not_before=(timezone.now() + timedelta(hours=1)).isoformat())
    with pytest.raises(Conflict):
        api.start_program(run.id, by="author")


def test_a_connections_concurrency_binds(engine, provider):
    engine.connect("crm", "http", concurrency=2)
    out, most = [], []
    provider.fault = lambda n, params: (
        out.append(n) or threading.Event().wait(0.05) or most.append(len(out)) or out.remove(n)
    )
    script = Started(engine.run(program(HOOKS | {"count": 8})), threads=1)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda n: script.post("/crm/hook", {"n": n}).outcome, range(8))) == {"sent"}
    script.gateway.close()
    assert max(most) <= 2


def test_a_refund_is_priced_in_its_payments_currency_and_in_full_without_an_amount(engine, provider):
    provider.add_payment("pi_1", 7000), provider.add_payment("pi_2", 100, "eur")
    script = Started(run := engine.run(program(REFUNDS)))
    assert script.form("/stripe/v1/refunds", {"payment_intent": "pi_1"}).json["amount"] == 7000
    assert script.form("/stripe/v1/refunds", {"payment_intent": "pi_none"}).status == 404
    assert script.form("/stripe/v1/refunds", {"payment_intent": "pi_2", "amount": 50}).code == "overrun"
    assert engine.hold(run).document["requested"]["spend"] == {"EUR": 50}


def test_money_without_a_price_is_sent_only_once_people_have_seen_the_call(engine, provider):
    script = Started(run := engine.run(program(HOOKS)))
    assert script.post("/crm/hook", {"amount": 900}).code == "overrun" and not provider.hooks
    engine.approve(run, "overrun")
    assert [script.post("/crm/hook", {"amount": n}).outcome for n in (900, 901)] == ["sent", "refused"]


def test_a_custom_action_is_recognised_and_priced(engine, listener):
    bank = listener()
    engine.connect("bank", "bank", base_url=bank.url)
    schema = {"type": "object", "properties": {"to": {"type": "string"}, "cents": {"type": "integer"}}}
    price = {"argument": "cents", "unit": "minor", "currency": "USD"}
    definition = {"method": "POST", "path": "/pay/{to}", "arguments": schema, "price": price}
    CustomAction.objects.create(action_id="bank.pay", definition=definition)
    any_path = {"connection": "bank", "method": "POST", "path": "/*/*", "count": 9}
    script = Started(engine.run(program(any_path, {"action": "bank.pay", "count": 9, "spend": {"USD": 1000}})))
    assert script.form("/bank/pay/ann", {"cents": 600}).outcome == "sent"
    assert script.post("/bank/pay/ann", {"cents": 1, "to": "bob"}).code == "not_understood"
    assert script.post("/bank/PAY/bob/", {"cents": 600}).code == "overrun"
    assert [(seen.path, seen.body) for seen in bank.seen] == [("/pay/ann", b'{"cents":600}')]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"action": "stripe.charge_create", "count": 1}, "spend: it is missing"),
        ({"action": "stripe.charge_create", "spend": {"USD": 1}}, "count: it is missing"),
        (charges(1, 1) | {"spent": {}}, "no such key"),
        (charges(1, 19.99), "minor units"),
        (HOOKS | {"spend": {"USD": 1}}, "limit nothing"),
        (HOOKS | {"path": "/a*"}, "one whole part"),
        (HOOKS | {"method": "GET"}, "method"),
        (HOOKS | {"connection": "nowhere"}, "no connection"),
        (HOOKS | {"headers": {"X-HTTP-Method-Override": "DELETE"}}, "cannot be set"),
        ({"action": "email.send", "count": 1}, "a program cannot call it"),
        ({"connection": "crm", "spend": {"USD": 1}}, "needs one to openai"),
    ],
)
def test_an_entry_that_would_not_bind_is_refused(engine, entry, cause):
    with pytest.raises(Invalid, match=cause):
        engine.submit(program(entry))


def rehearsal(engine):
    return Started(engine.work(engine.submit(program(rehearse=True, writes=["stripe", "crm"]))))


def test_a_rehearsal_sends_nothing_and_binds_the_real_start(engine, provider):
    dropped = rehearsal(engine)
    dropped.charge("cus_of_an_earlier_try")
    script = Started(run := dropped.run)
    assert [script.charge(name).json["status"] for name in names(3)] == ["succeeded"] * 3
    hold = engine.hold(engine.work(script.finish()), "plan")
    assert hold.document["requested"] == usd(3, 15_000) and hold.document["plan"]["count"]["kind"] == "exact"
    real = Started(engine.approve(run, parts={"script/1": {"exclude": [2]}}))
    assert provider.calls == 0
    assert [real.charge(name).code for name in ("cus_2", "cus_1", "cus_2")] == ["", "left_out", "overrun"]
    assert engine.hold(run).document["requested"] == usd(1, 5000)
    engine.approve(run)
    assert [real.charge(name).code for name in ("cus_2", "cus_0")] == ["", ""]
    assert engine.charged() == ["cus_0", "cus_2", "cus_2"]
    engine.verify(engine.work(real.finish()))


def test_a_finish_that_comes_again_or_late_does_not_end_a_later_start(engine):
    script = rehearsal(engine)
    script.charge("cus_0")
    run = engine.approve(engine.work(script.finish()), "plan")
    with pytest.raises(Conflict, match="has not been started"):
        script.finish()
    real = Started(run)
    with pytest.raises(Conflict, match="started again"):
        script.finish(key=script.key)
    api.set_halted(True)
    assert real.charge("cus_0").code == "halted"
    assert engine.work(real.finish(key=real.key)).state == "partial"


def test_one_programs_finish_does_not_end_the_next(engine):
    [node] = program(HOOKS)["nodes"]
    script = Started(engine.run(flow(node, node | {"id": "next"})))
    engine.work(script.finish())
    with pytest.raises(Conflict, match="has not been started"):
        script.finish()


def test_a_rehearsed_list_keeps_its_room_in_a_budget_from_its_first_write(engine, provider):
    Budget.objects.create(name="Cap", scope="connection", target="stripe", period="day", currency="USD", limit=10_000)
    script = rehearsal(engine)
    [script.charge(name) for name in names(2)]
    real = Started(engine.approve(engine.work(script.finish()), "plan"))
    assert real.charge("cus_0").outcome == "sent"
    assert Started(engine.run(program(charges(1, 5000)))).charge("cus_rival").code == "budget"
    assert real.charge("cus_1").outcome == "sent"


def test_a_call_that_earmarks_locks_budgets_in_the_order_that_workers_do(engine):
    def lock_as_a_worker():
        with transaction.atomic():
            Budget.objects.select_for_update().get(target="crm")
            has_the_first.set()
            time.sleep(0.3)
            Budget.objects.select_for_update(nowait=True).get(target="stripe")

    for name in ("crm", "stripe"):
        Budget.objects.create(name=name, scope="connection", target=name, period="day", limit=9)
    script = Started(engine.run(flow(*program(charges(1, 5000))["nodes"], hook()), rows=customers(1)))
    has_the_first = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(in_another_thread, lock_as_a_worker)
        assert has_the_first.wait(30) and script.charge("cus_0").outcome == "sent"
        worker.result()
    assert [api.budget_used(budget) for budget in Budget.objects.all()] == [1, 1]


def test_a_write_with_a_made_up_id_is_held_to_all_but_that_id(engine, provider):
    def work(script, cents=1000):
        payment = script.charge("cus_0").json["id"]
        refund = script.form("/stripe/v1/refunds", {"payment_intent": payment, "amount": cents})
        return [refund.outcome, script.post("/crm/hook", {"text": f"Paid by {payment}."}).outcome]

    script = rehearsal(engine)
    assert work(script) == ["rehearsed"] * 2
    run = engine.approve(engine.work(script.finish()), "plan")
    assert work(Started(run)) == ["sent"] * 2 and work(Started(run)) == ["replayed"] * 2
    assert work(Started(run), 1001)[0] == "refused" and len(provider.refunds) == len(provider.hooks) == 1
    engine.verify(fresh(run))


def test_a_made_up_id_cannot_turn_into_a_field_of_money(engine, provider):
    script = rehearsal(engine)
    script.post("/crm/hook", {"rehearsed_1_0": 900})
    real = Started(engine.approve(engine.work(script.finish()), "plan"))
    assert real.post("/crm/hook", {"amount": 900}).code == "overrun" and not provider.calls


def test_a_canary_of_a_rehearsed_list_asks_once_for_the_rest(engine, provider):
    script = rehearsal(engine)
    [script.charge(name) for name in names(3)]
    run = engine.approve(engine.work(script.finish()), parts={"script/1": {"limit": {"count": 1}, "rest": "ask"}})
    real = Started(run)
    assert [real.charge(name).outcome for name in names(2)] == ["sent", "refused"]
    assert engine.hold(run, "checkpoint").document["requested"] == usd(2, 10_000)
    real = Started(engine.approve(run))
    assert [real.charge(name).outcome for name in names(3)] == ["replayed", "sent", "sent"]


def test_policy_sees_what_was_listed_and_all_that_a_write_off_the_list_could_be(engine, provider):
    PolicyRule.objects.create(name="No refunds", when='"stripe.refund_create" in actions', decision="block")
    provider.add_payment("pi_1", 7000)
    script = rehearsal(engine)
    script.charge("cus_0")
    real = Started(run := engine.approve(engine.work(script.finish()), "plan"))
    assert real.form("/stripe/v1/refunds", {"payment_intent": "pi_1"}).code == "overrun"
    with pytest.raises(Invalid, match="Policy does not allow"):
        engine.approve(run)


def test_a_rehearsed_list_that_a_budget_cannot_take_holds_before_its_first_write(engine, provider):
    script = rehearsal(engine)
    [script.charge(name) for name in names(2)]
    run = engine.approve(engine.work(script.finish()), "plan")
    Budget.objects.create(name="Stripe", scope="connection", target="stripe", period="day", currency="USD", limit=6000)
    assert Started(run).charge("cus_0").code == "budget" and not provider.calls


@pytest.mark.parametrize(("path", "kind"), [("invoices/in_1/pay", "unknown"), ("customers/cus_1", "exact")])
def test_a_call_that_pays_an_amount_set_earlier_is_not_free(engine, path, kind):
    script = rehearsal(engine)
    script.form(f"/stripe/v1/{path}", {"description": "Now"})
    assert engine.hold(engine.work(script.finish())).document["plan"]["spend"]["kind"] == kind


def test_a_list_with_unpriced_money_still_allows_what_has_a_price(engine):
    def work(script):
        return [script.charge("cus_0").outcome, script.form("/stripe/v1/transfers", {"amount": 900}).outcome]

    work(script := rehearsal(engine))
    hold = engine.hold(run := engine.work(script.finish()))
    assert hold.document["plan"]["spend"]["kind"] == "unknown"
    assert work(Started(engine.approve(run))) == ["sent", "sent"]


@pytest.mark.parametrize("got_to", ["nothing", "a read", "a bad call", "a refused write"])
def test_a_start_that_sent_no_write_costs_the_next_no_checkpoint(engine, provider, settings, got_to):
    settings.PLANPIN_REPEAT_DAYS = 7
    first = Started(run := engine.run(program(charges(3, 15_000), reads=["stripe"])))
    if got_to == "a read":
        assert first.call("GET", "/stripe/v1/payment_intents").status == 200
    elif got_to == "a bad call":
        assert first.charge("cus_0", cents="many").code == "not_understood"
    elif got_to == "a refused write":
        api.set_halted(True)
        assert first.charge("cus_0", description="at 09:00").code == "halted"
        api.set_halted(False)
    second = Started(engine.work(run))
    assert [second.charge("cus_0", description=f"at 09:0{n}").outcome for n in (1, 2)] == ["sent", "sent"]
    assert engine.work(second.finish()).state == "succeeded" and len(provider.charges) == 2


def test_starts_that_failed_before_any_write_cost_a_rehearsed_program_no_checkpoint(engine, provider):
    failed = rehearsal(engine)
    failed.charge("cus_0", description="dropped")
    script = Started(failed.run)
    script.charge("cus_0")
    Started(run := engine.approve(engine.work(script.finish()), "plan"))
    real = Started(engine.work(run))
    assert real.charge("cus_0").outcome == "sent"
    assert engine.work(real.finish()).state == "succeeded" and len(provider.charges) == 1
