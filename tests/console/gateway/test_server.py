import http.client
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from console.process.server import THREADS
from engine.core.limits import GATEWAY_BYTES
from tests.support.engine import wait_for
from tests.support.programs import HOOKS, Started, program, serving


@pytest.fixture
def url(engine, settings):
    with serving(settings) as url:
        yield url


def test_slow_calls_leave_the_pages_their_threads(engine, provider, url):
    calls, go = THREADS + 4, threading.Event()
    engine.connect("crm", "http", concurrency=calls)
    provider.fault = lambda number, params: go.wait(60) and None
    headers = {"Authorization": f"Bearer {Started(engine.run(program(HOOKS | {'count': calls}))).key}"}
    with ThreadPoolExecutor(calls) as pool:
        answers = pool.map(
            lambda n: urllib3.request("POST", f"{url}/gateway/crm/hook", json=n, headers=headers), range(calls)
        )
        try:
            wait_for(lambda: provider.calls == calls, 20)
            assert urllib3.request("GET", url, timeout=20).status == 200
        finally:
            go.set()
        assert {answer.headers["Planpin-Outcome"] for answer in answers} == {"sent"}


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
