"""The items of an `each` between rounds: closing those that a run did not finish, and reopening them for a retry."""

from collections.abc import Sequence

from django.db.models import Q, QuerySet

from engine.admission.each import CallStage, Each, answer_of
from engine.admission.each_list import places_in, wrong_rows
from engine.admission.freezing import row_digest
from engine.ledger.effects import skip_pending
from engine.models import EachItem, Effect, EffectState, ItemState, Reason, Step
from engine.models.effects import METERED
from engine.planning.item_flow import outcome
from engine.planning.items import list_for
from engine.store import bulk
from engine.store.items import StoredItem, calls_of, item_chunks, waiting
from engine.worker.lease import RunLease
from engine.worker.recheck import FreshReads, RunNode
from engine.workflow.nodes import EachNode


def each_of(lease: RunLease, step: Step) -> Each:
    node = lease.workflow.nodes[step.position]
    assert isinstance(node, EachNode)
    each = Each(
        lease.key, lease.workflow, lease.plan, lease.setup.catalog, lease.steps, node, lambda: lease.commit("freeze")
    )
    each.lowered = {node: allowance.amounts for node, allowance in lease.pin.allowances.items()}
    each.retry_terms = lease.run.retry_terms
    each.recheck_of = lease.recheck_of if each.retry_terms.get("recheck") else None
    return each


def close_items(lease: RunLease, each: Each) -> None:
    """End the items that will go no further in their round, but for those whose calls are still open."""
    for step in Step.with_rechecks.filter(run=lease.run, position__in=[one.step.position for one in each.calls]):
        step = step if step.recheck else lease.steps[step.position]
        while step.effects.filter(state=EffectState.PENDING).exists():
            with lease.commit("skip") as run:
                step.refresh_from_db(fields=["tally"])
                skip_pending(run, step, step.effects.all(), Reason.NOT_REACHED)
    for number in sorted(waiting(each.step).values_list("stage", flat=True).distinct()):
        for items in item_chunks(each.key, each.step, each.ready_for(number)):
            each.note_answers(number - 1, items)
            each.save([(item, _closed(item, number == len(each.stages))) for item in items])
    for stage in each.calls:
        _note_bounces(each, stage)


def _closed(item: StoredItem, is_through: bool) -> str:
    """Choose an item's final state. One that was cut off has failed if part was done, and is skipped if none was."""
    ended, reasons = outcome(item.notes), {note.get("reason") for note in item.notes.values()} - {None}
    if item.reason or reasons - {Reason.NOT_REACHED}:
        return ItemState.SKIPPED
    if ended == "failed" or (is_through and not reasons):
        return ended
    item.reason = Reason.NOT_REACHED
    begun = any(note["state"] != "skipped" and "output" not in note for note in item.notes.values())
    return ItemState.FAILED if begun else ItemState.SKIPPED


def _note_bounces(each: Each, stage: CallStage) -> None:
    """Fail the items whose writes failed after they had succeeded. No handler runs for those."""
    failed = stage.step.effects.filter(state=EffectState.FAILED, superseded=False).values("position")
    ended_well = each.step.items.filter(state__in=[ItemState.DONE, ItemState.HANDLED], index__in=failed)
    for items in item_chunks(each.key, each.step, ended_well):
        items = [item for item in items if item.notes.get(stage.node.id, {}).get("state") == "succeeded"]
        answers = {index: answer_of(calls) for index, calls in calls_of(stage.step, items).items()}
        items = [item for item in items if answers[item.index]["state"] == "failed"]
        for item in items:
            item.notes[stage.node.id] |= {"state": "failed", "error": answers[item.index]["error"]}
        each.save([(item, ItemState.FAILED) for item in items])


def reopen_items(lease: RunLease, each: Each, run_node: RunNode) -> None:
    """Put each item that a retry is for back before the stage where it stopped.

    A refusal whose handlers have run stands, unless `only` names it. Even then it does if one of them moved money.
    """
    step, only = each.step, lease.run.retry_terms.get("only")
    named = _named(each, only or {})
    due = Q(reason=Reason.NOT_REACHED) | Q(state=ItemState.FAILED)
    items = step.items.filter((due | Q(state=ItemState.HANDLED)) if only else due).exclude(state=ItemState.WAITING)
    if not items.exists():
        return
    reads = FreshReads(lease, step, run_node)
    gone, made_up = _no_longer_listed(lease, each, reads, items), _paid_by_fallbacks(each, reads)
    unlisted = {index for (index,) in bulk.select(items.filter(position=None), ["index"])}
    for chunk in item_chunks(each.key, step, items):
        chunk = [item for item in chunk if not only or item.index in named or item.reason]
        paid, reopened = _stages_paid(each, chunk), []
        for item in chunk:
            back_to = named.get(item.index)
            back_to = _stopped_at(each, item, first=item.index in named) if back_to is None else back_to
            pays_again = any(stage.number >= back_to and reads.moves_money(stage.step) for stage in each.calls)
            handlers_paid = any(number > back_to and each.stages[number].node.handles for number in paid[item.index])
            if handlers_paid or (pays_again and (item.index in made_up or row_digest(item.row) in made_up)):
                continue
            # A source drops what this run has paid too, so the rest of a paid item's work goes on.
            is_gone = item.index in gone and not any(number <= back_to for number in paid[item.index])
            item.reason = Reason.NO_LONGER_WANTED if is_gone or item.index in unlisted else ""
            _rewind(each, item, back_to, fresh=bool(each.recheck_of))
            reopened.append((item, ItemState.WAITING.value))
        each.save(reopened)


def _named(each: Each, only: dict[str, list[int]]) -> dict[int, int | None]:
    """Find the items that `only` names, each with the stage that it is named under, if any."""
    named: dict[int, int | None] = dict.fromkeys(only.get(each.node.id, ()))
    for stage in reversed(each.calls):
        chosen = set(only.get(stage.node.id, ()))
        failed = stage.step.effects.filter(state=EffectState.FAILED, superseded=False)
        found = bulk.select(failed, ["index", "position"]) if chosen else ()
        named |= {position: stage.number for index, position in found if index in chosen}
    return named


def _stopped_at(each: Each, item: StoredItem, *, first: bool) -> int:
    """Find the last stage that went wrong for an item, or the `first` if it has been handled since."""
    notes = [(stage.number, item.notes.get(stage.node.id, {})) for stage in each.stages]
    wrong = [number for number, note in notes if note.get("state") == "failed" or "reason" in note]
    if item.reason and not any("reason" in note for _, note in notes):  # it was cut off between two stages
        return item.stage
    return wrong[0 if first and item.state == ItemState.HANDLED else -1] if wrong else item.stage


def _rewind(each: Each, item: StoredItem, back_to: int, *, fresh: bool) -> None:
    """Drop an item's notes from a stage on. With `fresh`, and nothing written for it yet, its reads' too."""
    item.stage = back_to
    for stage in each.stages[back_to:]:
        item.notes.pop(stage.node.id, None)
    before = [(stage, item.notes[stage.node.id]) for stage in each.stages[:back_to] if stage.node.id in item.notes]
    ran = [stage for stage, note in before if note["state"] != "skipped"]
    if not fresh or any(isinstance(stage, CallStage) and stage.action.writes for stage in ran):
        return
    if any(note["state"] == "failed" for _, note in before):
        return
    for stage in reversed(ran):
        if not (isinstance(stage, CallStage) and stage.planned.model_calls):
            del item.notes[stage.node.id]
            item.stage = stage.number


def _stages_paid(each: Each, items: list[StoredItem]) -> dict[int, list[int]]:
    paid: dict[int, list[int]] = {item.index: [] for item in items}
    for stage in each.calls:
        effects = stage.step.effects.filter(state__in=METERED, writes=True, position__in=list(paid))
        money = effects if stage.planned.unpriced else effects.filter(amount__gt=0)
        for (index,) in bulk.select(money, ["position"]) if paid else ():
            paid[index].append(stage.number)
    return paid


def _no_longer_listed(lease: RunLease, each: Each, reads: FreshReads, due: QuerySet[EachItem]) -> set[int]:
    """Make again the reads that the list comes from, and find the items that they no longer give."""
    if not each.recheck_of or not reads.reads_any(each.step, reads.read_again()[0]):
        return set()
    scope = lease.scope(fresh=True)
    rows: Sequence[object] = list_for(each.node, scope) if lease.is_wanted(each.step, fresh=True) else ()
    places = places_in(each, rows)
    gone, taken = {index for index, place in places.items() if place is None}, set(places.values())
    if any(index in gone for (index,) in bulk.select(due, ["index"])):
        changed = [position for position, row in enumerate(rows) if row is not None and position not in taken]
        reads.refuse_wrong_rows(wrong_rows(each, scope, rows, changed))
    return gone


def _paid_by_fallbacks(each: Each, reads: FreshReads) -> set[int | str]:
    """Find the rows, and the items by recipient, for which a step after the `each` has moved money."""
    later = [step for step in reads.fallbacks() if step.within != each.node.id]
    paid = bulk.select(Effect.objects.filter(step__in=later, writes=True, state__in=METERED), ["item", "recipient"])
    recipients = {recipient for _, recipient in paid} - {""}
    failed = Effect.objects.filter(step__in=[stage.step for stage in each.calls], state=EffectState.FAILED)
    found = bulk.select(failed, ["position", "recipient"]) if recipients else ()
    return {row for row, _ in paid} | {position for position, recipient in found if recipient in recipients}
