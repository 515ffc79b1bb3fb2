"""Choosing the next calls, and reserving for each before it leaves."""

import time
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from engine.actions.protocol import Action
from engine.core.sizes import Size
from engine.ledger.effects import Meter
from engine.ledger.once_keys import OnceKeys
from engine.models import Budget, EffectState
from engine.planning.allowances import Allowance
from engine.planning.gate import SpendLimit
from engine.store.frozen import FrozenEffect
from engine.worker.dispatch import breaker
from engine.worker.dispatch.backlog import Backlog
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.dispatch.retry_policy import Kind
from engine.worker.dispatch.senders import Flight, Operation


@dataclass(frozen=True)
class Refusal:
    """The meter refused a reservation: for want of this budget, or with none, of allowance."""

    budget: Budget | None = None


class Claims:
    """One dispatcher's claims. `refusal` is that of the last turn: a call that fails may yet make room."""

    def __init__(self, action: Action, allowance: Allowance, limit: SpendLimit, backlog: Backlog) -> None:
        self._action, self._allowance, self._limit, self._backlog = action, allowance, limit, backlog
        self.refusal: Refusal | None = None
        self._one_alone = False

    def take(
        self, meter: Meter, limiter: RateLimiter, *, room: int, out: int, window_s: float, may_send: bool
    ) -> list[Flight]:
        """Up to `room` flights, durable once the meter is saved. `out` counts those not back yet."""
        backlog, taken = self._backlog, list[Flight]()
        self._one_alone, self.refusal = self._one_alone and out > 0, None
        queues = self.queues(limiter.concurrency, may_send)
        once = OnceKeys(meter, [flight.effect for queue in queues for flight in islice(queue, room)])
        send_by, send_by_monotonic = time.time() + window_s, time.monotonic() + window_s
        send_by_moment = datetime.fromtimestamp(send_by, UTC)
        for queue in queues:
            for _ in range(min(room - len(taken), len(queue))):
                flight = queue[0]
                if self._one_alone or not limiter.is_open():
                    break
                if flight.operation is Operation.SEND:
                    alone = self._action.measured or (flight.history is not None and flight.history.goes_alone)
                    if not may_send or self.refusal or (alone and (out or taken)):
                        once.save()
                        return taken
                    if not flight.in_doubt and once.turns_away(flight.effect):
                        queue.popleft()
                        backlog.stale = backlog.stale or flight.effect.state == EffectState.PENDING
                        continue
                    if not self._reserve(meter, flight, send_by_moment):
                        break
                    once.take(flight.effect)
                    self._one_alone = alone
                flight.not_before, flight.send_by, flight.send_by_monotonic = (
                    limiter.take_turn(),
                    send_by,
                    send_by_monotonic,
                )
                backlog.left(flight)
                taken.append(queue.popleft())
        once.save()
        return taken

    def queues(self, concurrency: int, may_send: bool) -> list[deque[Flight]]:
        """While many effects are in trouble no new ones start, so that the breaker sees how those end."""
        backlog = self._backlog
        calm = backlog.troubled < max(2 * concurrency, 2 * breaker.IN_A_ROW)
        return [backlog.due, backlog.fresh] if may_send and calm else [backlog.due]

    def _reserve(self, meter: Meter, flight: Flight, send_by: datetime) -> bool:
        effect, reserved = flight.effect, None
        if effect.writes and not flight.in_doubt:  # one in doubt still holds its reservation
            unmeasured = self._action.measured and not (flight.history and flight.history.drawn[Kind.MEASURE])
            needed = Size(0, effect.price.spend) if unmeasured else effect.price
            if not self._fits(meter, effect, needed):
                self.refusal = Refusal()
            elif meter.budgets.locked and (budget := meter.budgets.lacking(needed)):
                self.refusal = Refusal(budget)
            if self.refusal:
                return False
            if self._action.measured:
                # Nobody knows how many records it will touch, so it reserves all that it may.
                left = [meter.budgets.left(budget) for budget in meter.budgets.locked if not budget.currency]
                reserved = Size(max(min([self._allowance.size.count - meter.count, *left]), 0), needed.spend)
        effect.send_by = send_by
        meter.move(effect, EffectState.SENDING, booked=reserved)
        if self._action.measured:
            flight.max_count = effect.metered_size.count
        return True

    def _fits(self, meter: Meter, effect: FrozenEffect, needed: Size) -> bool:
        allowance, currency, amount = self._allowance, effect.currency, effect.amount
        if not allowance.covers(effect.index) or meter.count + needed.count > allowance.size.count:
            return False
        if not amount:
            return True
        hard = self._limit.left(currency, meter.spend)
        return (
            meter.spend[currency] + amount <= allowance.size.spend.get(currency, 0)
            and (allowance.largest is None or amount <= allowance.largest.get(currency, 0))
            and (hard is None or amount <= hard)
        )
