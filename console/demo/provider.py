"""The practice provider: a stand-in for Stripe, a list source, a hook and a model, where no real money moves."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote

from console.demo.ledger import KINDS, Answer, Ledger, missing, refusal
from console.demo.loopback import LoopbackServer
from engine.core.data import Json

_SERVER_ERROR = refusal(500, "internal_error", "Something went wrong on our side.", "api_error")


@dataclass
class _Key:
    request: tuple[str, dict[str, str]]
    answer: Answer | None = None  # None while the first call is still running


class PracticeProvider:
    """A local server that plays the outside systems.

    `fault(number, params)` is asked about every write call, counted from 1, and may name what goes wrong.

    "429", "401" and "503" turn the call away before its key is looked at, so they can also meet a resend.
    The others apply only to a key's first call, whose answer is then replayed:
    "decline", "requires_action" and "pending" are answered as Stripe does; "overbook" books twice the amount;
    "drop" and "500" do the work, then cut the connection or answer with an error.
    """

    def __init__(self, port: int = 0) -> None:
        self._port = port
        self._lock = threading.Lock()
        self._server: LoopbackServer | None = None
        self.reset()

    def start(self) -> Self:
        self._server = LoopbackServer(self._port, self._respond)
        self._port = self._server.server_port
        return self

    def stop(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    def reset(self) -> None:
        self.rows: Any = []
        self.hooks: list[Any] = []
        self.fetches = self.calls = 0
        self.latency = 0.0
        self.retry_after = "1"
        self.default_payment_methods: dict[str, str | None] = {}  # any other customer has pm_card_visa
        self.fault: Callable[[int, Any], str | None] = lambda number, params: None
        self.model: Callable[[Json], tuple[int, Any]] = lambda body: _SERVER_ERROR[:2]
        # Ids differ from one start to the next, so that an old run's undo cannot refund a new payment.
        self._ledger = Ledger(secrets.token_hex(3))
        self._keys: dict[str, _Key] = {}

    @property
    def payments(self) -> list[Json]:
        """Every payment made here, whatever its status."""
        return list(self._ledger.made["payment_intents"])

    @property
    def charges(self) -> list[Json]:
        return [payment for payment in self.payments if payment["status"] == "succeeded"]

    @property
    def refunds(self) -> list[Json]:
        return list(self._ledger.made["refunds"])

    def add_payment(self, payment_id: str, amount: int, currency: str = "usd") -> None:
        """Add an earlier payment that can be refunded. It is not among `charges`."""
        with self._lock:
            self._ledger.add_earlier_payment(payment_id, amount, currency)

    def settle(self, object_id: str, status: str) -> None:
        with self._lock:
            self._ledger.settle(object_id, status)

    def bounce(self, refund_id: str, reason: str = "expired_or_canceled_card") -> None:
        """Fail a refund that had succeeded, as when the customer's bank sends it back."""
        with self._lock:
            self._ledger.settle(refund_id, "failed", failure_reason=reason)

    def forget_keys(self) -> None:
        self._keys = {}

    def _respond(self, method: str, target: str, body: bytes, key: str | None) -> Answer | None:
        path, _, query = target.partition("?")
        route = [unquote(part) for part in path.strip("/").split("/")]
        try:
            if method == "GET":
                with self._lock:
                    return self._read(route, dict(parse_qsl(query)))
            return self._write(route, body, key)
        except ValueError as error:
            return refusal(400, "parameter_invalid", str(error))

    def _read(self, route: list[str], query: dict[str, str]) -> Answer:
        match route:
            case ["rows"]:
                self.fetches += 1
                return Answer(200, {"rows": self.rows})
            case ["v1", "models"]:
                return Answer(200, {"object": "list", "data": [{"id": "practice", "object": "model"}]})
            case ["v1", "customers", customer]:
                settings = {"default_payment_method": self.default_payment_methods.get(customer, "pm_card_visa")}
                return Answer(200, {"id": customer, "object": "customer", "invoice_settings": settings})
            case ["v1", kind] if kind in KINDS:
                return self._ledger.page(kind, query)
            case ["v1", kind, object_id] if kind in KINDS:
                found = self._ledger.find(kind, object_id)
                return Answer(200, dict(found)) if found else missing(f"{KINDS[kind][1]}: {object_id}")
        return missing("path")

    def _write(self, route: list[str], body: bytes, key: str | None) -> Answer | None:
        match route:
            case ["hook"]:
                return self._hook(json.loads(body or b"{}"))
            case ["v1", "chat", "completions"]:
                return Answer(*self.model(json.loads(body)))
            case ["v1", "payment_intents", payment_id, "cancel"]:
                with self._lock:
                    return self._ledger.cancel(payment_id)
            case ["v1", kind] if kind in KINDS:
                return self._create(kind, dict(parse_qsl(body.decode(), keep_blank_values=True)), key)
        return missing("path")

    def _next_fault(self, params: Any) -> str | None:
        with self._lock:
            self.calls = number = self.calls + 1
        return self.fault(number, params)

    def _refused_early(self, fault: str | None) -> Answer | None:
        match fault:
            case "429":
                answer = refusal(429, "rate_limit", "Too many requests.")
                return answer._replace(headers=(("Retry-After", self.retry_after),))
            case "401":
                return refusal(401, "api_key_invalid", "Invalid API key.")
            case "503":
                return refusal(503, "unavailable", "Try again later.", "api_error")
        return None

    def _hook(self, body: Any) -> Answer | None:
        """Answer a call to the hook. It has no idempotency: every call that gets in counts."""
        hooks, fault = self.hooks, self._next_fault(body)
        if answer := self._refused_early(fault):
            return answer
        if fault == "decline":
            return Answer(200, {"ok": False, "error": "declined"})
        hooks.append(body)
        self._take_time()
        return None if fault == "drop" else _SERVER_ERROR if fault == "500" else Answer(200, {"received": True})

    def _create(self, kind: str, params: dict[str, str], key: str | None) -> Answer | None:
        # A call that outlives a reset must not land in the fresh books.
        ledger, fault = self._ledger, self._next_fault(params)
        if answer := self._refused_early(fault):
            return answer
        mine = _Key((kind, params))
        with self._lock:
            first = self._keys.setdefault(key, mine) if key else mine
            if first is not mine:
                return self._replay(first, mine)
            answer = ledger.create(kind, params, fault)
        self._take_time()
        mine.answer = _SERVER_ERROR if fault == "500" else answer
        return None if fault == "drop" else mine.answer

    def _replay(self, first: _Key, again: _Key) -> Answer:
        if first.request != again.request:
            return refusal(400, "idempotency_error", "This key was used with other parameters.", "idempotency_error")
        if first.answer is None:
            return refusal(409, "idempotency_key_in_use", "A call with this key is still running.")
        return first.answer._replace(headers=(("Idempotent-Replayed", "true"),))

    def _take_time(self) -> None:
        if self.latency:
            time.sleep(self.latency)
