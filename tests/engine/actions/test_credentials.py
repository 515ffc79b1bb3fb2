import base64
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from engine.actions.credentials import Credentials, unpack
from engine.actions.http import PROVIDER
from engine.actions.protocol import BadArgument, Call, Failed, Succeeded, Unreached

[POST] = [action for action in PROVIDER.actions if action.method == "POST"]


def send(endpoint):
    return POST.send(endpoint, Call("key", {"path": "/orders"}))


@pytest.fixture
def issuer(new_server):
    server = new_server()
    server.lifetime_s = 3600
    server.script = lambda seen: (200, {"access_token": f"token/{len(server.seen)}", "expires_in": server.lifetime_s})
    return server


def with_oauth(server, issuer, **oauth):
    return server.endpoint(oauth={"token_url": f"{issuer.url}/token?tenant=1", "client_id": "plan pin"} | oauth)


def tokens_seen(server):
    return [seen.headers["Authorization"] for seen in server.seen]


def test_calls_share_one_token_and_the_api_never_sees_the_secret(server, issuer):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, [with_oauth(server, issuer, scope="orders")] * 4)) == [Succeeded({})] * 4
    [asked] = issuer.seen
    assert (asked.target, asked.body) == ("/token?tenant=1", b"grant_type=client_credentials&scope=orders")
    assert base64.b64decode(asked.headers["Authorization"][6:]) == b"plan%20pin:sk_test_very%2Fsecret"
    assert tokens_seen(server) == ["Bearer token/1"] * 4


def test_the_secret_can_go_in_the_body(server, issuer):
    send(with_oauth(server, issuer, client_auth="body"))
    assert dict(parse_qsl(issuer.seen[0].body.decode()))["client_secret"] == server.secret
    assert "Authorization" not in issuer.seen[0].headers


def test_a_token_is_renewed_when_it_expires_or_is_rejected(server, issuer):
    issuer.lifetime_s, server.script = 0, [(200, {}), (401, {}), (401, {})]
    send(with_oauth(server, issuer))
    issuer.lifetime_s = 3600
    assert send(with_oauth(server, issuer)).code == "401"
    assert tokens_seen(server) == ["Bearer token/1", "Bearer token/2", "Bearer token/3"]


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [((400, {"error": "invalid_client"}), Failed), ((200, {}), Failed), ((500, {}), Unreached), (None, Unreached)],
)
def test_without_a_token_the_write_never_left_and_no_item_is_at_fault(server, issuer, reply, outcome):
    issuer.script = [reply]
    got = send(with_oauth(server, issuer))
    assert type(got) is outcome and not getattr(got, "refused", False) and server.seen == []


def test_an_echoed_token_is_hidden(server, issuer):
    server.script = [(200, b'{"got": "token\\/1"}')]
    assert send(with_oauth(server, issuer)) == Succeeded({"got": "[secret]"})


@pytest.mark.parametrize(
    "options",
    [
        {"oauth": {"token_url": "http://id.example/token", "client_id": "a"}},
        {"oauth": {"token_url": "https://id.example/token"}},
        {"oauth": {"token_url": "https://id.example/token", "client_id": "a", "client_secret": "hunter2"}},
        {"proxy": "http://user:hunter2@proxy.example"},
    ],
)
def test_options_that_would_expose_a_secret_are_refused_without_repeating_it(options):
    with pytest.raises(BadArgument) as refusal:
        PROVIDER.check_options(options)
    assert "hunter2" not in str(refusal.value)


def test_only_the_proxy_gets_its_password(server, new_server):
    proxy, secret = new_server(), Credentials("the-api-key", proxy_password="the:word").packed()
    proxy.script = [(407, {}), proxy.tunnel_to(server)]
    endpoint = server.endpoint(secret=secret, proxy=proxy.url.replace("//", "//a%40b@"))
    assert send(endpoint) == Unreached(
        "crm could not be reached: its proxy answered 407, and wants a user and password."
    )
    assert send(endpoint) == Succeeded({})
    assert base64.b64decode(proxy.seen[1].headers["Proxy-Authorization"][6:]) == b"a@b:the:word"
    assert tokens_seen(server) == ["Bearer the-api-key"] and "Proxy-Authorization" not in server.seen[0].headers


def test_a_server_that_asks_for_a_client_certificate_gets_it(new_server, certificate):
    path = certificate[1]
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=path)
    context.load_cert_chain(path)
    context.verify_mode = ssl.CERT_REQUIRED
    server = new_server(context)
    assert not isinstance(send(server.endpoint(ca_file=path)), Succeeded) and server.seen == []
    secret = Credentials(client_certificate=Path(path).read_text()).packed()
    assert send(server.endpoint(secret=secret, ca_file=path)) == Succeeded({})
    assert "Authorization" not in server.seen[0].headers


@pytest.mark.parametrize("secret", ["sk_test", '{"secret": "a"}', '{"api_key": "a", "proxy_password": "b"}', "{"])
def test_any_other_secret_stays_whole(secret):
    assert unpack(secret) == Credentials(secret) and Credentials(secret).packed() == secret
