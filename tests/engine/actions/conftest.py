import json
import select
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from engine.actions.protocol import Endpoint

SECRET = "sk_test_very/secret"


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes
    port: int

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.seen.append(seen)
        script = self.server.script
        reply = script.pop(0) if isinstance(script, list) else script(seen)
        if reply is None or callable(reply):
            self.close_connection = True
            return reply and reply(self)
        status, content, headers = (*reply, {})[:3]
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """`script` is a list of replies, or a function from a request to one.

    A reply is (status, body[, headers]), None to hang up, or a function that is given the handler.
    """

    secret = SECRET

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.seen, self.script = [], lambda seen: (200, {})
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def endpoint(self, path="", secret=SECRET, timeout_s=30, **options):
        return Endpoint("crm", "http", self.url + path, secret, options, timeout_s=timeout_s)

    def tunnel_to(self, server):
        """The reply with which a proxy grants a CONNECT."""

        def tunnel(handler):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(server.server_address) as far:
                ends = {far: handler.connection, handler.connection: far}
                while data := (ready := select.select(ends, [], [])[0][0]).recv(65536):
                    ends[ready].sendall(data)

        return tunnel

    def handle_error(self, *_):
        pass


@pytest.fixture
def new_server():
    servers = []
    yield lambda tls=None: servers.append(ScriptedServer(tls)) or servers[-1]
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture
def closed_port():
    """Bound and not listening, so that nobody else can be there."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
