"""Pause and resume a run, or all writes at once."""

import uuid

from django.db import transaction

from engine.admission.doubt import resume_doubt
from engine.core.errors import Conflict
from engine.ledger.runs import append_event, lock_run, move_run, start_run, update_run, wake
from engine.models import EffectState, Installation, Run, RunState, Stop


def why_not_pause(run: Run) -> str | None:
    under_way = run.state == RunState.RUNNING and not run.stop
    return (
        None
        if under_way
        else f"Only a run that is under way can be paused, and this one is {'stopping' if run.stop else run.state}."
    )


def why_not_resume(run: Run) -> str | None:
    paused = run.state == RunState.PAUSED or run.stop == Stop.PAUSE
    return None if paused else f"This run is not paused: it is {run.state}."


@transaction.atomic
def pause(run_id: uuid.UUID, *, by: str) -> Run:
    run = lock_run(run_id)
    if not why_not_resume(run):
        return run
    if why := why_not_pause(run):
        raise Conflict(why)
    append_event(run, "run.pause", by=by)
    if run.effects.filter(state=EffectState.SENDING).exists():
        update_run(run, stop=Stop.PAUSE)
    else:
        move_run(run, RunState.PAUSED)
    wake(run)
    return run


@transaction.atomic
def resume(run_id: uuid.UUID, *, by: str) -> Run:
    run = lock_run(run_id)
    if why := why_not_resume(run):
        raise Conflict(why)
    append_event(run, "run.resume", by=by)
    resume_doubt(run)
    start_run(run, stop="")
    return run


def set_halted(halted: bool) -> None:
    """Stop or allow all writes. Every worker reads the switch in the transaction in which it reserves."""
    Installation.objects.update_or_create(id=1, defaults={"halted": halted})
