"""Fit Waitress to the gateway: its own threads, so that slow calls never starve the pages, and its own size limit."""

import copy
from http import HTTPStatus
from typing import Any

from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.task import ThreadedTaskDispatcher
from waitress.utilities import Error, RequestEntityTooLarge

from console.gateway.wsgi import PREFIX, too_large, too_many
from engine.api import Answer
from engine.core.limits import GATEWAY_BYTES

THREADS = 128
# The pages need some of the server's 500 connections, so these two together stay below that.
OPEN_CALLS = 320  # being served, or waiting for a thread
KEPT_ALIVE = 150  # beyond so many connections, a program's is closed after its answer


def _is_for_gateway(request: HTTPRequestParser) -> bool:
    return str(getattr(request, "path", "")).startswith(PREFIX)


class _Refusal(Error):
    """The gateway's own answer, given in place of the application's. Waitress then closes the connection."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer

    def to_response(self, ident: str | None = None) -> Any:
        answer, status = self.answer, HTTPStatus(self.answer.status)
        return f"{status.value} {status.phrase}", [*answer.headers.items(), ("Planpin-Outcome", "refused")], answer.body


class _Parser(HTTPRequestParser):
    """Refuses a body that is past the limit as soon as its length is stated or reached."""

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if _is_for_gateway(self):
            self.adj = copy.copy(self.adj)
            self.adj.max_request_body_size = GATEWAY_BYTES + 1

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        if isinstance(self.error, RequestEntityTooLarge) and _is_for_gateway(self):
            self.error, self.expect_continue = _Refusal(too_large()), False
        return consumed


class Channel(HTTPChannel):
    parser_class = _Parser


class Dispatcher(ThreadedTaskDispatcher):
    """Serves the console, and hands the gateway's requests to other threads, which start as they are needed."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.set_thread_count(threads)
        self._gateway = ThreadedTaskDispatcher()

    def add_task(self, task: Any) -> None:
        request, gateway = task.requests[0], self._gateway
        if not _is_for_gateway(request):
            return super().add_task(task)
        if (calls := gateway.active_count + len(gateway.queue)) >= OPEN_CALLS or request.error:
            request.error = request.error or _Refusal(too_many())
            return super().add_task(task)
        if len(task.server.active_channels) > KEPT_ALIVE:
            request.headers["CONNECTION"] = "close"
        if calls >= len(gateway.threads):
            gateway.set_thread_count(min(len(gateway.threads) + 4, THREADS))
        return gateway.add_task(task)

    def shutdown(self, cancel_pending: bool = True, timeout: int = 5) -> bool:
        self._gateway.shutdown(cancel_pending, timeout)
        return super().shutdown(cancel_pending, timeout)
