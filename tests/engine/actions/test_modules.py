import json
import re
from dataclasses import replace

import pytest

from engine.actions.catalog import UnknownAction, load_catalog
from engine.actions.modules import ModuleSource
from engine.actions.modules.manifest import read_module
from engine.actions.protocol import ActionClass, BadArgument, Call, Failed, RateLimited, Succeeded, Unknown, Unreached
from engine.core.errors import Invalid
from engine.core.sizes import Money
from engine.workflow.unknown import NotKnown, Partial

FIELDS = {"type": {"type": "string", "required": True}, "note": {"required": "false"}, "amount": {"type": "number"}}
MANIFEST = {
    "id": "acme/shop-tools",
    "version": "1.2.0",
    "credential_spec": {"provider": "shop", "required": ["api_key"]},
    "requires": {"network": ["*.shop.example"]},
    "commands": [
        {"id": "shop.order.add", "mode": "write_requires_approval", "risk": "low", "input_schema": FIELDS},
        {"name": "shop.order-list", "side_effects": "none", "input_schema": {"type": "object", "required": ["since"]}},
        {"id": "shop.draft", "provider": "ai", "mode": "read", "side_effects": "external"},
        {"id": "ping"},
    ],
}
ADD = "acme/shop-tools:shop.order.add"
PRELUDE = """
import json, os, urllib.request
H = __rc_helpers__
BASE = H["vault_get"]("shop")["base_url"]
"""


def action(name=ADD, handler="", overrides=None, folder=None):
    return load_catalog(modules=[ModuleSource(MANIFEST, handler, overrides or {})], data_folder=folder).find(name)


@pytest.fixture
def run(server, tmp_path):
    def run(body, name="shop_order_add", key="effect-1", **settings):
        handler = f"{PRELUDE}def _h_{name.replace('-', '_')}(inputs, stamp):\n    " + "\n    ".join(body.splitlines())
        fields = {"api_key": "key-of-the-shop", "refresh_token": "refresh-me", "token_url": f"{server.url}/token"}
        endpoint = replace(server.endpoint(secret=json.dumps(fields)), **settings)
        return action(name, handler, folder=tmp_path).send(endpoint, Call(key, {"type": "é"}, first_sent_at=86400))

    return run


@pytest.mark.parametrize(
    "name",
    [ADD, "shop_order_add", "shop.order.add", "acme-shop-tools_shop_order_add", "acme-shop-tools_shop.order.add"],
)
def test_every_spelling_finds_the_command(name):
    assert action(name).id == ADD


def test_provider_class_and_hosts_come_from_the_manifest():
    found = [action(name) for name in ("shop_order_add", "shop_order-list", "ai_draft", "shop-tools_ping")]
    assert [one.provider for one in found] == ["shop", "shop", "ai", "shop-tools"]
    assert [one.action_class.value for one in found] == ["irreversible", "read", "irreversible", "irreversible"]
    assert (found[0].hosts, found[0].key_lifetime_s) == (("*.shop.example",), 0)
    assert "many records" in found[0].notes[0] and not found[1].notes


def test_the_workflows_module_settles_a_shared_name():
    catalog = load_catalog(modules=[ModuleSource(MANIFEST), ModuleSource(MANIFEST | {"id": "other/shop"})])
    assert catalog.find("shop_order_add", module="other/shop").id == "other/shop:shop.order.add"
    assert catalog.module_version("other/shop") == "1.2.0"
    with pytest.raises(UnknownAction, match="could mean"):
        catalog.find("shop_order_add")
    with pytest.raises(UnknownAction, match="not installed"):
        catalog.find("shop_order_add", module="third/shop")


def test_a_module_takes_a_built_in_name_only_for_workflows_that_depend_on_it():
    catalog = load_catalog(modules=[ModuleSource(MANIFEST | {"commands": [{"id": "stripe.charge_create"}]})])
    assert catalog.find("stripe_charge_create").id == "stripe.charge_create"
    assert catalog.find("stripe_charge_create", module="acme/shop-tools").module == "acme/shop-tools"


def test_required_arguments_are_checked_and_undeclared_ones_pass():
    action().check({"type": "a", "undeclared": 1})
    for name in (ADD, "shop_order-list"):
        with pytest.raises(BadArgument, match="required"):
            action(name).check({})


@pytest.mark.parametrize(
    ("args", "money"),
    [
        ({"amount": 19.99}, Money(1999, "USD")),
        ({"amount_cents": "250", "currency": "eur"}, Money(250, "EUR")),
        ({"batch": [{"line": {"total_cents": 100}}] * 4, "currency": "jpy"}, Money(400, "JPY")),
        ({"amountCents": 250, "Lines": [{"Amount": "1.00"}]}, Money(350, "USD")),
        ({"amount": "5.120", "currency_code": "KWD"}, Money(5120, "KWD")),
        ({"min_amount_cents": 5, "max_amount_cents": 9, "expected_amount_total": 1}, None),
    ],
)
def test_a_write_is_priced_by_the_names_of_its_arguments(args, money):
    assert action().price(args, "USD") == money
    assert action("shop_order-list").price(args, "USD") is None


@pytest.mark.parametrize(
    "args",
    [
        {"amount": None},
        {"amount_cents": True},
        {"amount": {"value": 5}},
        {"amount_cents": 5, "currency": "usd", "CurrencyCode": "EUR"},
        {"lines": [{"cost_cents": 500}, {"cost_cents": -400}]},
        {"lines": [{"cost_cents": 5, "currency": "eur"}, {"cost_cents": 5}]},
    ],
)
def test_an_amount_that_cannot_be_priced_is_refused(args):
    with pytest.raises(BadArgument):
        action().price(args, "USD")


def test_a_price_is_unknown_when_anything_that_could_hold_money_is():
    assert action().price(Partial({"amount": "1"}, ("amount", "type")), "USD") == Money(100, "USD")
    for unknown in ("amount_cents", "lines", "currency", "currency_code"):
        with pytest.raises(NotKnown):
            action().price(Partial({"amount": "1"}, ("amount", unknown)), "USD")


def test_an_amount_that_is_left_out_is_unpriced_money():
    assert action().unpriced_money({"type": "a"})
    assert not action(overrides={"shop.order.add": {"price": False}}).unpriced_money({"amount": 9})


def test_an_admin_can_say_better_and_a_pin_notices():
    price = {"argument": "total", "unit": "minor"}
    changed = action(overrides={"shop.order.add": {"class": "compensable", "price": price, "key_lifetime_s": 60}})
    assert (changed.action_class, changed.key_lifetime_s) == (ActionClass.COMPENSABLE, 60)
    assert changed.price({"total": 7, "amount": 9}, "USD") == Money(7, "USD")
    free = action(overrides={"shop.order.add": {"price": False}})
    assert free.price({"amount": 9}, "USD") is None
    assert len({repr(one.definition()) for one in (action(), changed, free, action(handler="x = 1"))}) == 4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ModuleSource([]), "manifest, id"),
        (ModuleSource(MANIFEST | {"id": "../outside"}), "manifest, id"),
        (ModuleSource(MANIFEST | {"commands": [{"id": "a"}, 5]}), "command 2: it needs"),
        (ModuleSource(MANIFEST | {"commands": [{"id": "a"}, {"name": "a"}]}), "defined twice"),
        (ModuleSource(MANIFEST, "x = 1\ndef ("), "handler, line 2"),
        (ModuleSource(MANIFEST, "", {"pong": {}}), 'no command "pong"'),
        (ModuleSource(MANIFEST, "", {"ping": {"class": "mild"}}), "overrides, ping, class"),
        (ModuleSource(MANIFEST, "", {"ping": {"price": {"argument": "a"}}}), "ping, price, unit: it is required."),
    ],
)
def test_a_wrong_module_names_its_place(source, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        read_module(source)


def test_a_handler_has_its_inputs_its_credential_and_no_more(run, monkeypatch):
    monkeypatch.setenv("OTHER_SECRET", "not for modules")
    outcome = run(
        "print('noise')\n"
        "return [inputs, stamp, H['vault_get']('shop')['api_key'], H['vault_get']('bank'), "
        "os.environ.get('OTHER_SECRET'), float('nan')], None"
    )
    assert outcome == Succeeded([{"type": "é"}, "1970-01-02T00:00:00+00:00", "[secret]", None, None, "NaN"])


def test_the_http_helpers_send_what_they_are_given(run, server):
    server.script = lambda seen: (200, {"access_token": "fresh-token"} if seen.target == "/token" else [seen.method])
    outcome = run(
        "grant = H['oauth_refresh']('shop')\n"
        "url, auth = grant['instance_url'], {'Authorization': grant['access_token']}\n"
        "H['http_post_json'](url, {'a': 1}, timeout=5, headers=auth), H['http_post_form'](url, {'b': 'c d'})\n"
        "H['http_patch_json'](url, {}), H['http_delete_json'](url, headers=auth)\n"
        "status, content = H['http_get_json'](url, timeout=5)\n"
        "return {'got': [status, json.loads(content), grant['access_token']]}"
    )
    assert outcome == Succeeded({"got": [200, ["GET"], "[secret]"]})
    token, posted, form, *rest = server.seen
    assert b"refresh_token=refresh-me" in token.body and posted.headers["Authorization"] == "fresh-token"
    assert (posted.json, form.body, [seen.method for seen in rest]) == ({"a": 1}, b"b=c+d", ["PATCH", "DELETE", "GET"])


def test_a_read_leaves_state_for_a_later_write(run):
    run("H['jsave'](os.path.join(H['WS'], 'plans', 'a.json'), [1])", name="shop_order-list")
    assert run("return [H['jload']('plans/a.json', None), H['jload']('none.json', 5)]") == Succeeded([[1], 5])


def test_the_payload_hash_is_one_for_a_resend_and_another_for_an_equal_effect(run):
    first, again, other = (run("return H['airlock_payload_hash']('shop.order.add', inputs)", key=key) for key in "aab")
    assert first == again != other


POST = "H['http_post_json'](BASE, {})"
READ_BACK = "try: H['http_get_json'](BASE)\nexcept RuntimeError: return {'ok': False}"


@pytest.mark.parametrize(
    ("body", "replies", "outcome"),
    [
        ("raise RuntimeError('no such order')", [], Failed),
        ("return {'ok': False}", [], Failed),
        (f"{POST}\nreturn {{'ok': False}}, None", [(200, {})], Failed),
        (POST, [(422, {})], Failed),
        ("H['http_get_json'](BASE)", [(500, {})], Unreached),
        (POST, [(429, {})], RateLimited),
        (POST, [(500, {})], Unknown),
        (POST, [(409, {})], Unknown),
        (POST, [(200, {"data": None, "errors": [{"message": "No."}]})], Unknown),
        (POST, [(207, [{"status": 201}, {"status": 422}])], Unknown),
        (POST, [(200, {"ok": False, "error": "already_in_channel"})], Succeeded),
        (POST, [lambda handler: handler.wfile.write(b"HTTP/1.1 103 X\r\n\r\nHTTP/1.1 204 X\r\n\r\n")], Succeeded),
        (f"{POST}\nreturn {{'ok': False}}", [(200, {"ok": False, "error": "internal_error"})], Unknown),
        (POST, [(302, b"", {"Location": "/done"})], Unknown),
        (f"{POST}\n{POST}", [(200, {}), (429, {})], Unknown),
        (f"{POST}\nreturn inputs['missing']", [(200, {})], Unknown),
        (f"try: {POST}\nexcept RuntimeError: return {{'ok': False}}", [None], Unknown),
        ("urllib.request.urlopen(BASE, b'round the helpers')", [None], Unknown),
        ("import socket\nsocket.create_connection(('127.0.0.1', int(BASE.split(':')[2])))\n1 / 0", [], Unknown),
        ("os._exit(0)", [], Unknown),
        (f"{POST}\n{READ_BACK}", [(200, {}), (429, {})], Unknown),
        (f"{POST}\n{READ_BACK}", [(200, {}), (404, {})], Unknown),
        ("return None, 'no such order'", [], Failed),
    ],
)
def test_a_failure_is_definite_only_if_no_write_may_have_landed(run, server, body, replies, outcome):
    server.script = list(replies)
    assert type(run(body)) is outcome
    assert len(server.seen) == len(replies)


def test_a_handlers_outcome_carries_what_the_provider_said(run, server):
    server.script = [(402, {"error": {"code": "card_declined"}}), (503, {}, {"Retry-After": "7"}), (202, b"")]
    declined = run(POST)
    assert (declined.code, declined.refused) == ("card_declined", True)
    assert run(POST).retry_after_s == 7
    assert "accepted the call (202)" in run(POST).result["planpin_note"]


@pytest.mark.parametrize(
    ("job", "outcome"),
    [
        ([(202, {}), (200, {"status": "In progress"}), (200, {"status": "done"})], Succeeded),
        ([(200, {"status": "declined"})], Failed),
        ([(200, {"status": "odd"})], Unknown),
        ([(200, {"status": "queued"})] * 99, Unknown),
    ],
)
def test_a_202_that_a_handler_leaves_is_followed_with_its_headers(run, server, job, outcome):
    server.script = [(202, {}, {"Location": "/jobs/1"}), *job]
    post = "return H['http_post_json'](BASE + '/orders', {}, headers={'X-Key': 'k'})[0]"
    assert type(run(post, timeout_s=1.5 if len(job) > 9 else 30)) is outcome
    assert {(seen.method, seen.target, seen.headers["X-Key"]) for seen in server.seen[1:]} <= {("GET", "/jobs/1", "k")}


def test_a_rotated_refresh_token_is_used_by_the_next_call(run, server):
    server.script = lambda seen: (200, {"access_token": "a", "refresh_token": f"rotated-{len(server.seen)}"})
    assert [type(run("H['oauth_refresh']('shop')")) for _ in range(2)] == [Succeeded] * 2
    assert [seen.body.split(b"&")[0] for seen in server.seen] == [
        b"refresh_token=refresh-me",
        b"refresh_token=rotated-1",
    ]


@pytest.mark.parametrize(("override", "outcome"), [({}, Failed), ({"paging": False}, Succeeded)])
def test_a_handlers_first_page_does_not_pass_for_the_list(server, tmp_path, override, outcome):
    handler = "def shop_order_add(inputs, stamp): return {'rows': [1], 'has_more': True}"
    read = action(ADD, handler, {"shop.order.add": {"class": "read"} | override}, tmp_path)
    assert type(read.send(server.endpoint(), Call("key", {}))) is outcome


def test_a_refused_connection_is_not_a_doubt(run, closed_port):
    assert isinstance(run(POST, base_url=f"http://127.0.0.1:{closed_port}"), Unreached)


def test_a_host_that_the_plan_did_not_show_is_not_called(run, server):
    outcome = run("H['http_post_json'](BASE.replace('127.0.0.1', 'localhost'), {})")
    assert isinstance(outcome, Failed) and "manifest's hosts" in outcome.cause and server.seen == []


def test_an_error_is_shown_without_the_secret(run):
    outcome = run("raise RuntimeError('refused ' + H['vault_get']('shop')['api_key'])")
    assert outcome == Failed("shop.order.add failed: RuntimeError: refused [secret]", code="handler_failed")


def test_a_handler_that_hangs_is_stopped(run):
    assert run("import time\ntime.sleep(600)", timeout_s=0.5) == Unknown(
        "shop.order.add did not finish within 0.5 s, and was stopped."
    )


def test_a_manifest_alone_can_only_be_planned(server, tmp_path):
    assert "without its handler" in action(folder=tmp_path).send(server.endpoint(), Call("key", {})).cause


def test_a_probe_checks_the_fields_of_the_secret(server):
    provider = load_catalog(modules=[ModuleSource(MANIFEST)]).provider("shop")
    assert "api_key" in provider.probe(server.endpoint(secret='{"key": "x"}')).cause
    assert isinstance(provider.probe(server.endpoint(secret='{"api_key": "x"}')), Succeeded)


IN_TOTAL = {"price": {"argument": "total", "unit": "major", "currency_argument": "money"}}
SIGNED = {"amount": "€10.50"}


@pytest.mark.parametrize(
    ("fields", "override", "args", "sent"),
    [
        ({}, {}, SIGNED | {"note": "€1"}, {"amount": "10.50", "note": "€1"}),
        ({"amount": {"type": "number"}}, {}, SIGNED, {"amount": 10.5}),
        ({}, {}, {"lines": [SIGNED, {"cost_cents": " 5"}]}, {"lines": [{"amount": "10.50"}, {"cost_cents": "5"}]}),
        ({"currency": {}}, {}, SIGNED, {"amount": "10.50", "currency": "EUR"}),
        ({"currency": {}}, {}, SIGNED | {"currency": "eur"}, {"amount": "10.50", "currency": "eur"}),
        ({"amount": {"pattern": "^€"}}, {}, SIGNED, SIGNED),
        ({"amount": {"pattern": "^[0-9]+$"}}, {}, SIGNED, {"amount": "10.50"}),
        ({"amount": {"pattern": "("}}, {}, SIGNED, {"amount": "10.50"}),
        ({}, IN_TOTAL, {"total": "€10.50"}, {"total": "10.50", "money": "EUR"}),
        ({"currency": {}}, {"price": False}, SIGNED, SIGNED),
    ],
)
def test_a_handler_is_given_the_amount_and_currency_that_were_priced(server, tmp_path, fields, override, args, sent):
    manifest = MANIFEST | {"commands": [{"id": "shop.pay", "input_schema": fields}]}
    source = ModuleSource(manifest, "def shop_pay(inputs, stamp): return inputs", {"shop.pay": override})
    pay = load_catalog(modules=[source], data_folder=tmp_path).find("shop_pay")
    assert pay.send(server.endpoint(), Call("key", args, money=pay.price(args, "EUR"))) == Succeeded(sent)
