"""The items of an `each` between rounds: closing those that a run did not finish, and reopening them for a retry."""

from collections.abc import Sequence
from itertools import chain

from django.db.models import Q, QuerySet

from engine.admission.each import CallStage, Each, answer_of
from engine.admission.each_list import places_in, wrong_rows
from engine.admission.freezing import ask_for_review, row_digest
from engine.ledger.effects import skip_pending
from engine.models import EachItem, Effect, EffectState, ItemState, Reason, Step
from engine.models.effects import METERED
from engine.models.runs import Review
from engine.planning.item_flow import outcome
from engine.planning.items import list_for
from engine.store import bulk
from engine.store.items import StoredItem, calls_of, item_chunks, waiting
from engine.worker.lease import RunLease
from engine.worker.other_payments import OtherPayments, moves_money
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
    failed = stage.step.failures.values("position")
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
    paying = [stage for stage in each.calls if moves_money(lease, stage.step)]
    gone, unsure = _no_longer_listed(lease, each, run_node, items) if items.exists() else (set(), False)
    made_up, overtaken, overlap = _paid_by_others(lease, each, items) if paying else (set(), set(), False)
    for stage in paying if overlap or unsure else ():
        with lease.commit("freeze"):
            ask_for_review(stage.step, Review.OVERLAP if overlap else Review.UNMATCHED)
    unlisted = {index for (index,) in bulk.select(items.filter(position=None), ["index"])}
    for chunk in item_chunks(each.key, step, items):
        chunk = [item for item in chunk if not only or item.index in named or item.reason]
        paid, reopened = _stages_paid(each, chunk), []
        for item in chunk:
            back_to = named.get(item.index)
            back_to = _stopped_at(each, item, first=item.index in named) if back_to is None else back_to
            pays_again = any(stage.number >= back_to for stage in paying)
            handlers_paid = any(number > back_to and each.stages[number].node.handles for number in paid[item.index])
            if handlers_paid or (pays_again and item.index in made_up):
                continue
            # A source drops what this run has paid too, so the rest of a paid item's work goes on.
            is_paid = any(number <= back_to for number in paid[item.index])
            is_gone = not is_paid and (item.index in gone or (pays_again and item.index in overtaken))
            item.reason = Reason.NO_LONGER_WANTED if is_gone or item.index in unlisted else ""
            _rewind(each, item, back_to, fresh=bool(each.recheck_of))
            reopened.append((item, ItemState.WAITING.value))
        each.save(reopened)


def _named(each: Each, only: dict[str, list[int]]) -> dict[int, int | None]:
    """Find the items that `only` names, each with the stage that it is named under, if any."""
    named: dict[int, int | None] = dict.fromkeys(only.get(each.node.id, ()))
    for stage in reversed(each.calls):
        chosen = set(only.get(stage.node.id, ()))
        found = bulk.select(stage.step.failures, ["index", "position"]) if chosen else ()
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
        sent = Q(state__in=METERED) | Q(reason=Reason.ALREADY_SENT)
        effects = stage.step.effects.filter(sent, writes=True, position__in=list(paid))
        money = effects if stage.planned.unpriced else effects.filter(amount__gt=0)
        for (index,) in bulk.select(money, ["position"]) if paid else ():
            paid[index].append(stage.number)
    return paid


def _no_longer_listed(lease: RunLease, each: Each, run_node: RunNode, due: QuerySet[EachItem]) -> tuple[set[int], bool]:
    """Make again the reads that the list comes from. Find the items that they no longer give, and if more may be."""
    if not each.recheck_of:
        return set(), False
    reads = FreshReads(lease, each.step, run_node)
    fresh, pays = reads.read_again()[0], moves_money(lease, each.step)
    unchecked = pays and reads.has_unchecked_change(fresh)
    if not reads.reads_any(each.step, fresh):
        return set(), unchecked
    scope = lease.scope(fresh=True)
    rows: Sequence[object] = list_for(each.node, scope) if lease.is_wanted(each.step, fresh=True) else ()
    (places, unsure), numbers = places_in(each, rows), {index for (index,) in bulk.select(due, ["index"])}
    gone, taken = {index for index in numbers if places[index] is None}, set(places.values())
    if gone:
        changed = [position for position, row in enumerate(rows) if row is not None and position not in taken]
        reads.refuse_wrong_rows(chain(reads.lost_fields(each.node, rows), wrong_rows(each, scope, rows, changed)))
    unsure = unsure & gone if pays else set()
    return gone - unsure, unchecked or bool(unsure)


def _paid_by_others(lease: RunLease, each: Each, due: QuerySet[EachItem]) -> tuple[set[int], set[int], bool]:
    """Find the items that a later step has paid, those that an earlier one has since settled, and if more may be."""
    stored = (item for items in item_chunks(each.key, each.step, due) for item in items)
    subjects, rounds = {item.index: {row_digest(item.row)} for item in stored}, dict[int, int]()
    rows, recipients = set[str]().union(*subjects.values()), set[str]()
    effects = Effect.objects.filter(step__in=[stage.step for stage in each.calls], writes=True, superseded=False)
    columns = ["position", "item", "recipient", "state", "round"]
    for index, row, recipient, state, round in bulk.select(effects, columns):
        rows.add(row)
        recipients.add(recipient)
        if state not in METERED and index in subjects:
            subjects[index].add(recipient)
            rounds[index] = round
    others = OtherPayments(lease, each.step, rows, recipients)
    settled = {round: others.overtaken_after(round, has_failures=bool(rounds)) for round in {1, *rounds.values()}}
    paid = others.made_up | others.may_be_made_up
    # Where an item has had no call yet, a fallback looks like its next payment.
    untried = subjects.keys() - rounds.keys() or not recipients
    return (
        {index for index, its in subjects.items() if its & paid},
        {index for index, round in rounds.items() if subjects[index] & settled[round].keys()},
        others.has_strays or (bool(untried) and Reason.MADE_UP_FOR in settled[1].values()),
    )
