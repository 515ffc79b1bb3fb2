"""Servers on the loopback that show a test exactly what reached them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        self.server.seen.append(seen)
        status, headers, pieces = self.server.answer(seen)
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [pieces] if isinstance(pieces, bytes) else pieces:
            self.wfile.write(piece)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def listener():
    """Starts loopback servers that note every request, and answer as their `answer` says."""
    started = []

    def start():
        started.append(server := ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.seen, server.answer, server.handle_error = [], lambda seen: (200, {}, b"{}"), lambda *args: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in started:
        server.shutdown()
        server.server_close()
