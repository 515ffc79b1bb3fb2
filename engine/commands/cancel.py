"""Cancel a run."""

import uuid

from django.db import transaction

from engine.admission.doubt import resume_doubt
from engine.core.errors import Conflict
from engine.ledger.ending import end_run
from engine.ledger.holds import close_hold
from engine.ledger.runs import append_event, lock_run, move_run, wake
from engine.models import EffectState, HoldKind, HoldState, Run, RunState, Stop


def why_not_cancel(run: Run) -> str | None:
    if run.ended:
        return f"This run has already ended: it is {run.state}."
    return "This run is being cancelled." if run.stop == Stop.CANCEL and not run.open_hold else None


@transaction.atomic
def cancel(run_id: uuid.UUID, *, by: str) -> Run:
    """End a run. While calls are in flight or in doubt it stays `running`, until they are accounted for."""
    run = lock_run(run_id)
    if why := why_not_cancel(run):
        if run.state == RunState.CANCELLED or run.stop == Stop.CANCEL:
            return run
        raise Conflict(why)
    append_event(run, "run.cancel", by=by)
    if hold := run.open_hold:
        close_hold(hold, HoldState.CANCELLED, [by])
    already_asked = hold is not None and hold.kind == HoldKind.UNKNOWN_OUTCOME
    if not already_asked and run.effects.filter(state__in=[EffectState.SENDING, EffectState.UNKNOWN]).exists():
        move_run(run, RunState.RUNNING, stop=Stop.CANCEL)
        resume_doubt(run)
    else:
        end_run(run, RunState.CANCELLED)
    wake(run)
    return run
