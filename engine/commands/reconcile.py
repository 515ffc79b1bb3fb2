"""Ask a person about the calls that a run ended with in doubt. Whatever the answer, the run sends nothing."""

import uuid

from django.db import transaction

from engine.admission.doubt import being_checked, question_about
from engine.admission.holds import describe
from engine.core.errors import Conflict
from engine.ledger.effects import leave_to_a_person
from engine.ledger.holds import open_hold
from engine.ledger.runs import append_event, lock_run
from engine.models import EffectState, Reason, Run
from engine.models.holds import DoubtDetails
from engine.store.pins import refusing_a_broken_seal, verified_pin


def why_not_reconcile(run: Run) -> str | None:
    if not run.ended:
        return "Only a run that has ended can be reconciled. Until then it asks about its doubt by itself."
    if not run.tally[EffectState.UNKNOWN]:
        return "No call of this run is in doubt, so there is nothing to reconcile."
    if run.open_hold:
        return "A request about this run's calls in doubt is already open."
    if run.due_at and not run.effects.filter(state=EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON).exists():
        return "This run's calls in doubt are still being looked up. Ask again if any is left afterwards."
    return None


@transaction.atomic
def reconcile(run_id: uuid.UUID, *, by: str) -> Run:
    """Open the request. Each one starts where the last left off, so unanswered calls hide no others."""
    run = lock_run(run_id)
    if run.ended and run.open_hold:
        return run
    if why := why_not_reconcile(run):
        raise Conflict(why)
    if run.due_at is None:  # a broken seal stopped the lookups, and no worker will come back to them
        leave_to_a_person(being_checked(run))
    places = [(step, -1) for step in run.steps.all() if step.tally.get(EffectState.UNKNOWN)]
    last = next((hold for hold in run.holds.order_by("-opened_at") if hold.is_reconciliation), None)
    if last and last.step and isinstance(details := last.details, DoubtDetails):
        later = [place for place in places if place[0].position > last.step.position]
        places = [(last.step, details.last_index), *later, *places]
    step, asked = next(
        (step, asked)
        for step, after in places
        if (asked := question_about(step, may_resend=False, after=after, asked_by=by))
    )
    with refusing_a_broken_seal():
        pin = verified_pin(run)
    append_event(run, "run.reconcile", by=by)
    open_hold(run, step, describe(run, run.stored_plan(), pin, step, *asked))
    return run
