import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from django.urls import reverse

from console.gateway import waitress
from console.process.server import THREADS
from engine.core.limits import GATEWAY_BYTES
from tests.support.engine import wait_for
from tests.support.listening import listener  # noqa: F401
from tests.support.people import person
from tests.support.programs import HOOKS, Started, program, serving


@pytest.fixture
def url(engine, settings):
    with serving(settings) as url:
        yield url


@pytest.mark.parametrize("streams", [False, True], ids=["slow", "streaming"])
def test_open_calls_leave_room_for_the_pages(engine, client, url, listener, monkeypatch, streams):  # noqa: F811
    calls, go, model = THREADS + 4, threading.Event(), listener()
    monkeypatch.setattr(waitress, "KEPT_ALIVE", 0)

    def pieces():
        yield b"data: {}\n\n" if streams else b"{"
        go.wait(60)
        yield b"data: [DONE]\n\n" if streams else b"}"

    model.answer = lambda seen: (200, {"Content-Type": "text/event-stream"} if streams else {}, pieces())
    price = {"currency": "USD", "input_per_million": "1", "output_per_million": "1"}
    engine.connect("llm", "openai", base_url=model.url, concurrency=calls, options={"prices": {"small": price}})
    script = Started(engine.work(engine.submit(program({"connection": "llm", "spend": {"USD": 100}}))))
    waiting = engine.hold(engine.submit(program(HOOKS)))
    client.force_login(person("approver", "approver"))

    def ask(number):
        body = {"model": "small", "max_tokens": 9, "stream": streams, "messages": [number]}
        headers = {"Authorization": f"Bearer {script.key}"}
        return urllib3.request("POST", f"{url}/gateway/llm/chat/completions", json=body, headers=headers, retries=False)

    with ThreadPoolExecutor(calls) as pool:
        answers = pool.map(ask, range(calls))
        try:
            wait_for(lambda: len(model.seen) == calls, 20)
            monkeypatch.setattr(waitress, "OPEN_CALLS", calls)
            cookie = {"Cookie": client.cookies.output(attrs=[], header="", sep=";").strip()}
            page = urllib3.request("GET", url + reverse("request", args=[waiting.pk]), headers=cookie, timeout=20)
            assert b"Approve" in page.data and ask(calls).json()["error"]["code"] == "planpin_busy"
        finally:
            go.set()
        assert {(answer.status, answer.headers["Connection"]) for answer in answers} == {(200, "close")}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused_before_its_end(url, chunked):
    client = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    client.putrequest("POST", "/gateway/crm/hook")
    client.putheader(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", GATEWAY_BYTES + 1)))
    client.endheaders()
    if chunked:
        size = f"{2 * GATEWAY_BYTES:x}\r\n".encode()
        client.send(size + bytes(GATEWAY_BYTES + 1 - len(size)))
    answer = client.getresponse()
    assert (answer.status, answer.headers["Planpin-Outcome"]) == (413, "refused")
    assert "16 MB" in json.load(answer)["error"]["message"]
    client.close()


def test_a_whole_url_as_the_target_is_refused(engine, provider, url):
    key = Started(engine.run(program(HOOKS))).key
    client = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    client.request("GET", f"{provider.url}/gateway/crm/rows", headers={"Authorization": f"Bearer {key}"})
    assert client.getresponse().status == 403 and not provider.fetches
    client.close()
