"""Why a running run sends nothing for now, and until when."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from engine.models import Run, RunState
from engine.store.pins import VerifiedPin

_WORTH_SAYING = timedelta(seconds=5)


class Wait(NamedTuple):
    until: datetime
    cause: str  # completes "It waits for …"


def wait_of(run: Run) -> Wait | None:
    """Say what a run waits for, if that is a time."""
    if run.state not in (RunState.RUNNING, RunState.PAUSED) or run.ending:
        return None
    now = timezone.now()
    if run.state == RunState.RUNNING and (run.leased or not run.due_at or run.due_at <= now):
        return None
    pin = run.pins.last()
    if pin and (start := VerifiedPin(pin.document).not_before) and start > now:
        return Wait(start, "the start time that was approved")
    for step in run.steps.all():
        if step.wait_until and step.wait_until > now and not step.ended_at:
            return Wait(step.wait_until, f'its step "{step.node}"')
    if run.state == RunState.RUNNING and run.due_at and run.due_at > now + _WORTH_SAYING:
        return Wait(run.due_at, "its next try, or its next look at what has not settled")
    return None
