import json

import pytest

from console.demo.ledger import Answer
from console.demo.loopback import LoopbackServer
from engine.actions import openai_sdk
from engine.actions.openai import PROVIDER, Chat, total_cost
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
        ((401, {"error": {"message": f"bad key {SECRET}"}}), Failed),
        ((429, {"error": {"message": "slow down"}}), RateLimited),
        ((429, {"error": {"code": "insufficient_quota"}}), Failed),
        ((200, {"choices": []}), Failed),
        ((200, {"choices": [{"message": {"content": 5}}]}), Failed),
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


def test_only_the_connections_own_credential_is_sent(provider, monkeypatch):
    Model(provider)
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment")
    monkeypatch.setenv("OPENAI_ORG_ID", "from-the-environment")
    exchange, sent = openai_sdk.exchange, []

    def spy(endpoint, method, url, headers, *rest, **more):
        sent.append(headers)
        return exchange(endpoint, method, url, headers, *rest, **more)

    monkeypatch.setattr(openai_sdk, "exchange", spy)
    assert isinstance(ask(provider.url, "half a character: \ud800"), Succeeded)
    assert sent[0]["authorization"] == f"Bearer {SECRET}" and "from-the-environment" not in json.dumps(sent)


def test_an_alias_is_sent_by_its_real_name_and_priced_by_its_own(provider):
    model = Model(provider)
    prices = {"primary": PRICE | {"max_output_tokens": 500}}
    outcome = ask(provider.url, model="primary", aliases={"primary": "small"}, prices=prices)
    assert (model.asked[0]["model"], model.asked[0]["max_completion_tokens"]) == ("small", 500)
    assert outcome.result["cost"] == {"USD": "0.00021"}


def test_d4_without_usage_the_cost_is_unknown_and_so_is_any_total_with_it(provider):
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
