import base64
import gzip
import socket
import time

import pytest

from engine.actions.addresses import is_under
from engine.actions.http import PROVIDER
from engine.actions.protocol import BadArgument, Call, Endpoint, Failed, RateLimited, Succeeded, Unknown, Unreached
from engine.core.data import dumps

ACTIONS = {action.method: action for action in PROVIDER.actions}


def send(endpoint, method="GET", **args):
    return ACTIONS[method].send(endpoint, Call("key", args or {"path": "/x"}))


def test_a_request_carries_its_query_body_and_credential(server):
    server.script = [(201, {"id": 7})]
    query = {"q": "a&b=c d", "tag": ["x", "y"], "all": True}
    assert send(server.endpoint("/api/"), "POST", path="/é?n=1", query=query, body={"a": "é"}) == Succeeded({"id": 7})
    [seen] = server.seen
    assert seen.target == "/api/%C3%A9?n=1&q=a%26b%3Dc%20d&tag=x&tag=y&all=true"
    assert (seen.json, seen.headers["Authorization"]) == ({"a": "é"}, f"Bearer {server.secret}")


@pytest.mark.parametrize(
    ("options", "header", "value"),
    [
        ({"auth_header": "X-Api-Key"}, "X-Api-Key", "user:word"),
        ({"auth_scheme": "Token"}, "Authorization", "Token user:word"),
        ({"auth_scheme": "Basic"}, "Authorization", "Basic " + base64.b64encode(b"user:word").decode()),
    ],
)
def test_the_connection_decides_how_the_secret_is_sent(server, options, header, value):
    send(server.endpoint(secret="user:word\n", **options), path="/", headers={header: "the author's"})
    assert server.seen[0].headers.get_all(header) == [value]


def test_a_line_break_in_a_header_stays_in_that_header(server):
    send(server.endpoint(), path="/", headers={"X-Note": "a\r\nX-Admin: 1"})
    assert server.seen[0].headers["X-Note"] == "a%0D%0AX-Admin: 1"
    assert "X-Admin" not in server.seen[0].headers


@pytest.mark.parametrize(
    "args",
    [
        {"path": "/a/../b"},
        {"path": "/a/%2e%2E/b"},
        {"path": "/a/..%2Fb"},
        {"path": "/a/..;/b"},
        {"path": "/a\r\nHost: b"},
        {"path": "/a#b"},
        {"path": None},
        {"path": "//elsewhere.invalid/"},
        {"path": "/", "query": {"customer": None}},
        {"path": "/", "headers": {"Host": "elsewhere.invalid"}},
        {"path": "/", "headers": {"X-HTTP-Method-Override": "DELETE"}},
        {"path": "/", "body": {"a": 1}},
        {"path": "/", "paging": {"by": "cursor"}},
        {"path": "/", "paging": {"max_page": 3}},
    ],
)
def test_arguments_that_could_change_the_request_are_refused_unsent(server, args):
    with pytest.raises(BadArgument):
        ACTIONS["GET"].check(args)
    assert isinstance(send(server.endpoint("/api"), **args), Failed)
    assert server.seen == []


@pytest.mark.parametrize(
    ("url", "under"),
    [
        ("https://crm.example/api", True),
        ("https://CRM.example:443/api/rows?next=../x", True),
        ("https://crm.example/api-admin", False),
        ("https://crm.example.other.example/api/", False),
        ("https://crm.example@other.example/api/", False),
        ("https://user@crm.example/api/", False),
        ("https://other.example\\@crm.example/api/", False),
        ("https://crm.example:8443/api/", False),
        ("http://crm.example/api/", False),
        ("https://crm.example/api/../admin", False),
        ("https://crm.example/api/%252e%252e/admin", False),
        ("file:///api/", False),
    ],
)
def test_a_url_must_lie_under_the_address(url, under):
    assert is_under("https://crm.example/api/", url) is under


def test_a_url_on_another_server_is_not_called(server, new_server):
    other = new_server()
    assert "not under" in send(server.endpoint(), url=f"{other.url}/x").cause
    assert other.seen == server.seen == []


def test_a_read_follows_redirects_only_inside_the_address(server, new_server):
    other = new_server()
    server.script = [(302, b"", {"Location": "moved"}), (200, [1]), (302, b"", {"Location": f"{other.url}/api/x"})]
    assert send(server.endpoint("/api")) == Succeeded([1])
    assert "outside its address" in send(server.endpoint("/api")).cause
    assert [seen.target for seen in server.seen] == ["/api/x", "/api/moved", "/api/x"]
    assert other.seen == []


def test_redirects_in_a_circle_end(server):
    server.script = lambda seen: (302, b"", {"Location": "/x"})
    assert "more than 5" in send(server.endpoint()).cause


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (None, Unknown),
        ((500, {}), Unknown),
        ((503, {}, {"Retry-After": "0"}), Unknown),
        ((303, b"", {"Location": "/y"}), Unknown),
        ((200, b"{}", {"Content-Length": 99, "Connection": "close"}), Unknown),
        *[((status, {}), Unknown) for status in (408, 409, 423, 425, 499)],
        ((307, b"", {"Location": "/y"}), Failed),
        ((422, {}), Failed),
        ((429, {}), RateLimited),
    ],
)
def test_a_write_leaves_once_whatever_comes_back(server, method, reply, outcome):
    server.script = lambda seen: reply
    assert type(send(server.endpoint(), method)) is outcome
    assert len(server.seen) == 1


def test_a_refused_connection_is_not_a_doubt(closed_port):
    outcome = send(Endpoint("crm", "http", f"http://127.0.0.1:{closed_port}"), "POST")
    assert outcome == Unreached("crm could not be reached: connection refused.")


def test_a_read_is_never_in_doubt(server):
    server.script = [None, (500, {})]
    assert [type(send(server.endpoint())) for _ in range(2)] == [Unreached, Unreached]


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("nan", None), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)])
@pytest.mark.parametrize(("status", "method"), [(429, "GET"), (503, "GET"), (503, "POST")])
def test_retry_after_is_passed_on(server, header, seconds, status, method):
    server.script = [(status, {}, {"Retry-After": header})]
    assert send(server.endpoint(), method).retry_after_s == seconds


@pytest.mark.parametrize("status", [307, 400, 401, 402, 403, 404, 405, 410, 422])
def test_a_failure_says_whether_it_is_the_items_own(server, status):
    server.script = [(status, {})]
    outcome = send(server.endpoint(), "POST")
    assert (outcome.code, outcome.refused) == (str(status), status in (400, 402, 404, 410, 422))


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"])
def test_a_slow_drip_meets_the_timeout(server, start):
    def drip(handler):
        handler.wfile.write(start)
        while True:
            handler.wfile.write(b"1")
            time.sleep(0.02)

    server.script = [drip]
    assert send(server.endpoint(timeout_s=0.5), "POST") == Unknown("No whole answer came from crm: the time ran out.")


def test_the_cap_counts_the_unpacked_size(server):
    packed = gzip.compress(dumps("a" * 500_000).encode())
    server.script = lambda seen: (200, packed, {"Content-Encoding": "gzip"})
    assert len(send(server.endpoint()).result) == 500_000
    small = server.endpoint(max_response_bytes=100_000)
    assert send(small) == Failed("The answer from crm is larger than the limit of 100,000 bytes.", code="too_large")
    assert isinstance(send(small, "POST"), Unknown)


def test_every_answer_can_be_stored(server):
    server.script = [(200, b'[NaN, -Infinity, 1e999, 18446744073709551617, "\\u0000\\ud800"]')]
    result = send(server.endpoint()).result
    assert dumps(result) == '["NaN","-Infinity","1e999",18446744073709551617,"\\u0000\\ud800"]'


@pytest.mark.parametrize("body", [b"{", b'"\xff"', b"[" * 65 + b"]" * 65, b"[" * 100_000])
def test_an_unreadable_answer_fails_a_read_but_not_a_write_that_was_accepted(server, body):
    server.script = lambda seen: (200, body)
    assert "cannot be read" in send(server.endpoint()).cause
    assert isinstance(send(server.endpoint(), "POST").result, str)


def test_text_and_empty_answers_are_kept(server):
    server.script = [(200, "é".encode("latin-1"), {"Content-Type": "text/plain; charset=latin-1"}), (200, [1])]
    assert send(server.endpoint()) == Succeeded("é")
    assert send(server.endpoint(), "HEAD") == Succeeded(None)


@pytest.mark.parametrize("status", [200, 401])
def test_an_echoed_secret_is_hidden(server, status):
    server.script = lambda seen: (status, dumps({"got": seen.headers["Authorization"]}).replace("/", "\\/").encode())
    shown = repr(send(server.endpoint()))
    assert "[secret]" in shown and "very" not in shown


def test_a_secret_that_no_header_can_carry_is_not_quoted(server):
    outcome = send(server.endpoint(secret="first\nsecond"), "POST")
    assert isinstance(outcome, Failed) and "first" not in outcome.cause and server.seen == []


def test_a_socket_is_used_again_unless_the_server_closed_it(server):
    def answer_and_close(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.append(True)

    closed, server.script = [], [(200, {}), answer_and_close, (200, {})]
    send(server.endpoint()), send(server.endpoint())
    while not closed:
        time.sleep(0.01)
    assert send(server.endpoint(), "POST") == Succeeded({})
    first, second, third = (seen.port for seen in server.seen)
    assert first == second != third


def test_an_untrusted_certificate_gets_no_request(new_server, certificate):
    server = new_server(certificate[0])
    outcome = send(server.endpoint(), "POST")
    assert isinstance(outcome, Unreached) and "not trusted" in outcome.cause and server.seen == []
    assert send(server.endpoint(ca_file=certificate[1]), "POST") == Succeeded({})


def test_only_the_connection_names_a_proxy(new_server, certificate, monkeypatch):
    server, proxy = new_server(certificate[0]), new_server()
    proxy.script = [proxy.tunnel_to(server)]
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert send(server.endpoint(ca_file=certificate[1])) == Succeeded({})
    assert proxy.seen == []
    assert send(server.endpoint(ca_file=certificate[1], proxy=proxy.url)) == Succeeded({})
    assert [seen.method for seen in proxy.seen] == ["CONNECT"] and "Authorization" not in proxy.seen[0].headers


@pytest.mark.parametrize(
    ("status", "options", "outcome"),
    [(200, {}, Succeeded), (404, {}, Failed), (404, {"probe_path": "/me"}, Failed), (401, {}, Failed)],
)
def test_a_probe_only_reads(server, status, options, outcome):
    server.script = [(status, {})]
    assert type(PROVIDER.probe(server.endpoint(**options))) is outcome
    assert [seen.method for seen in server.seen] == ["GET"]


@pytest.mark.parametrize("address", ["crm.example", "ftp://crm.example", "https://u:p@crm.example", "http://a/?k=1"])
def test_a_bad_address_is_refused(address):
    with pytest.raises(BadArgument):
        PROVIDER.check_address(address)


@pytest.mark.parametrize("options", [{"auth_heder": "X"}, {"auth_header": "a b"}, {"max_response_bytes": "big"}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(BadArgument):
        PROVIDER.check_options(options)
