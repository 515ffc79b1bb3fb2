import json

import pytest

from engine import api
from engine.models import Budget
from engine.worker.nodes import agents
from tests.support.autonomy import BROKEN, agent, attempts, charge_call, charges, draft, outcomes, says
from tests.support.flows import charge, flow, usd

PRICES = {"prices": {"small": {"currency": "USD", "input_per_million": "0.15", "output_per_million": "0.60"}}}
LIMIT = {"max_input_tokens": 3000}


def test_a_retry_has_all_its_steps_again_and_repeats_no_write(engine, model):
    twice = [charges("cus_a"), charges("cus_b")]
    model.replies = [*twice, BROKEN, *twice, says("Settled.")]
    run = engine.run(flow(agent(max_steps=3, retries=1, budget={"max_tool_calls": 2})))
    assert (run.state, run.spent, engine.charged()) == ("succeeded", {"USD": 200}, ["cus_a", "cus_b"])
    assert [(attempt.outcome, attempt.data["steps"]) for attempt in attempts(run)] == [("failed", 3), ("succeeded", 3)]
    opening, recorded = model.asked[3]["messages"], model.asked[4]["messages"][-1]["content"]
    assert len(opening) == 2 and "cus_a" in opening[1]["content"] and "cus_b" in opening[1]["content"]
    assert json.loads(recorded)["id"] == engine.provider.charges[0]["id"]


def test_one_step_too_many_is_stopped_before_its_write(engine, model):
    model.replies = [charges(f"cus_{number}") for number in range(9)]
    run = engine.run(flow(agent(max_steps=3)))
    assert (run.state, len(model.asked), engine.charged()) == ("failed", 3, ["cus_0", "cus_1"])
    assert "more steps than its limit of 3" in run.error


@pytest.mark.parametrize(("budget", "cents"), [({}, 600), ({"max_tool_calls": 1}, 100)])
def test_money_and_writes_are_not_reset_by_a_retry(engine, model, budget, cents):
    model.replies = [charges("cus_a", cents), BROKEN, charges("cus_b", cents), says("Settled.")]
    run = engine.run(flow(agent(retries=1, budget=budget)))
    assert engine.hold(run, "overrun").document["sent"] == usd(1, cents)
    assert engine.charged() == ["cus_a"]


def test_tool_calls_are_limited_in_an_attempt_and_counted_afresh_in_the_next(engine, model, provider):
    fetch = ("http_GET", {"path": "/rows"})
    engine.connect("http", "http")
    model.replies = [says(None, fetch, fetch, fetch), says(None, fetch, fetch), says("Read.")]
    run = engine.work(engine.submit(flow(agent(retries=1, tools=["http.GET"], budget={"max_tool_calls": 2}))))
    assert (run.state, outcomes(run), provider.fetches) == ("succeeded", ["failed", "succeeded"], 4)


def test_a_model_with_no_price_costs_unknown_and_not_nothing(engine, model):
    run = engine.work(engine.submit(flow(draft())))
    assert run.source.plan["nodes"][0]["model_cost"] == {"kind": "unknown", "value": None}
    assert (attempts(run)[0].data["cost"], attempts(run)[0].data["tokens"]) == (None, {"input": 1000, "output": 100})


def test_a_priced_models_cost_is_metered_apart_from_what_tools_move(engine, model):
    engine.connect("llm", "openai", "/v1", options=PRICES)
    model.replies = [charges("cus_a"), says("Settled.")]
    run = engine.run(flow(agent()))
    assert (attempts(run)[0].data["cost"], run.spent) == ({"USD": "0.00042"}, {"USD": 100})


def test_a_write_beyond_the_allowance_holds_and_goes_on_from_its_transcript(engine, model):
    model.replies = [says(None, charge_call("cus_a", 600), charge_call("cus_b", 600)), says("Settled.")]
    run = engine.run(flow(agent()))
    assert (engine.hold(run, "overrun").document["requested"], engine.charged()) == (usd(1, 600), ["cus_a"])

    run = engine.approve(run, "overrun")
    assert (run.state, engine.charged(), len(model.asked)) == ("succeeded", ["cus_a", "cus_b"], 2)
    assert [message.get("tool_call_id") for message in model.asked[1]["messages"][-2:]] == ["call_0", "call_1"]


def test_room_made_for_a_write_that_fails_does_not_go_to_another(engine, model, provider):
    provider.fault = lambda number, params: "decline" if params["customer"] == "cus_a" else None
    model.replies = [charges("cus_a", 500_000), charges("cus_b", 500_000), says("Settled.")]
    run = engine.approve(engine.run(flow(agent())), "overrun")
    assert (engine.hold(run).document["requested"], engine.charged()) == (usd(1, 500_000), [])


def test_a_rejected_overrun_sends_nothing_more(engine, model):
    model.replies = [charges("cus_a", 5000)]
    run = engine.run(flow(agent()))
    api.refuse(engine.hold(run, "overrun"), by="approver")
    assert (engine.work(run).state, engine.provider.calls, len(model.asked)) == ("rejected", 0, 1)


def test_a_tool_that_was_not_given_is_refused(engine, model):
    model.replies = [says(None, ("stripe_refund_create", {"payment_intent": "pi_1", "amount_cents": 1})), says("Oh.")]
    run = engine.run(flow(agent()))
    assert (run.state, engine.provider.calls) == ("succeeded", 0)
    assert "not given a tool" in model.told()
    assert [tool["function"]["name"] for tool in model.asked[0]["tools"]] == ["stripe_charge_create"]


@pytest.mark.parametrize(
    "arguments",
    ["{not json", "[1]", '{"amount_cents": -5}', '{"amount_cents": NaN}', '{"amount_cents": 1, "amount_cents": 9}'],
)
def test_malformed_arguments_go_back_to_the_model_and_cost_a_step(engine, model, arguments):
    model.replies = [says(None, ("stripe_charge_create", arguments)), says("Sorry.")]
    run = engine.run(flow(agent()))
    assert "Nothing was sent" in json.loads(model.told())["error"]
    assert (run.state, attempts(run)[0].data["steps"], engine.provider.calls) == ("succeeded", 2, 0)


def test_a_template_in_a_models_arguments_stays_text(engine, model):
    model.replies = [charges("{{ctx.secret}}"), says("Settled.")]
    engine.run(flow(agent()), secret="hidden")
    assert engine.charged() == ["{{ctx.secret}}"]


def test_an_airlock_asks_for_each_write_and_the_model_hears_of_one_left_out(engine, model):
    model.replies = [charges("cus_a"), charges("cus_b"), charges("cus_c"), says("Settled.")]
    run = engine.run(flow(agent(disposition="airlock")))
    assert engine.charged() == []
    run = engine.approve(run, "checkpoint")
    assert engine.charged() == ["cus_a"]
    run = engine.approve(run, "checkpoint", limit={"count": 0})
    assert "left it out" in model.told()
    run = engine.approve(run, "checkpoint")
    assert (run.state, engine.charged()) == ("partial", ["cus_a", "cus_c"])


def test_a_shared_budget_holds_an_agent(engine, model):
    Budget.objects.create(name="Day", scope="connection", target="stripe", period="day", currency="USD", limit=150)
    model.replies = [charges("cus_a"), charges("cus_b"), says("Settled.")]
    engine.hold(engine.run(flow(agent())), "budget")
    assert engine.charged() == ["cus_a"]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_costs_no_step_and_no_attempt(engine, model, status):
    model.replies = [(status, {"error": {"message": "slow down"}}), says("Done.")]
    run = engine.work_ahead(engine.submit(flow(draft())))
    assert (run.state, outcomes(run), len(model.asked)) == ("succeeded", ["succeeded"], 2)


def test_a_server_error_is_one_call_and_ends_the_attempt(engine, model):
    model.replies = [BROKEN]
    run = engine.work_ahead(engine.submit(flow(draft(retry={"max": 2, "backoff_s": 60}))))
    assert (run.state, outcomes(run), len(model.asked)) == ("failed", ["failed"] * 3, 3)
    first, second, third = (attempt.at for attempt in attempts(run))
    assert (second - first).total_seconds() >= 60 and (third - second).total_seconds() >= 120


@pytest.mark.parametrize(
    ("reply", "words"), [(says("No.", charge_call("cus_a"), finish="refusal"), "refused"), (says(" "), "empty")]
)
def test_no_write_is_made_from_what_is_no_answer(engine, model, reply, words):
    model.replies = [reply]
    assert words in engine.run(flow(agent())).error and engine.provider.calls == 0


def test_what_a_server_put_beside_a_tool_call_goes_back_to_it(engine, model):
    model.replies = [charges("cus_a"), says("")]
    message = model.replies[0][1]["choices"][0]["message"]
    message |= {"content": "", "reasoning_content": "", "reasoning_details": [{"signature": "c2ln"}]}
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    assert engine.run(flow(agent())).state == "succeeded"
    assert model.asked[1]["messages"][-2] == message and set(model.asked[1]) == {"model", "messages", "tools"}


def test_a_conversation_stops_at_its_limit_of_input_by_the_servers_own_count(engine, model):
    engine.connect("llm", "openai", "/v1", options={"prices": {"small": PRICES["prices"]["small"] | LIMIT}})
    model.replies = [says("word " * 200, ("nothing", {})) for _ in range(9)]
    for step, (_, body) in enumerate(model.replies, 1):
        body["usage"]["prompt_tokens"] = 300 * step
    assert "max_input_tokens" in engine.run(flow(agent(max_steps=9))).error
    assert len(model.asked) == 6 and len(json.dumps(model.asked[-1])) > 2 * LIMIT["max_input_tokens"]


def test_a_json_answer_is_read_by_later_nodes_through_the_gate(engine, model):
    model.replies = [says('```json\n{"rows": [{"customer": "cus_a"}, {"customer": "cus_b"}]}\n```')]
    run = engine.run(flow(draft(), charge("{{nodes.draft.output.rows}}", bound=1)))
    assert engine.hold(run, "overrun").document["requested"] == usd(2, 10_000)


def test_the_time_limit_ends_an_attempt_before_its_next_write(engine, model, provider):
    provider.latency = 0.3
    model.replies = [charges("cus_a"), charges("cus_b"), says("Settled.")]
    run = engine.run(flow(agent(budget={"timeout_s": 0.25})))
    assert "longer than its limit" in run.error and "cus_b" not in engine.charged()


def test_a_conversation_too_long_to_store_ends_the_attempt(engine, model, monkeypatch):
    monkeypatch.setattr(agents, "_STEPS_TIMES_BYTES", 50_000)
    model.replies = [says("x" * 5_000, ("nothing", {}))]
    assert "too long to store" in engine.run(flow(agent(max_steps=100))).error
    assert len(model.asked) < 5
