"""Making one dispatcher's calls, on its lane's threads, which never touch the database."""

import logging
import threading
import time
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any

from engine.actions.protocol import (
    Action,
    Endpoint,
    Failed,
    Outcome,
    RateLimited,
    Settling,
    Succeeded,
    Unknown,
    Unreached,
)
from engine.actions.replies import catching_replies, without_secret
from engine.actions.secrets import hide
from engine.actions.transport import Reply
from engine.models import Step
from engine.store.crash_points import crash_point
from engine.store.frozen import FrozenEffect
from engine.worker.dispatch.lanes import Lanes, Seat
from engine.worker.dispatch.retry_policy import History

log = logging.getLogger(__name__)


class Operation(Enum):
    SEND = "send"
    LOOK_UP = "look up"
    FOLLOW = "follow"


@dataclass(slots=True)
class Flight:
    """One operation for one effect. Times are seconds since the epoch."""

    effect: FrozenEffect
    operation: Operation = Operation.SEND
    history: History | None = None
    in_doubt: bool = False
    error: str = ""  # the effect's, from before this operation
    result: Any = None  # a settling effect's
    max_count: int | None = None
    not_before: float = 0
    send_by: float = 0
    send_by_monotonic: float = 0
    epoch: int = 0
    started_at: float | None = None  # None if its sender dropped it
    outcome: Outcome | None = None
    reply: Reply | None = None  # for a program: the provider's own answer, without the secret


class Senders:
    def __init__(self, action: Action, endpoint: Endpoint, step: Step, lanes: Lanes | None = None) -> None:
        self._action, self._endpoint, self._step = action, endpoint, step
        self._lanes = lanes or Lanes("")
        self._back: list[Flight] = []
        self._lock, self._enough = threading.Lock(), threading.Event()
        self._batch = 1
        self._epoch = 0
        self.lane, self.seat = self._lanes.of(endpoint.name), Seat(self._enough.set, self.recall)
        self.out = 0  # given and not yet collected

    def give(self, flights: list[Flight]) -> None:
        self.out += len(flights)
        self.lane.send(self.seat, [partial(self._serve, flight) for flight in flights])

    def recall(self) -> None:
        """Bring back unsent whatever has not left yet."""
        with self._lock:
            self._epoch += 1
        for drop in self.lane.withdraw(self.seat):
            drop()

    def collect(self, batch: int, seconds: float) -> tuple[list[Flight], int]:
        """Return what is back once `batch` are, or after `seconds`; and the epoch that the next flights must carry.

        A 429 that arrives after this call starts a new epoch, so nothing claimed in ignorance of it leaves.
        """
        with self._lock:
            self._batch = min(batch, self.out)
            ready = len(self._back) >= self._batch > 0
        if not ready:
            self._enough.wait(seconds)
        with self._lock:
            back, self._back = self._back, []
            self._enough.clear()
            self.out -= len(back)
            return back, self._epoch

    def close(self) -> None:
        self.recall()
        self.lane.leave(self.seat)

    def _serve(self, flight: Flight) -> None:
        if flight.epoch == self._epoch and (early := flight.not_before - time.time()) > 0:
            time.sleep(early)
        # Both clocks: the wall's may be set back, and the monotonic one stands still while a machine sleeps.
        now = time.time()
        in_time = now < flight.send_by and time.monotonic() < flight.send_by_monotonic
        if flight.epoch == self._epoch and in_time and self._lanes.may_send():
            flight.started_at = now
            flight.outcome = self.run(flight)
        throttled = isinstance(flight.outcome, RateLimited) and not flight.outcome.only_this_call
        if throttled:
            self.lane.recall_all()
        with self._lock:
            self._epoch += throttled  # again, for a dispatcher that has collected since
            self._back.append(flight)
            if throttled or len(self._back) >= self._batch:
                self._enough.set()

    def run(self, flight: Flight) -> Outcome | None:
        """Make a job's call in this thread."""
        if not (self._step.is_entry and flight.operation is Operation.SEND):
            return self._call(flight)
        with catching_replies() as replies:
            outcome = self._call(flight)
        if replies and (replies[-1].status < 300 or not isinstance(outcome, Succeeded | Settling)):
            flight.reply = without_secret(replies[-1], self._endpoint.secret)
        return outcome

    def _call(self, flight: Flight) -> Outcome | None:
        action, endpoint, call = self._action, self._endpoint, flight.effect.call(self._step, flight.max_count)
        outcome: Outcome | None
        try:
            if flight.operation is Operation.SEND:
                crash_point("before", "send")
                outcome = action.send(endpoint, call)
                crash_point("after", "send")
            elif flight.operation is Operation.LOOK_UP:
                outcome = action.look_up(endpoint, call)
            else:
                outcome = action.follow(endpoint, call, flight.result)
        except Exception as error:
            # Only the type: the text of somebody else's exception may hold a secret.
            cause = f"The action {action.id} raised {type(error).__name__}."
            log.warning(cause, extra={"run": str(self._step.run_id)})
            return Unknown(cause) if flight.operation is Operation.SEND else None
        if flight.operation is Operation.SEND and not isinstance(outcome, Outcome):
            return Unknown(f"The action {action.id} gave no outcome.")
        if isinstance(outcome, Failed | Unreached | RateLimited | Unknown):
            return replace(outcome, cause=hide(outcome.cause, endpoint.secret))
        return outcome
