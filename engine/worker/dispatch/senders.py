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
from engine.worker.dispatch.retry_policy import History
from engine.worker.lanes import Lanes, Seat

log = logging.getLogger(__name__)


class Operation(Enum):
    SEND = "send"
    LOOK_UP = "look up"
    FOLLOW = "follow"


@dataclass(slots=True)
class Dispatch:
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
        self._back: list[Dispatch] = []
        self._lock, self._enough = threading.Lock(), threading.Event()
        self._batch = 1
        self._epoch = self._waited_in = 0
        self.lane, self.seat = self._lanes.of(endpoint.name), Seat(self._enough.set, self.recall)
        self.out = 0  # given and not yet collected

    def give(self, dispatches: list[Dispatch]) -> None:
        for dispatch in dispatches:
            dispatch.epoch = self._waited_in
        self.out += len(dispatches)
        self._batch = self.out  # until `wait` says how many it wants, so that an early answer splits no batch
        self.lane.send(self.seat, [partial(self._serve, dispatch) for dispatch in dispatches])

    def recall(self) -> None:
        """Bring back unsent whatever has not left yet."""
        with self._lock:
            self._epoch += 1
        for drop in self.lane.withdraw(self.seat):
            drop()

    def wait(self, batch: int, seconds: float) -> bool:
        """Wait until `batch` are back, for `seconds` at most. Return whether any is.

        A 429 that arrives after this call starts a new epoch, so nothing claimed in ignorance of it leaves.
        """
        with self._lock:
            self._batch = min(batch, self.out)
            ready = len(self._back) >= self._batch > 0
        if not ready:
            self._enough.wait(seconds)
        with self._lock:
            self._enough.clear()
            self._waited_in = self._epoch
            return bool(self._back)

    def collect(self) -> list[Dispatch]:
        with self._lock:
            back, self._back = self._back, []
            self._enough.clear()
            self.out -= len(back)
            return back

    def close(self) -> None:
        self.recall()
        self.lane.leave(self.seat)

    def _serve(self, dispatch: Dispatch) -> None:
        if dispatch.epoch == self._epoch and (early := dispatch.not_before - time.time()) > 0:
            time.sleep(early)
        # Both clocks: the wall's may be set back, and the monotonic one stands still while a machine sleeps.
        now = time.time()
        in_time = now < dispatch.send_by and time.monotonic() < dispatch.send_by_monotonic
        if dispatch.epoch == self._epoch and in_time and self._lanes.may_send():
            dispatch.started_at = now
            dispatch.outcome = self.run(dispatch)
        throttled = isinstance(dispatch.outcome, RateLimited) and not dispatch.outcome.only_this_call
        if throttled:
            self.lane.recall_all()
        with self._lock:
            self._epoch += throttled  # again, for a dispatcher that has collected since
            self._back.append(dispatch)
            if throttled or len(self._back) >= self._batch:
                self._enough.set()

    def run(self, dispatch: Dispatch) -> Outcome | None:
        """Make a job's call in this thread."""
        if not (self._step.is_entry and dispatch.operation is Operation.SEND):
            return self._call(dispatch)
        with catching_replies() as replies:
            outcome = self._call(dispatch)
        if replies and (replies[-1].status < 300 or not isinstance(outcome, Succeeded | Settling)):
            dispatch.reply = without_secret(replies[-1], self._endpoint.secret)
        return outcome

    def _call(self, dispatch: Dispatch) -> Outcome | None:
        action, endpoint, call = self._action, self._endpoint, dispatch.effect.call(self._step, dispatch.max_count)
        outcome: Outcome | None
        try:
            if dispatch.operation is Operation.SEND:
                crash_point("before", "send")
                outcome = action.send(endpoint, call)
                crash_point("after", "send")
            elif dispatch.operation is Operation.LOOK_UP:
                outcome = action.look_up(endpoint, call)
            else:
                outcome = action.follow(endpoint, call, dispatch.result)
        except Exception as error:
            # Only the type: the text of somebody else's exception may hold a secret.
            cause = f"The action {action.id} raised {type(error).__name__}."
            log.warning(cause, extra={"run": str(self._step.run_id)})
            return Unknown(cause) if dispatch.operation is Operation.SEND else None
        if dispatch.operation is Operation.SEND and not isinstance(outcome, Outcome):
            return Unknown(f"The action {action.id} gave no outcome.")
        if isinstance(outcome, Failed | Unreached | RateLimited | Unknown):
            return replace(outcome, cause=hide(outcome.cause, endpoint.secret))
        return outcome
