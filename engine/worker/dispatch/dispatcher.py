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
from engine.models import Connection, EffectState, Run, RunState, Step
from engine.store.frozen import load
from engine.store.rows import Statement
from engine.store.tools import note_definitions
from engine.worker.dispatch import breaker
from engine.worker.dispatch.backlog import Backlog
from engine.worker.dispatch.claims import Claims
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.dispatch.results import Results
from engine.worker.dispatch.senders import Dispatch, Operation, Senders
from engine.worker.lanes import REST_S
from engine.worker.lease import WHILE_HALTED, RunLease, lease_length
from engine.workflow.nodes import Node

log = logging.getLogger(__name__)

_LINGER_S = 0.05
_LAST_LINGER_S = 0.25  # for results that are safe to resend and whose commit would claim nothing
_QUIET_S = 0.5
_NAP_S = 1.0  # a longer wait is a due time on the run instead
_LONGEST_SEND_WINDOW_S = 10


@dataclass(frozen=True)
class Idle:
    """Why a dispatcher with nothing in flight returned. With no field set, nothing is left that it can do now."""

    refusal: Refusal | None = None
    look_again_at: datetime | None = None
    only_waiting: bool = False  # for effects' due times
    succeeded: int = 0  # how many of its calls


def _connections_shared(lease: RunLease, node: Node, own: str) -> list[Connection]:
    """List, in the order of locking, the connections on which a fallback's writes count, if it is not only its own.

    A fallback repeats the write that it stands in for, so it must take turns with that write's other senders.
    """
    nodes, names = {each.id: each for each in lease.workflow.nodes if node.handles}, {own}
    while node.handles:
        node = nodes[node.handles]
        planned = lease.plan.node(node.id)
        names.update(planned.uses.values() if planned and planned.writes else ())
    found = [connection for name, connection in lease.setup.connections.items() if name in names]
    return sorted(found, key=lambda connection: connection.id) if len(found) > 1 else []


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
        self._senders = Senders(action, lease.setup.endpoints[name], step, lease.lanes)
        self._lane, self._seat = self._senders.lane, self._senders.seat
        self._seat.ahead = self._may_claim_ahead(self._connection.rate)
        budgets = [Budgets.locking(lease.run, name)] if action.writes or action.id == Chat.id else []
        shared = _connections_shared(lease, node, name) if action.writes else []
        self._locks = [*budgets, *map(RateLimiter.interrupting, shared), RateLimiter.locking(self._connection)]
        self._lease_s = lease_length().total_seconds()
        self._look_again_at: datetime | None = None  # once set, it only waits for what is in flight
        self._broken: BrokenSeal | None = None
        self._batch, self._linger_s, self._succeeded = 1, _LINGER_S, 0
        self._idle_s: float | None = 0  # with nothing in flight: how long until it can do more, if ever

    def run(self) -> Idle:
        back: list[Dispatch] = []
        try:
            self._read_ahead()
            has_room = self._lane.join(self._seat, len(self._backlog.fresh))
            self._senders.wait(1, 0 if has_room else _QUIET_S)
            while True:
                self._turn(back)
                back = []
                if not self._senders.out and (self._idle_s is None or self._idle_s > _NAP_S):
                    break
                self._wait()
                self._read_ahead()
        except DatabaseError:
            self._save_known_results(back)
            raise
        finally:
            self._senders.close()
        if self._broken:
            raise self._broken
        if self._idle_s is not None and not self._look_again_at:
            only_waiting = not (self._backlog.fresh and self._may_send)
            return Idle(look_again_at=timezone.now() + timedelta(seconds=self._idle_s), only_waiting=only_waiting)
        return Idle(self._claims.refusal, self._look_again_at, succeeded=self._succeeded)

    def _wait(self) -> None:
        """Wait until a commit is worth making."""
        if not self._senders.out:
            self._senders.wait(1, self._idle_s or 0)
            return
        quiet_until = time.monotonic() + min(self._lease_s / 4, _QUIET_S, self._idle_s or _QUIET_S)
        while not self._senders.wait(self._batch, self._linger_s):
            if time.monotonic() >= quiet_until or self._lane.is_called(self._seat):
                return

    def _read_ahead(self) -> None:
        if self._look_again_at:
            return
        try:
            self._backlog.refill(may_send=self._may_send)
        except BrokenSeal as broken:
            self._broken = broken
            self._stop_claiming(timezone.now())
        if self._lease.should_yield():
            self._look_again_at = self._look_again_at or timezone.now()

    def _stop_claiming(self, look_again_at: datetime) -> None:
        self._look_again_at = look_again_at
        self._senders.recall()

    def _turn(self, back: list[Dispatch]) -> None:
        """Commit once. It records `back`, to which it first adds the answers that are in once it has the locks."""
        lease, step, senders = self._lease, self._step, self._senders
        with lease.commit("dispatch", *self._locks, even_if_woken=True) as run:
            if lease.woken or step.is_entry:
                step.read_meter()
            *budgets, pace = lease.locked
            meter = Meter(run, step, lease.pin, Budgets.of(run, lease.pin, self._connection.name, *budgets[:1]))
            limiter = RateLimiter(self._connection, lease.lanes.name, pace)
            results = Results(meter, lease.key, self._action, self._retry, self._connection.timeout_s, self._tolerated)
            self._claims.begin_turn(meter, limiter)
            back.extend(senders.collect())
            for dispatch in back:
                results.record(dispatch, may_resend_later=not run.ending)
                self._backlog.came_back(dispatch)
                if isinstance(dispatch.outcome, Redefined):  # the next slice holds the run as drift
                    note_definitions(self._connection, dispatch.outcome.definitions)
                    self._stop_claiming(meter.now)
                self._succeeded += (
                    dispatch.operation is Operation.SEND and dispatch.effect.state == EffectState.SUCCEEDED
                )
            limiter.pause(results.pause_s)
            self._stop_if_needed(run, limiter)
            slots, self._seat.ahead = limiter.share(), self._may_claim_ahead(limiter.rate)
            room = self._lane.room(self._seat, slots, senders.out)
            if self._lane.has_had_its_turn() and limiter.is_crowded():
                self._look_again_at = self._look_again_at or timezone.now() + timedelta(seconds=REST_S)
            dispatches = [] if self._look_again_at or room <= 0 else self._claim(meter, limiter, room)
            out = senders.out + len(dispatches)
            meter.save(*self._keep_slots(limiter, slots, out, lacks_room=len(dispatches) >= room))
            if results.bounced and run.ended:
                note_bounce(run, step)
        senders.give(dispatches)

    def _would_write(self) -> bool:
        due = any(dispatch.operation is Operation.SEND for dispatch in self._backlog.due)
        return self._may_send and self._action.writes and (due or bool(self._backlog.fresh))

    def _stop_if_needed(self, run: Run, limiter: RateLimiter) -> None:
        """Stop claiming if the run, its pin, its connection, the breaker or the stop switch says so."""
        now = timezone.now()
        stopped = (
            run.state != RunState.RUNNING or run.stop or (now >= self._lease.pin.expires_at and self._would_write())
        )
        tripped = breaker.tripped(self._step.recent, self._tolerated)
        if self._lease.woken or limiter.changed or (self._may_send and (stopped or tripped)):
            self._stop_claiming(now)
        elif self._may_send and limiter.halted and self._action.writes:
            self._stop_claiming(now + WHILE_HALTED)
        elif limiter.is_paused():
            self._senders.recall()

    def _may_claim_ahead(self, rate: float) -> bool:
        """Whether to claim ahead, which keeps the senders busy through a commit but leaves more in doubt on a crash."""
        return (self._action.key_lifetime_s > 0 or not self._action.writes) and not rate

    def _claim(self, meter: Meter, limiter: RateLimiter, room: int) -> list[Dispatch]:
        window_s = min(self._lease_s, _LONGEST_SEND_WINDOW_S)
        if self._would_write():
            window_s = min(window_s, (self._lease.pin.expires_at - meter.now).total_seconds())
        out = self._senders.out
        return self._claims.take(meter, limiter, room=room, out=out, window_s=window_s, may_send=self._may_send)

    def _keep_slots(self, limiter: RateLimiter, slots: int, out: int, *, lacks_room: bool) -> list[Statement]:
        """End a turn: say what this run still needs of its lane, and the lane of the connection."""
        left = 0 if self._look_again_at else sum(map(len, self._claims.queues(limiter.concurrency, self._may_send)))
        in_line_s = (_QUIET_S if slots else _LINGER_S) if lacks_room else 0
        self._idle_s = self._next_chance(limiter, None if out else in_line_s)
        staying = out > 0 or (self._idle_s is not None and self._idle_s <= _NAP_S)
        held = self._lane.hold(self._seat, out, wanted=left * lacks_room, staying=staying)
        ahead = self._lane.is_ahead()
        self._batch = self._lane.batch()
        self._linger_s = _LAST_LINGER_S if ahead and not left else _LINGER_S
        return limiter.saving(held, self._lease_s, self._claims.name if left else "")

    def _next_chance(self, limiter: RateLimiter, room_in_s: float | None) -> float | None:
        """Count the seconds until a claim could succeed though no call comes back; None if nothing is left to claim."""
        backlog, now = self._backlog, time.time()
        if self._look_again_at or self._claims.refusal:
            return None
        closed_s = max(limiter.opens_at - now, 0)
        if any(self._claims.queues(limiter.concurrency, self._may_send)):
            return closed_s or room_in_s
        if backlog.stale:
            return 0
        return max(backlog.next_due.timestamp() - now, closed_s) if backlog.next_due else None

    def _save_known_results(self, back: list[Dispatch]) -> None:
        """Keep trying to write the known outcomes while the database is away, so that they do not turn into doubt."""
        self._stop_claiming(timezone.now())
        while self._senders.out:
            self._senders.wait(self._senders.out, 1)
            back += self._senders.collect()
        known = {dispatch.effect.id: dispatch for dispatch in back if dispatch.operation is Operation.SEND}
        give_up_at = time.monotonic() + max(self._lease_s, 30)
        while known and time.monotonic() < give_up_at:
            connection.close()
            try:
                # The failed commit may have gone through, so only the database can say what is still open.
                self._step.refresh_from_db()
                still_open = load(self._step.effects.filter(id__in=known, state=EffectState.SENDING))
                for effect in still_open:
                    known[effect.id].effect = effect
                return self._turn([known[effect.id] for effect in still_open])
            except DatabaseError:
                log.warning("The database does not answer.", extra={"run": str(self._step.run_id)})
                time.sleep(1)
        return None
