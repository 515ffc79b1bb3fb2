"""Tell whether a program has made a call before: in this start, in an earlier one, or in its rehearsal."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from engine.core.data import Json, sorted_dumps
from engine.core.money_fields import money_fields
from engine.gateway.calls import Call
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


class Match(NamedTuple):
    """The call that a new one is again, if any, and how many equal ones there have been."""

    earlier: Earlier | None
    equal: int
    key_is_taken: bool = False  # by a call with other content


def made_up_id(step: Step, index: int) -> str:
    return f"rehearsed_{step.position}_{index}"


def standing_of(step: Step, indexes: list[int]) -> list[Earlier]:
    if not indexes:
        return []
    current = step.effects.filter(index__in=indexes, superseded=False).order_by("index")
    return [Earlier(*row) for row in current.values_list("index", "state", "reason", "error", "error_code")]


def find_earlier(
    step: Step, calls: Sequence[Call], like: Sequence[tuple[Any, ...]], attended: Collection[tuple[int, int]]
) -> list[Match]:
    """Find, for each of a batch's calls, the call that it is again. `like` is what `calls_like` found for them.

    Equal calls are a multiset: each stands for one call of each start. So one that this start has been answered for
    is not found, nor is one that another thread of this process is `attended` by and will answer for.
    """
    start, equal, unanswered = calls[0].session.start, Counter[str](), defaultdict[str, list[int]](list)
    by_key: dict[str, tuple[int, str]] = {}
    for index, content, key, answered_in, sent_in in sorted(like):
        equal[content] += 1
        if key:
            by_key.setdefault(key, (index, content))
        if answered_in < start and not (sent_in == start and (step.id, index) in attended):
            unanswered[content].append(index)
    candidates = [[by_key[c.key][0]] if c.key in by_key else unanswered[c.content][:_AT_ONCE] for c in calls]
    standing = {each.number: each for each in standing_of(step, [index for some in candidates for index in some])}

    def match(call: Call, indexes: list[int]) -> Match:
        if call.key not in by_key:
            usable = [standing[index] for index in indexes if _rank(standing[index]) is not None]
            earlier = min(usable, key=lambda each: _rank(each) or 0, default=None)
        elif by_key[call.key][1] == call.content:
            earlier = standing[indexes[0]]._replace(same_key=True)
        else:
            return Match(None, 0, key_is_taken=True)
        # A model can be asked twice, and a stream whose server died stays open for long.
        asks_again = earlier and earlier.state == EffectState.SENDING and not call.wanted.action.writes
        return Match(None if asks_again else earlier, equal[call.content])

    return list(map(match, calls, candidates))


def _rank(earlier: Earlier) -> int | None:
    """Rank an earlier call: what has happened comes first, then what may have. Only then is anything sent."""
    if earlier.state in METERED:
        return 0 if earlier.state in (EffectState.SUCCEEDED, EffectState.SETTLING) else 1
    if earlier.state == EffectState.SKIPPED:
        return 4 if earlier.reason == Reason.LEFT_OUT else None
    if earlier.error_code == LEFT_UNSENT:
        return 4
    return 2 if earlier.state == EffectState.PENDING else 3


def find_listed(step: Step, action_id: str, args: Json, taken: Collection[int]) -> int | None:
    """Find a rehearsed write that differs from this one only where it carried a made-up id, and is not `taken`."""
    calls, text = step.calls.filter(made_up=True).exclude(index__in=taken).values("index"), sorted_dumps(args)
    waiting = step.effects.filter(state=EffectState.PENDING, action=action_id, index__in=calls).order_by("index")
    for index, listed in waiting.values_list("index", "args").iterator(20):
        pattern = re.escape(sorted_dumps(listed))
        pattern = re.sub(f'"{MADE_UP_ID.pattern}"', lambda _: f'(?:"{_ANY_ID}"|[0-9]+)', pattern)
        fits = re.fullmatch(MADE_UP_ID.sub(lambda _: _ANY_ID, pattern), text)
        if fits and {*money_fields(args)} <= {*money_fields(listed)}:  # a field's name can be an id, but not money
            return index
    return None
