"""The statements that every batch of a program's calls runs. The ORM would compile each of them again each time."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from engine.models import Effect, EffectState, ProgramCall, Step
from engine.models.effects import METERED
from engine.store import bulk, rows
from engine.store.frozen import FrozenEffect

_CALLS, _EFFECTS = ProgramCall._meta.db_table, Effect._meta.db_table
_CALL_FIELDS = [field.name for field in ProgramCall._meta.fields if not field.primary_key]
step_by_id = rows.Prepared(lambda step_id: Step.with_rechecks.filter(pk=step_id))


def _found(sql: str, *params: object) -> list[tuple[Any, ...]]:
    return rows.run(rows.Statement(sql, params))[0].found


def _marks(values: Collection[object]) -> str:
    return ", ".join(["%s"] * len(values))


def saving_call(call: ProgramCall) -> rows.Statement:
    """Build the statement that stores a call. A new one does not learn its id, so it can be stored only once."""
    if call.pk:
        return rows.saving(call, *_CALL_FIELDS)
    return rows.inserting(ProgramCall, **{name: call.serializable_value(name) for name in _CALL_FIELDS})


def calls_like(step_id: int, contents: Sequence[str], keys: Sequence[str]) -> rows.Statement:
    """Select the index, content, key and starts of each call that has one of these contents or keys."""
    select = f'SELECT "index", content, "key", answered_in, sent_in FROM {_CALLS} WHERE'
    sql = f"{select} step_id = %s AND content IN ({_marks(contents)})"
    return rows.Statement(
        f'{sql} UNION {select} "key" IN ({_marks(keys)})' if keys else sql, [step_id, *contents, *keys]
    )


def read_ids(step: Step, effects: Sequence[FrozenEffect]) -> None:
    """Tell effects that have just been stored their ids."""
    where = f'step_id = %s AND "index" IN ({_marks(effects)})'
    found = _found(
        f'SELECT "index", generation, id FROM {_EFFECTS} WHERE {where}', step.id, *(e.index for e in effects)
    )
    ids = {(index, generation): effect_id for index, generation, effect_id in found}
    for effect in effects:
        effect.id = ids[effect.index, effect.generation]


def still_sending(effects: Sequence[FrozenEffect]) -> rows.Statement:
    """Select the ids of those that are as their sender left them. A worker's resend has another time to send by."""
    either = " OR ".join(["(id = %s AND send_by = %s)"] * len(effects))
    pairs = [value for effect in effects for value in (effect.id, bulk.moment(effect.send_by))]
    sql = f"SELECT id FROM {_EFFECTS} WHERE state = %s AND ({either})"
    return rows.Statement(sql, [EffectState.SENDING.value, *pairs])


def sent_before(step: Step, target: str, start: int, *, replayed_too: bool) -> Counter[str]:
    """Count by state the calls to a target that earlier starts have sent, or may have."""
    state = f"""
        SELECT state FROM {_EFFECTS} AS effect
        WHERE effect.step_id = made.step_id AND effect."index" = made."index" ORDER BY generation DESC LIMIT 1
    """
    sql = f"""
        SELECT ({state}), COUNT(*) FROM {_CALLS} AS made
        WHERE step_id = %s AND target = %s AND sent_in > 0 AND sent_in < %s AND answered_in < %s GROUP BY 1
    """
    found = _found(sql, step.id, target, start, start + replayed_too)
    return Counter({state: count for state, count in found if state in METERED})
