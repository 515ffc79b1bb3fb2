"""One request of a program for a write or a model's answer, and the transaction that a batch of them shares."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from engine.actions.incoming import Served
from engine.actions.replies import json_reply
from engine.actions.transport import Reply
from engine.gateway.queries import step_by_id
from engine.gateway.rate_limit import Lane, Slots
from engine.gateway.routing import Wanted
from engine.gateway.session import Session
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter
from engine.models import ProgramCall, Step
from engine.store import rows
from engine.worker.dispatch.senders import Dispatch

WHILE_OPEN_S = 0.1


class Call:
    """A priced request, with the keyed digests by which it is told from others. It waits for at most `patience_s`."""

    def __init__(self, session: Session, wanted: Wanted, patience_s: float) -> None:
        self.session, self.wanted, self.give_up_at = session, wanted, time.monotonic() + patience_s
        step = next(step for step in session.steps if step.id == wanted.step_id)
        scope = f"{session.run.id.hex} {session.node} {wanted.endpoint.name}"
        self.content = session.freezer(step, wanted.action).content_of(wanted.item.args)
        self.key = wanted.key and session.key.seal(f"key {scope} {wanted.key}")
        self.target = session.key.seal(f"target {wanted.action.id} {wanted.item.recipient}")
        self.unreplayed: tuple[int, float] | None = None  # the earlier calls that it waits for, and since when

    @property
    def group(self) -> tuple[Session, int, str]:
        """What the calls of a batch have in common: one meter, and the same locks."""
        return self.session, self.wanted.step_id, self.wanted.endpoint.name

    @property
    def claims(self) -> list[str]:
        """What no two calls of a batch may share, since the second is judged by what was stored of the first."""
        return [claim for claim in (self.content, self.key, "" if self.wanted.action.writes else "model") if claim]

    def worded(self, result: object) -> Reply:
        """Put a result as the provider would."""
        action = self.wanted.action
        return json_reply(200, action.answer(self.wanted.item.args, result) if isinstance(action, Served) else result)

    def kept_reply(self, row: ProgramCall) -> Reply:
        """Give the answer to a call that has happened. With none kept, a lookup or a person found that it had."""
        if row.status:
            return Reply(row.status, row.headers, bytes(row.body))
        current = row.step.effects.filter(index=row.index, superseded=False)
        return self.worded(current.values_list("result", flat=True).get())


@dataclass(frozen=True)
class Ticket:
    """A call that is reserved and must now be made."""

    call: Call
    step: Step
    dispatch: Dispatch


class Batch:
    """What the calls of one transaction share. `found` are the answers to the statements that it was opened with."""

    def __init__(self, call: Call, step: Step, lane: Lane, budgets: rows.Answer, found: list[rows.Answer]):
        self.session, self.step, self.lane, self._budgets, self.found = call.session, step, lane, budgets, found
        self._connection = call.wanted.endpoint.name

    @cached_property
    def meter(self) -> Meter:
        """The step's meter, which starts from its tally at first use."""
        run, pin = self.session.run, self.session.pin
        return Meter(run, self.step, pin, Budgets.of(run, pin, self._connection, self._budgets))


@contextmanager
def batch_of(call: Call, slots: Slots, name: str, *reads: rows.Statement) -> Iterator[Batch]:
    """Open a transaction for a call's group. Its locks, its step and `reads` take one round trip."""
    session, endpoint = call.session, call.wanted.endpoint
    locks = session.budget_lock, slots.locking(session, endpoint)
    with session.transaction(name, *locks, step_by_id.statement(call.wanted.step_id), *reads) as answers:
        budgets, pace, steps, *found = answers
        [step] = step_by_id.found_in(steps)
        yield Batch(call, step, slots.lane(session, endpoint, pace), budgets, found)
