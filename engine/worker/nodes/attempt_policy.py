"""Decide what follows a step's attempt. Every counter of a model, agent, judge or task is worked out here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum
from itertools import takewhile
from typing import NamedTuple

from engine.worker.dispatch.retry_policy import RATE_LIMIT_DEADLINE


class Draw(StrEnum):
    """The budget that an attempt draws on. No kind of setback uses up another's."""

    NOTHING = ""
    FAILURE = "failure"
    VIOLATION = "protocol_violation"
    RATE_LIMIT = "rate_limit"
    REJECTION = "rejection"
    BLOCKED = "blocked"  # the runner's own word, so once is enough


class Past(NamedTuple):
    draw: str
    at: datetime
    error: str = ""
    succeeded: bool = False


@dataclass(frozen=True)
class Limits:
    """The count at which each budget of attempts is used up."""

    failures: int
    violations: int
    rejections: int


class Verb(Enum):
    GO_ON = "go on"
    RETRY = "retry"
    ADVANCE = "advance"  # the judge's cap is reached, and `on_cap` says how
    GIVE_UP = "give up"


class Move(NamedTuple):
    """What to do next, with the budget that the last attempt drew on: how much of it is used, and its limit."""

    verb: Verb
    draw: str = Draw.NOTHING
    used: int = 0
    limit: int = 0


def streak(history: Sequence[Past]) -> int:
    """Count the most recent violations in a row. A rate limit neither extends nor resets it."""
    draws = (past.draw for past in reversed(history) if past.draw != Draw.RATE_LIMIT)
    return len(list(takewhile(lambda draw: draw == Draw.VIOLATION, draws)))


def next_move(history: Sequence[Past], limits: Limits, unblocked_after: int = 0) -> Move:
    """Decide from `history`, oldest first. A person's unblocking forgives earlier attempts, but not rejections."""
    recent = history[unblocked_after:]
    if not recent:
        return Move(Verb.RETRY)
    last = recent[-1]
    match last.draw:
        case Draw.REJECTION:
            used, limit = sum(past.draw == Draw.REJECTION for past in history), limits.rejections
            return Move(Verb.ADVANCE if used >= limit else Verb.RETRY, last.draw, used, limit)
        case Draw.FAILURE:
            used, limit = sum(past.draw == Draw.FAILURE for past in recent), limits.failures
        case Draw.VIOLATION:
            used, limit = streak(recent), limits.violations
        case Draw.RATE_LIMIT:
            *_, first = takewhile(lambda past: past.draw == Draw.RATE_LIMIT, reversed(recent))
            return Move(Verb.GIVE_UP if last.at - first.at >= RATE_LIMIT_DEADLINE else Verb.RETRY, last.draw)
        case Draw.BLOCKED:
            return Move(Verb.GIVE_UP, last.draw)
        case _:
            return Move(Verb.GO_ON if last.succeeded else Verb.RETRY)
    return Move(Verb.GIVE_UP if used >= limit else Verb.RETRY, last.draw, used, limit)
