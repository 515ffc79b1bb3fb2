"""Group commit: each transaction writes the results that have come back and claims the next effects."""

import logging
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone

from engine.actions.openai import Chat
from engine.actions.protocol import Redefined
from engine.core.errors import BrokenSeal, Invalid, Problem
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter, Refusal
from engine.ledger.ending import note_bounce
from engine.models import EffectState, Run, RunState, Step
from engine.store.frozen import load
from engine.store.tools import note_definitions
from engine.worker.dispatch import breaker
from engine.worker.dispatch.backlog import Backlog
from engine.worker.dispatch.claims import Claims
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.dispatch.results import Results
from engine.worker.dispatch.senders import Flight, Operation, Senders
from engine.worker.lease import WHILE_HALTED, RunLease, lease_length

log = logging.getLogger(__name__)

_CLAIMED_PER_SLOT = 3  # for actions that are safe to resend
_LINGER_S = 0.05
_NAP_S = 1.0  # a longer wait is a due time on the run instead
_TURN_S = 2
_LONGEST_SEND_WINDOW_S = 10


@dataclass(frozen=True)
class Idle:
    """Why a dispatcher with nothing in flight returned. With no field set, nothing is left that it can do now."""

    refusal: Refusal | None = None
    look_again_at: datetime | None = None
    only_waiting: bool = False  # for effects' due times


class Dispatcher:
    """Works on one step's effects of one action. Without `may_send` it only follows calls that have already left."""

    def __init__(self, lease: RunLease, step: Step, action_id: str, *, may_send: bool) -> None:
        self._lease, self._step, self._may_send = lease, step, may_send
        action, name = lease.action(action_id), lease.node_plan(step).uses.get(action_id)
        if name is None:
            raise BrokenSeal(f'node "{step.node}" has an effect of {action_id}, which its plan does not name')
        if name not in lease.setup.connections:
            raise Invalid([Problem(f'node "{step.node}"', f'its connection "{name}" has been removed.', step.node)])
        self._action, self._connection = action, lease.setup.connections[name]
        node = lease.workflow.nodes[step.position]
        self._retry, self._tolerated = node.retry, breaker.tolerance_of(node)
        self._backlog = Backlog(lease.key, step, action, lease.pin.allowance(step.node))
        self._claims = Claims(action, lease.spend_limit(step), self._backlog, self._connection.options)
        self._senders = Senders(action, lease.setup.endpoints[name], step)
        budgets = [Budgets.locking(lease.run, name)] if action.writes or action.id == Chat.id else []
        self._locks = [*budgets, RateLimiter.locking(self._connection)]
        self._lease_s = lease_length().total_seconds()
        self._look_again_at: datetime | None = None  # once set, it only waits for what is in flight
        self._broken: BrokenSeal | None = None
        self._batch = 1
        self._has_slots_since = time.monotonic()
        self._idle_s: float | None = 0  # with nothing in flight: how long until it can do more, if ever

    def run(self) -> Idle:
        back: list[Flight] = []
        try:
            epoch = 0
            while True:
                self._read_ahead()
                self._turn(back, epoch)
                back = []
                if not self._senders.out and (self._idle_s is None or self._idle_s > _NAP_S):
                    break
                back, epoch = self._collect()
        except DatabaseError:
            self._salvage(back)
            raise
        finally:
            self._senders.close()
        if self._broken:
            raise self._broken
        if self._idle_s is not None and not self._look_again_at:
            only_waiting = not (self._backlog.fresh and self._may_send)
            return Idle(look_again_at=timezone.now() + timedelta(seconds=self._idle_s), only_waiting=only_waiting)
        return Idle(self._claims.refusal, self._look_again_at)

    def _collect(self) -> tuple[list[Flight], int]:
        if not self._senders.out:
            return self._senders.collect(1, self._idle_s or 0)
        quiet_until = time.monotonic() + min(self._lease_s / 4, 0.5, self._idle_s or 1)
        while True:
            back, epoch = self._senders.collect(self._batch, _LINGER_S)
            if back or time.monotonic() >= quiet_until:
                return back, epoch

    def _read_ahead(self) -> None:
        if self._look_again_at:
            return
        try:
            self._backlog.refill(may_send=self._may_send)
        except BrokenSeal as broken:
            self._broken = broken
            self._wind_up(timezone.now())
        if self._lease.should_yield():
            self._look_again_at = self._look_again_at or timezone.now()

    def _wind_up(self, look_again_at: datetime) -> None:
        self._look_again_at = look_again_at
        self._senders.recall()

    def _turn(self, back: list[Flight], epoch: int) -> None:
        lease, step, senders = self._lease, self._step, self._senders
        with lease.commit("dispatch", *self._locks, even_if_woken=True) as run:
            if lease.woken or step.is_entry:
                step.read_meter()
            *budgets, pace = lease.locked
            meter = Meter(run, step, lease.pin, Budgets.of(run, lease.pin, *budgets))
            limiter = RateLimiter(self._connection, run.id.hex, pace)
            results = Results(meter, lease.key, self._action, self._retry, self._connection.timeout_s, self._tolerated)
            for flight in back:
                results.record(flight, may_resend_later=not run.ending)
                self._backlog.came_back(flight)
                if isinstance(flight.outcome, Redefined):  # the next slice holds the run as drift
                    note_definitions(self._connection, flight.outcome.definitions)
                    self._wind_up(meter.now)
            limiter.pause(results.pause_s)
            self._heed(run, limiter)
            slots = limiter.share()
            self._take_turns(limiter, slots)
            flights = [] if self._look_again_at else self._claim(meter, limiter, slots)
            meter.save()
            if results.bounced and run.ended:
                note_bounce(run, step)
            out = senders.out + len(flights)
            self._idle_s = self._next_chance(limiter, slots, out)
            staying = out > 0 or (self._idle_s is not None and self._idle_s <= _NAP_S)
            limiter.save(min(out, max(slots, senders.threads)) if staying else None, self._lease_s)
        for flight in flights:
            flight.epoch = epoch
        senders.give(flights, slots)

    def _would_write(self) -> bool:
        due = any(flight.operation is Operation.SEND for flight in self._backlog.due)
        return self._may_send and self._action.writes and (due or bool(self._backlog.fresh))

    def _heed(self, run: Run, limiter: RateLimiter) -> None:
        """Stop claiming if the run, its pin, its connection, the breaker or the stop switch says so."""
        now = timezone.now()
        stopped = (
            run.state != RunState.RUNNING or run.stop or (now >= self._lease.pin.expires_at and self._would_write())
        )
        tripped = breaker.tripped(self._step.recent, self._tolerated)
        if self._lease.woken or limiter.changed or (self._may_send and (stopped or tripped)):
            self._wind_up(now)
        elif self._may_send and limiter.halted and self._action.writes:
            self._wind_up(now + WHILE_HALTED)
        elif limiter.is_paused():
            self._senders.recall()

    def _take_turns(self, limiter: RateLimiter, slots: int) -> None:
        if not slots:
            self._has_slots_since = time.monotonic()
        elif limiter.is_crowded() and time.monotonic() - self._has_slots_since > _TURN_S:
            self._look_again_at = self._look_again_at or timezone.now() + timedelta(seconds=4 * _LINGER_S)

    def _claim(self, meter: Meter, limiter: RateLimiter, slots: int) -> list[Flight]:
        action, senders = self._action, self._senders
        # Claiming ahead keeps the senders busy through a commit, but leaves more in doubt after a crash.
        ahead = (action.key_lifetime_s > 0 or not action.writes) and not limiter.rate and senders.threads <= slots
        self._batch = slots if ahead else 1
        window_s = min(self._lease_s, _LONGEST_SEND_WINDOW_S)
        if self._would_write():
            window_s = min(window_s, (self._lease.pin.expires_at - meter.now).total_seconds())
        room = slots * (_CLAIMED_PER_SLOT if ahead else 1) - senders.out
        if room <= 0:
            return []
        return self._claims.take(meter, limiter, room=room, out=senders.out, window_s=window_s, may_send=self._may_send)

    def _next_chance(self, limiter: RateLimiter, slots: int, out: int) -> float | None:
        """Count the seconds until a claim could succeed though no call comes back; None if nothing is left to claim."""
        backlog, now = self._backlog, time.time()
        if self._look_again_at or self._claims.refusal:
            return None
        closed_s = max(limiter.opens_at - now, 0)
        if any(self._claims.queues(limiter.concurrency, self._may_send)):
            return closed_s or (None if out else 0 if slots else _LINGER_S)
        if backlog.stale:
            return 0
        return max(backlog.next_due.timestamp() - now, closed_s) if backlog.next_due else None

    def _salvage(self, back: list[Flight]) -> None:
        """Keep trying to write the known outcomes while the database is away, so that they do not turn into doubt."""
        self._wind_up(timezone.now())
        while self._senders.out:
            back = back + self._senders.collect(self._senders.out, 1)[0]
        known = {flight.effect.id: flight for flight in back if flight.operation is Operation.SEND}
        give_up_at = time.monotonic() + max(self._lease_s, 30)
        while known and time.monotonic() < give_up_at:
            connection.close()
            try:
                # The failed commit may have gone through, so only the database can say what is still open.
                self._step.refresh_from_db()
                still_open = load(self._step.effects.filter(id__in=known, state=EffectState.SENDING))
                for effect in still_open:
                    known[effect.id].effect = effect
                return self._turn([known[effect.id] for effect in still_open], 0)
            except DatabaseError:
                log.warning("The database does not answer.", extra={"run": str(self._step.run_id)})
                time.sleep(1)
        return None
