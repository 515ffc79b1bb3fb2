"""A read's two transactions: one takes its turn at the connection, and one gives its slot back."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from engine.actions.protocol import Endpoint
from engine.gateway.answers import Answer, Answered, at_its_limit
from engine.gateway.rate_limit import Lane, Slots, Wait
from engine.gateway.session import Session
from engine.store import rows


@dataclass
class Read:
    """A read of so many `requests`. Once it is back, `pause_s` is how long the provider asked everybody to wait."""

    session: Session
    endpoint: Endpoint
    requests: int
    for_a_price: bool
    give_up_at: float
    pause_s: float = 0


def begin_reads(reads: Sequence[Read], slots: Slots) -> list[float | Answer | Wait]:
    """Give each read of one session and connection its earliest time to send, or refuse it."""
    session, endpoint = reads[0].session, reads[0].endpoint
    with session.transaction("read", slots.locking(session, endpoint)) as [locked]:
        lane = slots.lane(session, endpoint, locked)
        session.check_current(lane.limiter.changed)
        turns = [_turn_of(read, lane) for read in reads]
        rows.run(*lane.saving())
    slots.count(session, endpoint, sum(not isinstance(turn, Answer | Wait) for turn in turns))
    return turns


def _turn_of(read: Read, lane: Lane) -> float | Answer | Wait:
    try:
        read.session.check_may_call(writes=False, for_a_price=read.for_a_price)
    except Answered as refused:
        return refused.answer
    if (wait := lane.must_wait()) and time.monotonic() + wait.seconds >= read.give_up_at:
        return at_its_limit(read.endpoint.name, wait.seconds).answer
    return wait or lane.take(read.requests)


def end_reads(reads: Sequence[Read], slots: Slots) -> list[None]:
    session, endpoint = reads[0].session, reads[0].endpoint
    with session.transaction("read", slots.locking(session, endpoint)) as [locked]:
        lane = slots.lane(session, endpoint, locked)
        lane.pause(max(read.pause_s for read in reads))
        rows.run(*lane.releasing())
    return [None] * len(reads)
