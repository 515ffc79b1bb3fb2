"""Store the list of an `each`, with the most that every item could do and whatever is wrong with its row."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, cast

from engine.admission.each import CallStage, Each
from engine.admission.freezing import digest_after, row_digest
from engine.admission.matching import Asked, Earlier, cannot_tell, match
from engine.core import limits
from engine.core.data import Json, data_digest, dumps, printable
from engine.core.errors import Invalid, Problem
from engine.core.sizes import add_spend, max_spend
from engine.core.values import at_node
from engine.ledger.items import NewItem, add_items
from engine.ledger.runs import append_event
from engine.models import EachItem, EffectState, ItemState, Reason
from engine.models.runs import Review
from engine.planning.calls import CallEstimate, PlannedCall
from engine.planning.item_flow import failure
from engine.planning.items import BadRow, list_for
from engine.planning.stage_rows import EachPartialEval, StageRows
from engine.store import bulk, rows
from engine.store.frozen import CHUNK
from engine.store.items import item_chunks
from engine.store.once_keys import sent_before
from engine.workflow.dependencies import paths_of
from engine.workflow.paths import MISSING, follow, is_item
from engine.workflow.templates import Scope

_UNSENT = (Reason.NOT_REACHED, Reason.NO_LONGER_WANTED)


def store_list(each: Each, scope: Scope, between: Callable[[], None] = lambda: None) -> None:
    """Store the items that the list has and the step lacks. In a later round, those that it has keep their numbers."""
    step, whole = each.step, list_for(each.node, scope)
    if step.round == 1:
        new = [(n, n) for n in range(step.list_length, len(whole)) if whole[n] is not None]
    else:
        new = _match_with_stored(each, whole)
    if new and new[-1][1] >= limits.NODE_ITEMS:
        raise Invalid([at_node(step.node, "its rounds have had too many items.")])
    for start in range(0, len(new), CHUNK):
        items = list(_new_items(each, scope, whole, new[start : start + CHUNK]))
        digest = hashlib.sha256("".join(f"{item.number} {item.row_text}" for item in items).encode()).hexdigest()
        with each.commit():
            add_items(each.key, step, items)
            step.list_digest, step.list_length, step.gated_pin = digest_after(step, digest), items[-1].number + 1, 0
            step.bad_rows += sum(bool(item.fault) for item in items)
            step.save(update_fields=["list_digest", "list_length", "gated_pin", "bad_rows"])
        if step.round == 1 and start + CHUNK < len(new):  # a later round would match the whole list again
            between()
    with each.commit() as run:
        step.frozen, step.output_length = True, len(whole)
        step.save(update_fields=["frozen", "output_length"])
        append_event(run, "node.frozen", node=step.node, length=len(whole), list=step.list_digest)


def _new_items(each: Each, scope: Scope, whole: Sequence[Any], new: list[tuple[int, int]]) -> Iterator[NewItem]:
    """Build the items to store, each with the most that it could do. `new` has their positions and numbers."""
    most, faults, wanted = _look_ahead(each, scope, whole, [position for position, _ in new])
    for position, number in new:
        fault = faults.get(position)
        note = {fault.node or each.node.id: failure(printable(str(fault)))} if fault else {}
        yield NewItem(number, position, dumps(whole[position]), most[position], position in wanted, note)


def wrong_rows(each: Each, scope: Scope, whole: Sequence[Any], positions: Sequence[int]) -> Iterator[BadRow]:
    for start in range(0, len(positions), CHUNK):
        yield from _look_ahead(each, scope, whole, positions[start : start + CHUNK])[1].values()


def _look_ahead(
    each: Each, scope: Scope, whole: Sequence[Any], positions: Sequence[int]
) -> tuple[dict[int, Json], dict[int, BadRow], set[int]]:
    """Find, by position, the most that these rows could do, what is wrong with them, and which are wanted."""
    seen = EachPartialEval(each.node, [stage.node for stage in each.stages], scope, whole)
    for position in positions:
        seen.see(position)
    faults = {problem.position: problem for problem in seen.bad_rows}
    most = defaultdict[int, Json](dict)
    for stage in each.calls:
        its_rows = seen.rows[stage.node.id]
        for call in _calls(each, stage, scope, its_rows):
            if isinstance(call, BadRow):
                faults.setdefault(its_rows.scopes[call.position].number, call)
            elif stage.planned.writes:
                _add(most[its_rows.scopes[call.item.position].number], stage, call)
    return most, faults, set(seen.wanted)


def _calls(each: Each, stage: CallStage, scope: Scope, its_rows: StageRows) -> list[PlannedCall | BadRow]:
    estimate = CallEstimate(stage.node, stage.action, scope, each.currency, {})
    estimate.sent_before = partial(sent_before, stage.action.id, stage.planned.uses[stage.action.id])
    calls = estimate.estimate_calls(its_rows) if its_rows else []
    if mistakes := [call for call in calls if isinstance(call, Problem) and not isinstance(call, BadRow)]:
        raise Invalid(mistakes)
    return cast(list[PlannedCall | BadRow], calls)


def _add(most: Json, stage: CallStage, call: PlannedCall) -> None:
    name, money = stage.node.id, call.item.money
    if call.units is None or not call.priced or stage.planned.has_own_gate:
        most[name] = None
    elif name not in most and call.times == 1:
        price = {money.currency: money.minor} if money and money.minor else {}
        most[name] = [call.units, price, price]
    elif (so_far := most.get(name, [0, {}, {}])) is not None:
        price, (units, spend, largest) = {money.currency: money.minor} if money else {}, so_far
        most[name] = [units + call.units * call.times, add_spend(spend, price, call.times), max_spend(largest, price)]


def content_reader(each: Each) -> Callable[[Any], str]:
    """Make a function that digests what the `each` reads of a row. Rows that differ only elsewhere are one item."""
    nodes = [each.node, *(stage.node for stage in each.stages)]
    paths = sorted({path[2:] for node in nodes for path in paths_of(node) if is_item(path)})
    return lambda row: data_digest([None if (value := follow(row, path)) is MISSING else value for path in paths])


def places_in(each: Each, whole: Iterable[Any]) -> tuple[dict[int, int | None], set[int]]:
    """Find each stored item in a list, as calls are matched. Also return those without a place that may have one."""
    content_of = content_reader(each)
    rows = [Asked(n, content_of(row), row_digest(row), "") for n, row in enumerate(whole) if row is not None]
    stored = []
    for items in item_chunks(each.key, each.step, each.step.items.all()):
        for item in items:
            row, unsent = item.row, item.state == ItemState.FAILED or item.reason in _UNSENT
            state = EffectState.FAILED if unsent else EffectState.SUCCEEDED
            stored.append(Earlier(item.index, item.index, state=state, item=row_digest(row), content=content_of(row)))
    pairs = match(stored, rows)
    places: dict[int, int | None] = dict.fromkeys(one.number for one in stored)
    return places | {one.number: position for position, one in pairs.items()}, cannot_tell(stored, rows, pairs)


def _match_with_stored(each: Each, whole: Sequence[Any]) -> list[tuple[int, int]]:
    """Move the stored items to their places in this round's list, and number the rows that are new to it."""
    step, places = each.step, places_in(each, whole)[0]
    taken = set(places.values())
    new = [position for position, row in enumerate(whole) if row is not None and position not in taken]
    stored = bulk.select(step.items.all(), ["id", "state", "index", "position", "reason", "admitted"])
    moved = [(pk, state, places[index]) for pk, state, index, position, *_ in stored if places[index] != position]
    lost = any(
        places[index] is None and (admitted or why == Reason.LEFT_OUT) for _, _, index, _, why, admitted in stored
    )
    if new and lost:
        with each.commit():
            step.review = Review.CHANGED
            step.save(update_fields=["review"])
    for start in range(0, len(moved), CHUNK):
        with each.commit():
            rows.run(bulk.transition(EachItem, ("position",), moved[start : start + CHUNK]))
    return list(zip(new, count(step.list_length), strict=False))
