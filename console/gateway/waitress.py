"""Fit Waitress to the gateway: its own threads, so that slow calls never starve the pages, and its own size limit."""

import copy
from typing import Any

from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.task import ThreadedTaskDispatcher
from waitress.utilities import RequestEntityTooLarge

from console.gateway.wsgi import PREFIX, too_large
from engine.core.limits import GATEWAY_BYTES

THREADS = 128


def _is_for_gateway(request: HTTPRequestParser) -> bool:
    return str(getattr(request, "path", "")).startswith(PREFIX)


class _TooLarge(RequestEntityTooLarge):
    def to_response(self, ident: str | None = None) -> Any:
        answer = too_large()
        return f"{self.code} {self.reason}", [*answer.headers.items(), ("Planpin-Outcome", answer.outcome)], answer.body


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
            self.error, self.expect_continue = _TooLarge(""), False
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
        if not _is_for_gateway(task.requests[0]):
            return super().add_task(task)
        gateway = self._gateway
        if gateway.active_count + len(gateway.queue) >= len(gateway.threads):
            gateway.set_thread_count(min(len(gateway.threads) + 4, THREADS))
        return gateway.add_task(task)

    def shutdown(self, cancel_pending: bool = True, timeout: int = 5) -> bool:
        self._gateway.shutdown(cancel_pending, timeout)
        return super().shutdown(cancel_pending, timeout)
