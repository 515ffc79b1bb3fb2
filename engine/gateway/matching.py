"""Tell whether a program has made a call before: in this start, in an earlier one, or in its rehearsal."""

import re
from collections.abc import Collection
from typing import NamedTuple

from engine.core.data import Json, sorted_dumps
from engine.core.money_fields import money_fields
from engine.gateway.answers import refusal
from engine.gateway.queries import calls_like
from engine.models import EffectState, Reason, Step
from engine.models.effects import LEFT_UNSENT, METERED

MADE_UP_ID = re.compile(r"rehearsed_([0-9]{1,9})_([0-9]{1,9})")
_ANY_ID = r"[\w.:@=+-]+"
_AT_ONCE = 900


class Earlier(NamedTuple):
    """A call that was made before, with the state of its latest effect. `same_key`: it had this Idempotency-Key."""

    number: int  # its index in its step
    state: str
    reason: str
    error: str
    error_code: str
    same_key: bool = False


def made_up_id(step: Step, index: int) -> str:
    return f"rehearsed_{step.position}_{index}"


def standing_of(step: Step, indexes: list[int]) -> list[Earlier]:
    current = step.effects.filter(index__in=indexes, superseded=False).order_by("index")
    return [Earlier(*row) for row in current.values_list("index", "state", "reason", "error", "error_code")]


def find_earlier(
    step: Step, content: str, key: str, start: int, attended: Collection[tuple[int, int]]
) -> tuple[Earlier | None, int]:
    """Find the call that this one is again, if any, and count the calls that are equal to it.

    Equal calls are a multiset: each stands for one call of each start. So one that this start has been answered for
    is not found, nor is one that another thread of this process is `attended` by and will answer for.
    """
    rows = calls_like(step, content, key)
    for index, its_content, its_key, *_ in rows:
        if key and its_key == key:
            if its_content != content:
                raise refusal("idempotency_key", "This Idempotency-Key was used for another call.")
            return standing_of(step, [index])[0]._replace(same_key=True), len(rows)
    unanswered = [
        index
        for index, _, _, answered_in, sent_in in rows
        if answered_in < start and not (sent_in == start and (step.id, index) in attended)
    ]
    earlier = standing_of(step, unanswered[:_AT_ONCE]) if unanswered else []
    usable = [each for each in earlier if _rank(each) is not None]
    return min(usable, key=lambda each: _rank(each) or 0, default=None), len(rows)


def _rank(earlier: Earlier) -> int | None:
    """Rank an earlier call: what has happened comes first, then what may have. Only then is anything sent."""
    if earlier.state in METERED:
        return 0 if earlier.state in (EffectState.SUCCEEDED, EffectState.SETTLING) else 1
    if earlier.state == EffectState.SKIPPED:
        return 4 if earlier.reason == Reason.LEFT_OUT else None
    if earlier.error_code == LEFT_UNSENT:
        return 4
    return 2 if earlier.state == EffectState.PENDING else 3


def find_listed(step: Step, action_id: str, args: Json) -> int | None:
    """Find a rehearsed write that differs from this one only where it carried a made-up id."""
    calls, text = step.calls.filter(made_up=True).values("index"), sorted_dumps(args)
    waiting = step.effects.filter(state=EffectState.PENDING, action=action_id, index__in=calls).order_by("index")
    for index, listed in waiting.values_list("index", "args").iterator(20):
        pattern = re.escape(sorted_dumps(listed))
        pattern = re.sub(f'"{MADE_UP_ID.pattern}"', lambda _: f'(?:"{_ANY_ID}"|[0-9]+)', pattern)
        fits = re.fullmatch(MADE_UP_ID.sub(lambda _: _ANY_ID, pattern), text)
        if fits and {*money_fields(args)} <= {*money_fields(listed)}:  # a field's name can be an id, but not money
            return index
    return None


def may_be_reworded(step: Step, target: str, start: int, *, moves_money: bool) -> bool:
    """Whether an earlier start sent the same action to the same recipient, so a new call may be that one again.

    One that this start has had replayed is accounted for, unless money moves.
    """
    earlier = step.calls.filter(target=target, sent_in__gt=0, sent_in__lt=start)
    earlier = earlier if moves_money else earlier.filter(answered_in__lt=start)
    return step.effects.filter(index__in=earlier.values("index"), state__in=METERED).exists()
