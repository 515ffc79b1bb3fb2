import json
import threading

import pytest

from engine.models import Budget
from tests.support.programs import Started, program

PRICES = {"prices": {"small": {"currency": "USD", "input_per_million": "1000", "output_per_million": "1000"}}}
ASK = {"model": "small", "max_tokens": 1000, "messages": [{"role": "user", "content": "Write."}]}
STREAM = {"Content-Type": "text/event-stream"}
PATH = "/llm/chat/completions"


def usage(tokens):
    return {"usage": {"prompt_tokens": 10, "completion_tokens": tokens}}


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


def word(text):
    return event({"choices": [{"delta": {"content": text}}]})


@pytest.fixture
def model(engine, listener):
    server = listener()
    server.answer = lambda seen: (200, {}, json.dumps(usage(990)).encode())  # $1.00
    engine.connect("llm", "openai", base_url=f"{server.url}/v1", options=PRICES)
    return server


@pytest.fixture
def script(engine, model):
    run = engine.submit(program({"connection": "llm", "spend": {"USD": 300}}))
    assert (run.stored("plan")["spend"]["value"], run.stored("plan")["nodes"][0]["model_cost"]["value"]) == (
        {},
        {"USD": 300},
    )
    return Started(engine.approve(run) if run.open_hold else engine.work(run))


def test_a_call_is_refused_unless_the_most_that_it_could_cost_is_left(engine, script, model):
    assert [script.post(PATH, ASK).code for _ in range(3)] == ["", "", "overrun"]
    engine.approve(script.run, ceilings={"script": {"spend": {"USD": 450}}})
    again = Started(script.run)
    assert [again.post(PATH, ASK).outcome for _ in range(5)] == ["replayed"] * 2 + ["sent"] * 2 + ["refused"]
    assert len(model.seen) == 4


def test_what_cannot_be_priced_is_refused(script, model):
    bodies = [{"model": "large"}, {"service_tier": "priority"}, {"max_tokens": -1}, {"n": 1.5}, {"messages": None}]
    assert {script.post(PATH, ASK | more).code for more in bodies} == {"not_understood"}
    assert script.post("/llm/embeddings", {"model": "small"}).code == "not_allowed"
    assert script.post(PATH, ASK | {"n": 3}).code == "overrun" and not model.seen


def test_a_call_with_no_cap_is_given_one(engine, model):
    script = Started(engine.work(engine.submit(program({"connection": "llm", "spend": {"USD": 9000}}))))
    assert script.post(PATH, ASK | {"max_tokens": None}).status == 200
    assert json.loads(model.seen[0].body)["max_tokens"] == 16_384


def test_a_stream_passes_as_it_comes_and_settles_at_its_usage(script, model):
    first_was_read = threading.Event()

    def pieces():
        yield word("One")
        assert first_was_read.wait(30)
        yield word("sk_test_practice")[:48]
        yield word("sk_test_practice")[48:] + event({"choices": []} | usage(2)) + b"data: [DONE]\n\n"

    model.answer = lambda seen: (200, STREAM, pieces())
    answer = script.open("POST", PATH, json.dumps(ASK | {"stream": True}).encode(), content_type="application/json")
    assert next(answer.pieces) == word("One")
    first_was_read.set()
    rest = b"".join(answer.pieces)
    assert rest == word("[secret]") + b"\ndata: [DONE]\n\n"
    assert script.run.steps.get(type="entry").calls.get().cost == 1_200_000  # 12 tokens: 1.2 cents
    assert Started(script.run).post(PATH, ASK | {"stream": True}).body == word("One") + rest and len(model.seen) == 1


def test_a_stream_that_ignores_its_cap_is_cut_off(script, model):
    model.answer = lambda seen: (200, STREAM, (word("more") for _ in range(100_000)))
    body = script.post(PATH, ASK | {"stream": True, "max_tokens": 5}).body
    assert body.count(b"more") <= 21 and b"planpin_cut_off" in body


def test_hanging_up_on_a_stream_gives_no_spend_back(script, model):
    model.answer = lambda seen: (200, STREAM, word("One"))
    for _ in range(2):
        body = json.dumps(ASK | {"stream": True}).encode()
        script.open("POST", PATH, body, content_type="application/json").pieces.close()
    assert script.post(PATH, ASK).code == "overrun" and not script.run.effects.filter(state="sending")


def test_a_models_cost_draws_on_budgets(engine, script, model):
    Budget.objects.create(name="Models", scope="connection", target="llm", period="day", currency="USD", limit=150)
    assert [script.post(PATH, ASK).code for _ in range(2)] == ["", "budget"]
    engine.approve(script.run, "budget")
    assert script.post(PATH, ASK).outcome == "sent"
