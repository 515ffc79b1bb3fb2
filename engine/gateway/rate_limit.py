"""A web process's share of each connection's rate and concurrency, taken through the row that workers use too."""

import secrets
import threading
import time
from collections import Counter
from typing import NamedTuple

from engine.actions.protocol import Endpoint
from engine.gateway.session import Session
from engine.store import rows
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.lease import lease_length

_WHILE_FULL_S = 0.2


class Wait(NamedTuple):
    """Try again after so many seconds, or as soon as a call of this process ends. `on` is a call that is still open."""

    seconds: float
    on: int | None = None


class Slots:
    """Counts the calls that this process has out, by run and connection."""

    def __init__(self) -> None:
        self._name, self._out = secrets.token_hex(4), Counter[tuple[str, str]]()
        self._freed = threading.Condition()

    def locking(self, session: Session, endpoint: Endpoint) -> rows.Statement:
        return RateLimiter.locking(session.setup.connections[endpoint.name])

    def limiter(self, session: Session, endpoint: Endpoint, locked: rows.Answer) -> RateLimiter:
        return RateLimiter(session.setup.connections[endpoint.name], f"{session.run.id.hex}/{self._name}", locked)

    def must_wait(self, session: Session, endpoint: Endpoint, limiter: RateLimiter) -> Wait | None:
        out = self._out[session.run.id.hex, endpoint.name]
        if limiter.is_open() and out < limiter.share():
            return None
        limiter.save(out, lease_length().total_seconds())  # even with none out, so that other runs make room
        return Wait(max(limiter.opens_at - time.time(), 0) or _WHILE_FULL_S)

    def take(self, session: Session, endpoint: Endpoint, limiter: RateLimiter, requests: int) -> float:
        """Take a slot and a turn, as the last thing in a transaction. Return the earliest time to send."""
        not_before, place = limiter.take_turn(requests), (session.run.id.hex, endpoint.name)
        limiter.save(self._out[place] + 1, lease_length().total_seconds())
        return not_before

    def count(self, session: Session, endpoint: Endpoint, change: int) -> None:
        """Count a call as out, or as back. This is memory, so it is done once, whatever became of a transaction."""
        with self._freed:
            self._out[place := (session.run.id.hex, endpoint.name)] += change
            if not self._out[place]:
                del self._out[place]
            if change < 0:
                self._freed.notify()

    def give_back(self, session: Session, endpoint: Endpoint, limiter: RateLimiter) -> None:
        limiter.save(self._out[session.run.id.hex, endpoint.name] or None, lease_length().total_seconds())

    def sleep(self, seconds: float) -> None:
        with self._freed:
            self._freed.wait(seconds)
