"""Begin a run's next round, in which a worker walks its workflow again and sends what is still missing."""

import uuid
from collections.abc import Collection, Mapping

from django.db import transaction

from engine.admission.holds import refusals
from engine.core.data import printable
from engine.core.errors import Conflict, Invalid
from engine.ledger.runs import append_event, lock_run, start_run
from engine.models import ItemState, Run, RunState, StepState
from engine.store.frozen import CHUNK


def why_not_retry(run: Run) -> str | None:
    if run.state not in (RunState.PARTIAL, RunState.FAILED):
        return f"Only a run that ended partial or failed can be retried, and this one is {run.state}."
    if run.erased_at:
        return "This run's data has been erased."
    if run.open_hold:
        return "A request about this run's calls in doubt is open. It can be retried once that is decided."
    if refusals(run):
        return (
            "This run ended because a request was not approved, so it cannot go on. "
            "To send what is left, start a run with only the items that its results show as not sent."
        )
    if any(not undo.ended or undo.has_written for undo in run.undos.all()):
        return "This run has been undone, or an undo is under way, so it cannot be retried."
    failed = (step for step in run.steps.all() if step.state == StepState.FAILED)
    if not (run.has_failed_calls or any(step.is_call or step.is_each for step in failed)):
        return "No call of this run has definitely failed, so there is nothing to retry."
    return None


@transaction.atomic
def retry(
    run_id: uuid.UUID, *, by: str, only: Mapping[str, Collection[int]] | None = None, recheck: bool = True
) -> Run:
    """Record the retry. `only` names the failed items to send, by node and index; `recheck` makes the reads again."""
    run = lock_run(run_id)
    if why := why_not_retry(run):
        raise Conflict(why)
    chosen = None if only is None else {node: _failed_items(run, node, indexes) for node, indexes in only.items()}
    if chosen is not None and not any(chosen.values()):
        raise Invalid("only: it names no item. Leave it out to retry every failure.")
    count = chosen and sum(map(len, chosen.values()))
    append_event(run, "run.retry", by=by, round=run.round + 1, only=count, recheck=recheck)
    start_run(run, error="", round=run.round + 1, retry_terms={"only": chosen, "recheck": recheck})
    return run


def _failed_items(run: Run, node: str, indexes: Collection[int]) -> list[int]:
    step, wanted = run.steps.filter(node=printable(node)).first(), sorted(set(indexes))
    if step is None or not (step.is_call or step.is_each):
        raise Invalid(f'only: the run has no node "{printable(node, 100)}" that makes calls.')
    items = step.items.filter(state__in=[ItemState.FAILED, ItemState.HANDLED])
    failed = items if step.is_each else step.failures
    for start in range(0, len(wanted), CHUNK):
        chunk = wanted[start : start + CHUNK]
        if others := set(chunk) - set(failed.filter(index__in=chunk).values_list("index", flat=True)):
            raise Invalid(f"only.{node}: item {min(others)} has not failed, so it cannot be retried.")
    return wanted
