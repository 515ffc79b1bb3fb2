"""A small threaded JSON server that listens on 127.0.0.1 alone."""

import json
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from console.demo.ledger import Answer

# Takes the method, the path with its query, the body and the idempotency key. None cuts the connection.
Responder = Callable[[str, str, bytes, str | None], Answer | None]


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, port: int, respond: Responder) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.clients: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="practice provider", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for client in self.clients.copy():
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a caller that hangs up is no fault of ours
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LoopbackServer

    def handle(self) -> None:
        self.server.clients.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.clients.discard(self.connection)

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body, answer = self.rfile.read(length), None
        if len(body) == length:
            answer = self.server.respond(self.command, self.path, body, self.headers.get("Idempotency-Key"))
        if answer is None:
            self.close_connection = True
            return
        content = json.dumps(answer.body).encode()
        headers = (("Content-Type", "application/json"), ("Content-Length", len(content)), *answer.headers)
        head = f"HTTP/1.1 {answer.status} \r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers)
        self.wfile.write(f"{head}\r\n".encode() + content)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass
