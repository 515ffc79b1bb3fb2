import pytest

from console.demo.ledger import Answer
from console.demo.loopback import LoopbackServer
from engine.actions.completions import why_no_answer
from engine.actions.openai import PROVIDER, Chat, most_cost, total_cost
from engine.actions.protocol import BadArgument, Call, Endpoint, Failed, RateLimited, Succeeded, Unknown, Unreached
from tests.support.autonomy import Model, says

SECRET = "sk-practice-secret"
PRICE = {"currency": "usd", "input_per_million": "0.15", "output_per_million": "0.60"}


def ask(url, content="Hello", model="small", **options):
    call = Call("key", {"model": model, "messages": [{"role": "user", "content": content}]})
    return Chat().send(Endpoint("llm", "openai", f"{url}/v1", SECRET, options), call)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        ((500, {"error": {"message": "broken"}}), Failed),
        ((502, "bad gateway"), Unreached),
        ((503, {"error": {"message": "overloaded"}}), Unreached),
        ((529, {"error": {"message": "overloaded"}}), Unreached),
        ((401, {"error": {"message": f"bad key {SECRET}"}}), Failed),
        ((429, {"error": {"message": "slow down"}}), RateLimited),
        ((429, {"error": {"code": "insufficient_quota"}}), Failed),
        ((200, {"choices": []}), Failed),
        ((200, {"choices": [{"message": {"content": 5}}]}), Failed),
        ((200, {"error": {"message": f"no credit for {SECRET}"}}), Failed),
        ((200, "text"), Failed),
    ],
)
def test_a_bad_answer_is_one_call_and_never_shows_the_secret(provider, answer, kind):
    model = Model(provider)
    model.replies = [answer]
    outcome = ask(provider.url)
    assert (type(outcome), len(model.asked)) == (kind, 1)
    assert SECRET not in outcome.cause and not getattr(outcome, "may_pass", False)


def test_a_lost_answer_a_redirect_and_a_server_that_is_away(provider):
    model = Model(provider)
    answers = [None, Answer(307, {}, (("Location", f"{provider.url}/v1/chat/completions"),))]
    server = LoopbackServer(0, lambda *_: answers.pop(0))
    url = f"http://127.0.0.1:{server.server_port}"
    try:
        assert [type(ask(url)), type(ask(url))] == [Unknown, Failed]
    finally:
        server.close()
    assert isinstance(ask(url), Unreached | Unknown) and model.asked == []


def completion(finish="stop", usage=None, **message):
    return 200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def caps(server):
    return [{name: value for name, value in seen.json.items() if name.startswith("max_")} for seen in server.seen]


def test_a_request_carries_the_connections_secret_and_any_text(server):
    server.script = [says("Hi.")]
    assert isinstance(ask(server.url, "Grüße \ud800"), Succeeded)
    [seen] = server.seen
    assert (seen.target, seen.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {SECRET}")
    assert seen.json == {"model": "small", "messages": [{"role": "user", "content": "Grüße ?"}]}


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(server):
    server.script = [(503, {}, {"Retry-After": "7"})]
    assert ask(server.url).retry_after_s == 7


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (completion(refusal="I cannot help."), "refused. I cannot help."),
        (completion(content="Sorry.", refusal="I cannot help."), "refused"),
        (completion(content=[{"type": "refusal", "refusal": "I cannot help."}]), "refused"),
        (completion("refusal", content=""), "refused"),
        (completion("length", content="Dear cust"), "cut off"),
        (completion("content_filter", content="Dear"), "withheld"),
        *((completion(word, content="Dear"), word) for word in ("error", "abort", "insufficient_system_resource")),
    ],
)
def test_a_refusal_or_half_an_answer_is_no_answer(server, reply, words):
    server.script = [reply]
    assert words in why_no_answer(ask(server.url).result)


@pytest.mark.parametrize("finish", ["stop", "STOP", "eos", None])
def test_a_whole_answer_is_its_text_without_the_reasoning(server, finish):
    parts = [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "Pay."}]
    server.script = [completion(finish, content=parts, refusal=None, reasoning_content="Hm.")]
    result = ask(server.url).result
    assert (why_no_answer(result), result["message"]) == (None, {"role": "assistant", "content": "Pay."})


@pytest.mark.parametrize(
    ("completed", "reasoning", "total", "output"),
    [(103, 94, 135, 103), (9, 94, 135, 103), (9, None, 135, 103), (9, 94, None, 103), (94, 9, 135, 103), (9, 0, 0, 9)],
)
def test_reasoning_tokens_are_counted_once_wherever_the_server_puts_them(server, completed, reasoning, total, output):
    usage = {"prompt_tokens": 32, "completion_tokens": completed, "total_tokens": total}
    server.script = [completion(usage=usage | {"completion_tokens_details": {"reasoning_tokens": reasoning}})]
    assert ask(server.url).result["tokens"] == {"input": 32, "output": output}


def test_a_server_that_refuses_max_tokens_gets_the_cap_by_its_new_name_from_then_on(server):
    refusal = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    server.script = [(400, {"error": {"message": refusal}}), says("Hi."), says("Hi.")]
    for _ in range(2):
        assert isinstance(ask(server.url, model="o3", prices={"o3": PRICE | {"max_output_tokens": 500}}), Succeeded)
    assert caps(server) == [{"max_tokens": 500}, {"max_completion_tokens": 500}, {"max_completion_tokens": 500}]


@pytest.mark.parametrize(("stated", "outcome"), [({}, Succeeded), ({"max_output_tokens": 16_384}, Failed)])
def test_only_the_default_cap_is_dropped_for_a_model_that_cannot_reach_it(server, stated, outcome):
    server.script = [(400, {"error": {"message": "16384 is too large: this model writes 4096."}})] * 2 + [says("Hi.")]
    assert type(ask(server.url, prices={"small": PRICE | stated})) is outcome
    assert caps(server)[:2] == [{"max_tokens": 16_384}, {"max_completion_tokens": 16_384}]


def test_a_400_for_another_cause_is_not_sent_again(server):
    server.script = [(400, {"error": {"message": "No such model."}})]
    assert (type(ask(server.url, prices={"small": PRICE})), len(server.seen)) == (Failed, 1)


@pytest.mark.parametrize(("bound", "content"), [({"max_input_tokens": 100}, "請" * 40), ({}, "7" * 128_000)])
def test_an_input_that_could_pass_its_limit_is_not_sent(server, bound, content):
    outcome = ask(server.url, content, prices={"small": PRICE | bound})
    assert "prices.small.max_input_tokens" in outcome.cause and server.seen == []


def test_the_most_that_a_call_can_cost_goes_by_its_own_size():
    args = {"model": "small", "messages": [{"role": "user", "content": "x" * 970}]}
    assert most_cost(args, {"prices": {"small": PRICE | {"max_output_tokens": 100}}}) == {"USD": "0.00021"}
    assert most_cost(args, {}) is None


def test_an_alias_is_sent_by_its_real_name_and_priced_by_its_own(provider):
    model = Model(provider)
    prices = {"primary": PRICE | {"max_output_tokens": 500}}
    outcome = ask(provider.url, model="primary", aliases={"primary": "small"}, prices=prices)
    assert (model.asked[0]["model"], model.asked[0]["max_tokens"]) == ("small", 500)
    assert outcome.result["cost"] == {"USD": "0.00021"}


def test_without_usage_the_cost_is_unknown_and_so_is_any_total_with_it(provider):
    Model(provider).replies = [(200, says("Hi.")[1] | {"usage": None})]
    assert ask(provider.url, prices={"small": PRICE}).result["cost"] is None
    assert total_cost([{"USD": "0.1"}, None]) is None
    assert total_cost([{"USD": "0.1"}, {"USD": "0.2"}, {"EUR": "10"}]) == {"USD": "0.3", "EUR": "10"}


@pytest.mark.parametrize(
    "options",
    [
        {"price": {}},
        {"prices": None},
        {"prices": {"small": None}},
        {"prices": {"small": PRICE | {"input_per_million": 0.15}}},
        {"prices": {"small": PRICE | {"currency": "dollars"}}},
        {"prices": {"small": PRICE | {"max_output_tokens": 0}}},
        {"aliases": {"primary": 1}},
    ],
)
def test_options_that_cannot_be_used_are_refused(options):
    PROVIDER.check_options({"prices": {"small": PRICE}})
    with pytest.raises(BadArgument):
        PROVIDER.check_options(options)


def test_a_probe_lists_the_models(provider):
    assert isinstance(PROVIDER.probe(Endpoint("llm", "openai", f"{provider.url}/v1")), Succeeded)
    assert isinstance(PROVIDER.probe(Endpoint("llm", "openai", f"{provider.url}/v2")), Failed)
