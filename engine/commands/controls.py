"""Second thoughts: cancel, pause, resume, reconcile, and the switch that stops all writes."""

import uuid
from datetime import timedelta

from django.db import transaction

from engine.admission.doubt import followed_doubt, question_about, resume_doubt
from engine.admission.plans import start
from engine.core.errors import Conflict
from engine.ledger.ending import end_run, has_effects
from engine.ledger.holds import close_hold, describe, open_hold
from engine.ledger.pins import refusing_a_broken_seal, verified_pin
from engine.ledger.runs import append_event, lock_run, update_run, wake
from engine.models import EffectState, HoldKind, HoldState, Installation, Run, RunState, Stop
from engine.planning.plan import Plan

WHILE_HALTED = timedelta(seconds=1)  # how long a run waits before it reads the switch again


def _has_ended(run: Run) -> Conflict:
    return Conflict(f"This run has already ended: it is {run.state}.")


@transaction.atomic
def cancel(run_id: uuid.UUID, *, by: str) -> Run:
    """It ends at once, unless calls are in flight or in doubt: it is then `running` until they are accounted for."""
    run = lock_run(run_id)
    hold = run.holds.filter(state=HoldState.OPEN).first()
    if run.state == RunState.CANCELLED or (run.stop == Stop.CANCEL and hold is None):
        return run
    if run.ended:
        raise _has_ended(run)
    append_event(run, "run.cancel", by=by)
    if hold:
        hold.run = run
        close_hold(hold, HoldState.CANCELLED, [by])
    already_asked = hold is not None and hold.kind == HoldKind.UNKNOWN_OUTCOME
    if not already_asked and has_effects(run, EffectState.SENDING, EffectState.UNKNOWN):
        update_run(run, state=RunState.RUNNING, stop=Stop.CANCEL)
        resume_doubt(run)
    else:
        end_run(run, RunState.CANCELLED)
    wake(run)
    return run


@transaction.atomic
def pause(run_id: uuid.UUID, *, by: str) -> Run:
    run = lock_run(run_id)
    if run.state == RunState.PAUSED or run.stop == Stop.PAUSE:
        return run
    if run.state != RunState.RUNNING or run.stop:
        raise _has_ended(run) if run.ended else Conflict("Only a run that is under way can be paused.")
    append_event(run, "run.pause", by=by)
    if has_effects(run, EffectState.SENDING):
        update_run(run, stop=Stop.PAUSE)
    else:
        update_run(run, state=RunState.PAUSED)
    wake(run)
    return run


@transaction.atomic
def resume(run_id: uuid.UUID, *, by: str) -> Run:
    run = lock_run(run_id)
    if run.state != RunState.PAUSED and run.stop != Stop.PAUSE:
        raise _has_ended(run) if run.ended else Conflict("This run is not paused.")
    append_event(run, "run.resume", by=by)
    update_run(run, stop="")
    resume_doubt(run)
    start(run)
    return run


@transaction.atomic
def reconcile(run_id: uuid.UUID, *, by: str) -> Run:
    """Open a request about the doubt that a run ended with. Whatever the answer, the run sends nothing."""
    run = lock_run(run_id)
    if not run.ended:
        raise Conflict("Only a run that has ended can be reconciled. Until then it asks about its doubt by itself.")
    if run.holds.filter(state=HoldState.OPEN).exists():
        return run
    if run.due_at is None:  # a broken seal stopped the lookups, and no worker will come back to them
        followed_doubt(run).update(due_at=None)
    for step in run.steps.all():
        if step.tally.get(EffectState.UNKNOWN) and (asked := question_about(step, may_resend=False)):
            with refusing_a_broken_seal():
                pin = verified_pin(run)
            plan, details = Plan.from_json(run.stored("plan")), asked.details | {"asked_by": by}
            document = describe(
                run, plan, pin, HoldKind.UNKNOWN_OUTCOME, step, asked.reason, demand=asked.demand, details=details
            )
            append_event(run, "run.reconcile", by=by)
            open_hold(run, step, document)
            return run
    if followed_doubt(run).exists():
        raise Conflict("This run's calls in doubt are still being looked up. Ask again if any is left afterwards.")
    raise Conflict("No call of this run is in doubt, so there is nothing to reconcile.")


def set_halted(halted: bool) -> None:
    """Every dispatcher reads the switch in the transaction in which it claims."""
    Installation.objects.update_or_create(id=1, defaults={"halted": halted})
