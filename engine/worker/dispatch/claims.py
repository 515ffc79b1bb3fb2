"""Choose the next calls, and reserve for each before it leaves."""

import json
import time
import uuid
from collections import deque
from datetime import UTC, datetime
from itertools import islice

from engine.actions.openai import Chat
from engine.actions.protocol import Action
from engine.core.data import Json
from engine.ledger.effects import Meter, Refusal
from engine.models import EffectState
from engine.models.effects import Kind
from engine.planning.gate import SpendLimit
from engine.store.prices import most_cost_of
from engine.store.repeats import RepeatCheck
from engine.worker.dispatch import breaker
from engine.worker.dispatch.backlog import Backlog
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.dispatch.senders import Dispatch, Operation

_REPEATS_AHEAD = 500


class Claims:
    """One dispatcher's claims. `refusal` is that of the last turn: a call that fails may yet make room."""

    def __init__(self, action: Action, limit: SpendLimit, backlog: Backlog, options: Json) -> None:
        self._action, self._limit, self._backlog, self._options = action, limit, backlog, options
        self.refusal: Refusal | None = None
        self._one_alone = False
        self.name = uuid.uuid4().hex  # as the connection's `last_dispatcher`
        self._repeats: RepeatCheck | None = None

    def begin_turn(self, meter: Meter, limiter: RateLimiter) -> None:
        """Keep what is known of repeats only for as long as nobody else uses the connection."""
        self._repeats = (self._repeats or meter.repeats) if limiter.last_dispatcher == self.name else None

    def take(
        self, meter: Meter, limiter: RateLimiter, *, room: int, out: int, window_s: float, may_send: bool
    ) -> list[Dispatch]:
        """Claim up to `room` dispatches, which are durable once the meter is saved. `out` counts those not back yet."""
        backlog, taken = self._backlog, list[Dispatch]()
        self._one_alone, self.refusal = self._one_alone and out > 0, None
        queues = self.queues(limiter.concurrency, may_send)
        effects = [dispatch.effect for queue in queues for dispatch in islice(queue, room)]
        if self._repeats:
            meter.repeats = self._repeats
            meter.repeats.read_ahead(effects, (each.effect for each in islice(backlog.fresh, room, _REPEATS_AHEAD)))
        meter.read_ahead(effects)
        send_by, send_by_monotonic = time.time() + window_s, time.monotonic() + window_s
        send_by_moment = datetime.fromtimestamp(send_by, UTC)
        for queue in queues:
            for _ in range(min(room - len(taken), len(queue))):
                dispatch, requests = queue[0], 1
                if self._one_alone or not limiter.is_open():
                    break
                if dispatch.operation is Operation.SEND:
                    alone = self._action.measured or (dispatch.history is not None and dispatch.history.goes_alone)
                    if not may_send or (alone and (out or taken)):
                        return taken
                    refusal = self._reserve(meter, dispatch, send_by_moment)
                    if refusal and refusal.by != "once_key":
                        self.refusal = refusal
                        return taken
                    if refusal:
                        backlog.stale |= queue.popleft().effect.state == EffectState.PENDING
                        continue
                    self._one_alone = alone
                    requests = self._action.requests(json.loads(dispatch.effect.args)) if limiter.rate else 1
                dispatch.not_before = limiter.take_turn(requests)
                dispatch.send_by, dispatch.send_by_monotonic = send_by, send_by_monotonic
                backlog.left(dispatch)
                taken.append(queue.popleft())
        return taken

    def queues(self, concurrency: int, may_send: bool) -> list[deque[Dispatch]]:
        """Choose where to claim. While many effects are in trouble no new ones start, so the breaker sees them end."""
        backlog = self._backlog
        calm = backlog.troubled < max(2 * concurrency, 2 * breaker.IN_A_ROW)
        return [backlog.due, backlog.fresh] if may_send and calm else [backlog.due]

    def _reserve(self, meter: Meter, dispatch: Dispatch, send_by: datetime) -> Refusal | None:
        effect, measured = dispatch.effect, self._action.measured
        known = dispatch.history and dispatch.history.drawn[Kind.MEASURE]  # a trial has shown its count
        effect.send_by = send_by
        if effect.action == Chat.id and meter.budgets.locked:
            effect.cost = most_cost_of(effect, self._options)
        refusal = meter.reserve(effect, self._limit, at_least=(effect.units if known else 0) if measured else None)
        dispatch.max_count = effect.metered_size.count if measured else None
        return refusal
