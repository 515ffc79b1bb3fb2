"""What docs/programs.md says that the gateway never does, each against servers on the loopback."""

import base64
import json
from urllib.parse import urlencode

import pytest

from engine.models import CustomAction, Effect, ProgramCall
from tests.support.programs import Started, charge_form, charges, program

SECRET = "sk_test_practice"
CHARGE = urlencode(charge_form("cus_0"))
ANY_NOTE = {"connection": "crm", "method": "POST", "path": "/notes/*", "count": 99}


@pytest.fixture
def crm(engine, listener):
    server = listener()
    engine.connect("crm", "http", base_url=f"{server.url}/api")
    return server


@pytest.fixture
def script(engine, crm):
    by_path = {"connection": "stripe", "method": "POST", "path": "/*/*", "count": 9}
    return Started(engine.run(program(ANY_NOTE, by_path, charges(9, 5000))))


def test_it_reaches_nothing_outside_the_connections_address(script, crm, listener):
    other = listener()
    host = other.url.removeprefix("http://")
    paths = [
        "/notes/..",
        "/../admin",
        "/notes/%2e%2e",
        "/notes/%252e%252e",
        "/notes/a%2F..%2F..%2Fadmin",
        "/notes/a%5Cb",
    ]
    paths += ["/notes/..;", "/notes/a;b", "/notes//a", "/notes/a%00", "/notes/a%3Fb", "/notes/%ff", "/notes/a%0d%0aX:y"]
    paths += [f"/{other.url}/x", f"//{host}/x", f"@{host}/x", f"/\\{host}"]
    for path in paths:
        for answer in (script.call("GET", f"/crm{path}"), script.post(f"/crm{path}", {})):
            assert (answer.status, answer.outcome) == (403, "refused"), path
    assert script.call("GET", "/crm/notes", host=host).status == 200
    assert [seen.path for seen in crm.seen] == ["/api/notes"] and not other.seen


def test_it_follows_no_redirect_and_shows_none_that_leads_elsewhere(script, crm, listener, settings):
    other = listener()
    crm.answer = lambda seen: (307, {"Location": other.url, "Link": f'<{other.url}>; rel="next"'}, b"")
    for answer in (script.call("GET", "/crm/notes"), script.post("/crm/notes/1", {})):
        assert answer.status == 307 and not {"location", "link"} & answer.headers.keys()
    crm.answer = lambda seen: (302, {"Location": "/api/moved", "Link": f'<{crm.url}/api/notes?p=2>; rel="next"'}, b"")
    headers, through = script.call("GET", "/crm/notes").headers, f"{settings.PLANPIN_URL}/gateway/crm"
    assert (headers["location"], headers["link"]) == (f"{through}/moved", f'<{through}/notes?p=2>; rel="next"')
    assert len(crm.seen) == 3 and not other.seen


def test_it_passes_on_no_override_and_no_header_that_the_pin_does_not_name(script, crm, provider):
    for name in ("x_http_method_override", "stripe_account", "stripe_context", "openai_project", "x_dry_run"):
        header = {name: "DELETE"}
        answers = [script.call("GET", "/crm/notes", **header), script.post("/crm/notes/1", {}, **header)]
        answers.append(script.form("/stripe/v1/payment_intents", CHARGE, **header))
        assert {each.code for each in answers} == {"not_understood"}, name
    answers = [script.form("/crm/notes/1", {"_method": "DELETE"}), script.post("/crm/notes/1", {"_method": "DELETE"})]
    answers.append(script.post("/crm/notes/1?_method=DELETE", {}))
    assert {each.code for each in answers} == {"not_understood"} and not crm.seen and not provider.calls


def test_a_header_that_the_pin_names_is_sent_with_that_value_alone(engine, crm):
    script = Started(engine.run(program(ANY_NOTE | {"headers": {"X-Tenant": "one"}})))
    assert [script.post("/crm/notes/1", {}, x_tenant=name).outcome for name in ("two", "one")] == ["refused", "sent"]
    assert [seen.headers["X-Tenant"] for seen in crm.seen] == ["one"]


def test_it_never_prices_one_body_and_sends_another(script, crm, provider):
    path = "/stripe/v1/payment_intents"
    bodies = [f"{CHARGE}&{more}" for more in ("amount=9", "%61mount=9", "amount[]=9", "transfer_data[destination]=a")]
    bodies += [CHARGE.replace("5000", amount) for amount in ("5e3", "-5000", "50.00", "5000;amount=9", "%EF%BC%95")]
    answers = [script.form(path, body) for body in (*bodies, CHARGE.replace("true", "false"))]
    answers += [script.form(f"{path}?amount=9", CHARGE), script.post(path, charge_form("cus_0"))]
    answers += [script.form(path, CHARGE, content_encoding="gzip")]
    for kind in ("multipart/form-data; boundary=a", "text/plain", "application/json; charset=utf-16"):
        answers += [script.form(path, CHARGE, content_type=kind), script.post("/crm/notes/1", {}, content_type=kind)]
    for body in (b'{"a": 1, "a": 2}', b'{"a": 0.12345678901234567890}', b'{"a": NaN}', b"{} {}", b"[" * 9999):
        answers.append(script.call("POST", "/crm/notes/1", body, content_type="application/json"))
    answers.append(script.post("/crm/notes/1?a=2", {"a": 1}))
    assert {each.code for each in answers} == {"not_understood"} and not crm.seen and not provider.calls


@pytest.mark.parametrize("path", ["/v1/payment_intents/", "/V1/Payment_Intents", "/v1/%70ayment_intents"])
def test_a_path_entry_lets_no_action_past_its_own_limit(script, provider, path):
    assert script.form(f"/stripe{path}", charge_form("cus_0", 5001)).code == "overrun" and not provider.calls
    assert script.run.open_hold.document["requested"]["spend"] == {"USD": 5001}


@pytest.mark.parametrize("last", ["refunds", "Refund"])
def test_a_refund_at_its_charges_address_is_priced_as_a_refund(engine, listener, last):
    stripe = listener()
    stripe.answer = lambda seen: (200, {}, b'{"id": "ch_1", "amount": 7000, "currency": "usd"}')
    engine.connect("stripe", "stripe", base_url=stripe.url)
    script = Started(run := engine.work(engine.submit(program(rehearse=True, writes=["stripe"]))))
    assert script.form(f"/stripe/v1/charges/ch_1/{last}", {"charge": "ch_2"}).code == "not_understood"
    assert script.call("POST", f"/stripe/v1/charges/ch_1/{last}").outcome == "rehearsed"
    assert engine.hold(engine.work(script.finish()), "plan").document["requested"]["spend"] == {"USD": 7000}
    assert (run.effects.get().action, run.effects.get().args["charge"]) == ("stripe.refund_create", "ch_1")


def test_a_read_never_writes(engine, crm):
    engine.connect("shop", "shop", base_url=crm.url)
    CustomAction.objects.create(
        action_id="shop.close", definition={"method": "GET", "path": "/close", "class": "irreversible"}
    )
    script = Started(engine.work(engine.submit(program(reads=["shop"]))))
    answers = [script.call(method, "/shop/close") for method in ("GET", "HEAD")]
    answers += [script.call("GET", "/shop/a", b"x=1"), script.call("GET", "/shop/a?x=1;_method=DELETE")]
    answers += [script.call(method, "/shop/a") for method in ("POST", "DELETE", "TRACE", "OPTIONS", "get")]
    assert {each.outcome for each in answers} == {"refused"} and not crm.seen
    assert script.call("GET", "/shop/a?x=1&x=2").outcome == "sent" and crm.seen[0].path == "/a?x=1&x=2"


def test_the_secret_goes_only_to_the_provider_and_the_key_never_does(script, crm, caplog):
    def echo(status):
        said = {"Request-Id": SECRET, "Set-Cookie": "session=1"}
        return lambda seen: (status, said, json.dumps({"you_sent": dict(seen.headers), "ends": SECRET[-4:]}).encode())

    answers = []
    for status in (200, 400, 401):
        crm.answer = echo(status)
        answers += [script.call("GET", "/crm/notes"), script.post("/crm/notes/1", {"n": status})]
    basic = base64.b64encode(f"{script.key}:".encode()).decode()
    answers += [script.call("GET", "/crm/a", authorization=f"Basic {basic}")]
    answers += [script.call("GET", "/crm/a", authorization="", x_api_key=script.key)]
    assert [seen.headers["Authorization"] for seen in crm.seen] == [f"Bearer {SECRET}"] * 8
    assert not any(script.key in str(seen.headers) for seen in crm.seen)
    kept = [(bytes(row.body), row.headers) for row in ProgramCall.objects.all()], list(Effect.objects.values())
    assert SECRET not in repr([[(each.body, each.headers) for each in answers], kept, caplog.text])
    assert SECRET[-4:].encode() not in answers[4].body and "set-cookie" not in answers[0].headers


def test_a_wrong_key_is_told_nothing(script, crm):
    for key in ("", SECRET, script.key[:-1] + "01"[script.key[-1] == "0"], f"ppk_{'0' * 32}_{'0' * 48}"):
        assert script.call("GET", "/crm/notes", authorization=f"Bearer {key}").status == 401
        assert script.post("/crm/notes/1", "x" * 100_000, authorization=f"Bearer {key}").status == 401
    assert not crm.seen
