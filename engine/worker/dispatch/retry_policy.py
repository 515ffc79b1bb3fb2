"""Decide whether to resend, look up, fail or ask after an attempt. Every counter comes from the effect's attempts."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from engine.actions.protocol import Failed, RateLimited, Unknown, Unreached
from engine.models import AttemptOutcome, EffectState
from engine.models.effects import Kind
from engine.workflow.nodes import Retry

RATE_LIMIT_DEADLINE = timedelta(hours=1)
READ_RETRIES = 3


TRIES = {Kind.UNREACHED: 5, Kind.LOST_ANSWER: 3, Kind.NO_RESEND: 1, Kind.CRASH: 3}
CRASHES_BEFORE_GOING_ALONE = 2


@dataclass
class History:
    """How much of each budget of attempts an effect has used."""

    drawn: Counter[str] = field(default_factory=Counter)
    limited_since: datetime | None = None

    @classmethod
    def of(cls, attempts: Iterable[tuple[str, datetime]]) -> "History":
        """Count from each attempt's budget and time, oldest first."""
        history = cls()
        for kind, at in attempts:
            if kind == Kind.PERSON:
                history = cls()
            else:
                history.drawn[kind] += 1
                history.limited_since = (history.limited_since or at) if kind == Kind.RATE_LIMIT else None
        return history

    @property
    def goes_alone(self) -> bool:
        """Whether to send it with nothing beside it, so that another crash is known to be its own."""
        return self.drawn[Kind.CRASH] + self.drawn[Kind.SHARED_CRASH] >= CRASHES_BEFORE_GOING_ALONE

    @property
    def only_crashed(self) -> bool:
        return set(+self.drawn) <= {Kind.CRASH, Kind.SHARED_CRASH}

    def limited_too_long(self, now: datetime) -> bool:
        return self.limited_since is not None and now - self.limited_since >= RATE_LIMIT_DEADLINE

    def may_resend(self, key_lifetime_s: float, first_sent_at: datetime | None, now: datetime) -> bool:
        """Whether it is safe, and still worth it, to send an effect in doubt again with the same key."""
        age = (now - first_sent_at).total_seconds() if first_sent_at else key_lifetime_s
        remembered = -60 < age < key_lifetime_s if key_lifetime_s else False  # a clock set back proves nothing
        spent = any(self.drawn[kind] >= tries for kind, tries in TRIES.items())
        return remembered and not spent and not self.limited_too_long(now)


class Next(NamedTuple):
    state: str
    outcome: str
    kind: str
    error: str
    wait_s: float | None = None


def backoff(first_s: float, earlier: int, most_s: float = 3600) -> float:
    """Double the wait each time, with up to a quarter more at random."""
    return min(first_s * 2.0 ** min(earlier, 30), most_s) * random.uniform(1, 1.25)


def after_setback(
    setback: Failed | Unreached | RateLimited | Unknown,
    history: History,
    retry: Retry,
    *,
    writes: bool,
    in_doubt: bool,
    now: datetime,
) -> Next:
    """Choose the next state. Doubt lasts until an answer speaks of the key: a 429 or a 401 on a resend does not."""
    outcome, kind, wait_s, again = _weigh(setback, history, retry, writes, now)
    if isinstance(setback, Unreached | Unknown):
        wait_s = max(wait_s, min(setback.retry_after_s or 0, 3600))
    doubt = writes and (isinstance(setback, Unknown) or in_doubt)
    if doubt and not (isinstance(setback, Failed) and setback.conclusive):
        kind = Kind.LOST_ANSWER if isinstance(setback, Failed) else kind
        return Next(EffectState.UNKNOWN, outcome, kind, setback.cause, wait_s if again else 0)
    if again:
        return Next(EffectState.PENDING, outcome, kind, setback.cause, wait_s)
    return Next(EffectState.FAILED, outcome, kind, setback.cause)


def _weigh(setback: Any, history: History, retry: Retry, writes: bool, now: datetime) -> tuple[str, Kind, float, bool]:
    drawn = history.drawn
    match setback:
        case RateLimited(retry_after_s=told):
            wait_s = backoff(1, drawn[Kind.RATE_LIMIT], 30) if told is None else min(max(told, 0.05), 3600)
            return AttemptOutcome.RATE_LIMITED, Kind.RATE_LIMIT, wait_s, not history.limited_too_long(now)
        case Unreached():
            again = drawn[Kind.UNREACHED] + 1 < TRIES[Kind.UNREACHED]
            return AttemptOutcome.FAILED, Kind.UNREACHED, backoff(1, drawn[Kind.UNREACHED]), again
        case Unknown(resend=resend):
            kind = Kind.LOST_ANSWER if resend or not writes else Kind.NO_RESEND
            return AttemptOutcome.CRASHED, kind, backoff(0.5, drawn[kind]), drawn[kind] + 1 < TRIES[kind]
    retries = retry.max if writes else max(retry.max, READ_RETRIES)
    again = setback.may_pass and drawn[Kind.FAILURE] < retries
    return AttemptOutcome.FAILED, Kind.FAILURE, backoff(retry.backoff_s, drawn[Kind.FAILURE]), again


def poll_wait_s(first_sent_at: datetime | None, now: datetime) -> float:
    """Choose when to read a settling effect again: about 85 times in all, over 30 days."""
    age = (now - first_sent_at).total_seconds() if first_sent_at else 0
    return min(max(age / 2, 1), 12 * 3600)
