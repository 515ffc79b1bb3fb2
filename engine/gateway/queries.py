"""The statements that every call of a program runs. The ORM would compile each of them again for each call."""

from functools import cache
from typing import Any

from engine.models import Effect, EffectState, ProgramCall, Step
from engine.store import bulk, rows
from engine.store.frozen import FrozenEffect

_CALLS, _EFFECTS = ProgramCall._meta.db_table, Effect._meta.db_table


def _found(sql: str, *params: object) -> list[tuple[Any, ...]]:
    return rows.run(rows.Statement(sql, params))[0].found


@cache
def _step_sql() -> str:
    columns = ", ".join(f'"{field.column}"' for field in Step._meta.fields)
    return f"SELECT {columns} FROM {Step._meta.db_table} WHERE id = %s"


def read_step(step_id: int) -> Step:
    [step] = Step.objects.raw(_step_sql(), [step_id])
    return step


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
