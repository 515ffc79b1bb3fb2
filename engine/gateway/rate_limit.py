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
_LONGEST_PAUSE_S = 3600


class Wait(NamedTuple):
    """Try again after so many seconds, or as soon as a call of this process ends."""

    seconds: float


class Lane:
    """One run's use of one connection from this process, for one transaction. It had `out` calls in flight before."""

    def __init__(self, limiter: RateLimiter, out: int) -> None:
        self.limiter, self._out, self._is_wanted = limiter, out, False

    def must_wait(self) -> Wait | None:
        self._is_wanted = True
        if self.limiter.is_open() and self._out < self.limiter.share():
            return None
        return Wait(max(self.limiter.opens_at - time.time(), 0) or _WHILE_FULL_S)

    def take(self, requests: int) -> float:
        """Take a slot and a turn. Return the earliest time to send."""
        self._out, self._is_wanted = self._out + 1, True
        return self.limiter.take_turn(requests)

    def pause(self, seconds: float) -> None:
        self.limiter.pause(min(seconds, _LONGEST_PAUSE_S))

    def saving(self) -> list[rows.Statement]:
        """Store the slots that were taken. A lane that waits with none is stored too, so that other runs make room."""
        return self.limiter.saving(self._out, lease_length().total_seconds()) if self._is_wanted else []

    def releasing(self) -> list[rows.Statement]:
        """Give back the slots of the calls that have returned."""
        return self.limiter.saving(self._out or None, lease_length().total_seconds())


class Slots:
    """Counts the calls that this process has out, by run and connection."""

    def __init__(self) -> None:
        self._name, self._out = secrets.token_hex(4), Counter[tuple[str, str]]()
        self._freed = threading.Condition()

    def locking(self, session: Session, endpoint: Endpoint) -> rows.Statement:
        return RateLimiter.locking(session.setup.connections[endpoint.name])

    def lane(self, session: Session, endpoint: Endpoint, locked: rows.Answer) -> Lane:
        run = session.run.id.hex
        limiter = RateLimiter(session.setup.connections[endpoint.name], f"{run}/{self._name}", locked)
        return Lane(limiter, self._out[run, endpoint.name])

    def count(self, session: Session, endpoint: Endpoint, change: int) -> None:
        """Count a call as out, once its transaction has committed, or as back."""
        with self._freed:
            self._out[place := (session.run.id.hex, endpoint.name)] += change
            if not self._out[place]:
                del self._out[place]
            if change < 0:
                self._freed.notify()

    def sleep(self, seconds: float) -> None:
        with self._freed:
            self._freed.wait(seconds)
