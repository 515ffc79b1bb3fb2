import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from console.demo.provider import PracticeProvider

CHARGE = {"amount": "500", "currency": "usd", "confirm": "true", "customer": "cus_1"}


def post(provider, key, fields=CHARGE, kind="payment_intents"):
    pool, headers = urllib3.PoolManager(retries=False), {"Idempotency-Key": key}
    return pool.request("POST", f"{provider.url}/v1/{kind}", fields=fields, headers=headers, encode_multipart=False)


def get(provider, path):
    return urllib3.request("GET", provider.url + path, retries=False).json()


def test_a_key_replays_its_first_answer_until_it_is_forgotten(provider):
    first, again = post(provider, "a"), post(provider, "a")
    assert first.json() == again.json() and again.headers["Idempotent-Replayed"] == "true"
    assert post(provider, "a", CHARGE | {"amount": "501"}).json()["error"]["type"] == "idempotency_error"
    assert (len(provider.charges), provider.calls) == (1, 3)
    provider.forget_keys()
    post(provider, "a")
    assert len(provider.charges) == 2


def test_a_key_is_in_use_while_its_first_call_runs(provider, monkeypatch):
    running, release = threading.Event(), threading.Event()
    monkeypatch.setattr(provider, "_take_time", lambda: (running.set(), release.wait(60)))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(post, provider, "a")
        running.wait(60)
        rivals = list(threads.map(lambda _: post(provider, "a").status, range(4)))
        release.set()
    assert (first.result().status, rivals, len(provider.charges)) == (200, [409] * 4, 1)


@pytest.mark.parametrize(
    ("fault", "statuses", "charged"),
    [
        ("429", [429, 200], 1),
        ("401", [401, 200], 1),
        ("503", [503, 200], 1),
        ("500", [500, 500], 1),
        ("decline", [402, 402], 0),
    ],
)
def test_only_a_call_that_was_processed_is_remembered(provider, fault, statuses, charged):
    provider.fault = lambda number, params: fault if number == 1 else None
    assert [post(provider, "a").status for _ in range(2)] == statuses
    assert len(provider.charges) == charged


def test_a_dropped_call_has_done_its_work(provider):
    provider.fault = lambda number, params: "drop"
    with pytest.raises(urllib3.exceptions.ProtocolError):
        post(provider, "a")
    assert post(provider, "a").json()["id"] == provider.charges[0]["id"]


def test_refunds_cannot_pass_their_payment_and_no_amount_means_the_rest(provider):
    provider.add_payment("pi_old", 500, "eur")
    asked = [{"amount": "200"}, {"amount": "200"}, {"amount": "200"}, {"amount": ""}, {}, {}]
    answers = [post(provider, str(n), {"payment_intent": "pi_old"} | more, "refunds") for n, more in enumerate(asked)]
    assert [answer.status for answer in answers] == [200, 200, 400, 400, 200, 400]
    assert [(made["amount"], made["currency"]) for made in provider.refunds] == [
        (200, "eur"),
        (200, "eur"),
        (100, "eur"),
    ]
    assert provider.charges == []


def test_a_list_is_paged_newest_first(provider):
    ids = [post(provider, str(n), CHARGE | {"customer": f"cus_{n % 2}"}).json()["id"] for n in range(12)]
    first = get(provider, "/v1/payment_intents")
    assert ([made["id"] for made in first["data"]], first["has_more"]) == (ids[:1:-1], True)
    last = get(provider, f"/v1/payment_intents?customer=cus_1&starting_after={ids[5]}")
    assert ([made["id"] for made in last["data"]], last["has_more"]) == ([ids[3], ids[1]], False)


def test_rows_hooks_and_the_model_answer_as_scripted(provider):
    provider.rows, provider.model = [1], lambda body: (201, {"heard": body})
    assert get(provider, "/rows") == {"rows": [1]} and provider.fetches == 1
    for _ in range(2):
        urllib3.request("POST", f"{provider.url}/hook", json={"to": "a"}, headers={"Idempotency-Key": "same"})
    assert provider.hooks == [{"to": "a"}] * 2
    assert urllib3.request("POST", f"{provider.url}/v1/chat/completions", json={"a": 1}).json() == {"heard": {"a": 1}}


def test_stopping_cuts_open_connections_too():
    provider = PracticeProvider().start()
    assert provider.url.startswith("http://127.0.0.1:") and get(provider, "/rows") == {"rows": []}
    provider.stop()
    with pytest.raises(urllib3.exceptions.HTTPError):
        get(provider, "/rows")
