"""Add the items of an `each` and move them. What an item may send is for its effects and the meter to say."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import QuerySet

from engine.core.data import Json, dumps
from engine.core.errors import BrokenSeal
from engine.ledger import states
from engine.ledger.effects import skip_pending
from engine.ledger.runs import append_event
from engine.models import EachItem, ItemState, Reason, Run, Step
from engine.sealing.keys import MasterKey
from engine.store import bulk, rows
from engine.store.items import StoredItem, item_sealer

_INSERTED = ("step_id", "index", "position", "state", "reason", "admitted", "stage", "seal", "most", "notes", "row")


class NewItem(NamedTuple):
    number: int
    position: int
    row_text: str
    most: Json
    wanted: bool  # it passed the condition of its `each`, or may
    fault: Json  # for a bad row, the note of the stage where it is wrong


def add_items(key: MasterKey, step: Step, items: Iterable[NewItem]) -> None:
    new, seal_of = [], item_sealer(key, step)
    for index, position, row, most, wanted, fault in items:
        state = ItemState.WAITING if wanted and not fault else ItemState.SKIPPED
        notes, reason = dumps(fault), Reason.BAD_ROW if fault else ""
        seal = seal_of(index, row, notes)
        new.append((step.id, index, position, state, reason, False, 0, seal, dumps(most), notes, row))
    bulk.insert(EachItem, _INSERTED, new)


def move_items(key: MasterKey, step: Step, moves: Sequence[tuple[StoredItem, str]]) -> None:
    """Save each item's stage and notes, together with its next state."""
    changes = {(item.state, state) for item, state in moves}
    for was, state in changes:
        states.check(states.ITEM, was, state)
    moved, seal_of = [], item_sealer(key, step)
    for item, state in moves:
        notes = dumps(item.notes)
        seal = seal_of(item.index, item.row_text, notes)
        moved.append((item.id, item.state, item.stage, seal, notes, item.reason, state))
    columns: tuple[str, ...] = ("stage", "seal", "notes", "reason")
    if any(was != state for was, state in changes):  # SQLite rewrites an index whose column is set at all
        columns += ("state",)
    if moved and rows.run(bulk.transition(EachItem, columns, moved))[0].changed != len(moved):
        raise BrokenSeal(f'items of node "{step.node}" were changed from outside the engine')


def leave_items_out(run: Run, step: Step, items: QuerySet[EachItem]) -> None:
    """Skip up to a chunk of items that have not passed the gate, with the calls that were frozen ahead for them."""
    items = items.filter(state=ItemState.WAITING, admitted=False)
    for stage in run.steps.filter(within=step.node, list_length__gt=0):
        ahead = items.filter(stage__gte=stage.position - step.position).values("index")
        skip_pending(run, stage, stage.effects.filter(index__in=ahead), Reason.LEFT_OUT)
    if count := items.update(state=ItemState.SKIPPED, reason=Reason.LEFT_OUT):
        step.left_out += count
        rows.run(rows.saving(step, "left_out"))
        append_event(run, "items.left_out", node=step.node, count=count)


def skip_unreached_items(items: QuerySet[EachItem]) -> None:
    """Skip the items of a run that has ended without a pin, and so has sent nothing."""
    items.filter(state=ItemState.WAITING).update(state=ItemState.SKIPPED, reason=Reason.NOT_REACHED)
