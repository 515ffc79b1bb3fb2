"""The statements that every call of a program runs. The ORM would compile each of them again for each call."""

from typing import Any

from engine.models import Effect, EffectState, ProgramCall, Step
from engine.store import bulk, rows
from engine.store.frozen import FrozenEffect

_CALLS, _EFFECTS = ProgramCall._meta.db_table, Effect._meta.db_table
_CALL_FIELDS = [field.name for field in ProgramCall._meta.fields if not field.primary_key]
_step = rows.Prepared(lambda step_id: Step.with_rechecks.filter(pk=step_id))


def _found(sql: str, *params: object) -> list[tuple[Any, ...]]:
    return rows.run(rows.Statement(sql, params))[0].found


def read_step(step_id: int) -> Step:
    [step] = _step(step_id)
    return step


def save_call(call: ProgramCall) -> None:
    """Store a call. A new one does not learn its id, so it can be stored only once."""
    if call.pk:
        rows.run(rows.saving(call, *_CALL_FIELDS))
    else:
        values = {name: call.serializable_value(name) for name in _CALL_FIELDS}
        rows.run(rows.inserting(ProgramCall, **values))


def calls_like(step: Step, content: str, key: str) -> list[tuple[Any, ...]]:
    """Find the index, content, key and starts of each call that has this content or this key."""
    select = f'SELECT "index", content, "key", answered_in, sent_in FROM {_CALLS} WHERE'
    equal = f"{select} step_id = %s AND content = %s"
    if not key:
        return sorted(_found(equal, step.id, content))
    return sorted(_found(f'{equal} UNION {select} "key" = %s', step.id, content, key))


def id_of(step: Step, effect: FrozenEffect) -> int:
    where = 'step_id = %s AND "index" = %s AND generation = %s'
    return int(_found(f"SELECT id FROM {_EFFECTS} WHERE {where}", step.id, effect.index, effect.generation)[0][0])


def is_still_sending(effect: FrozenEffect) -> bool:
    """Whether an effect is as its sender left it. A worker's resend has another time to send by."""
    sql = f"SELECT 1 FROM {_EFFECTS} WHERE id = %s AND state = %s AND send_by = %s"
    return bool(_found(sql, effect.id, EffectState.SENDING.value, bulk.moment(effect.send_by)))


def note_answered(step: Step, index: int, start: int) -> None:
    where = 'step_id = %s AND "index" = %s AND answered_in < %s'
    _found(f"UPDATE {_CALLS} SET answered_in = %s WHERE {where}", start, step.id, index, start)
