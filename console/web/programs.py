"""What a run's page shows of its program."""

from collections.abc import Sequence

from django.db.models import F

from engine import api
from engine.core.data import Json
from engine.models import Effect, EffectState, Run, Step

CALLS_SHOWN = 12


def program_context(run: Run, steps: Sequence[Step]) -> Json:
    entries = [step for step in steps if step.is_entry]
    if not entries:
        return {}
    calls = Effect.objects.filter(step__in=entries, superseded=False).defer("args", "result")
    if not run.looking:  # what was only rehearsed has not been called yet
        calls = calls.exclude(state=EffectState.PENDING)
    latest = calls.order_by(F("sent_at").desc(nulls_last=True), "-id")[:CALLS_SHOWN]
    return {"program": api.waiting_program(run), "calls": latest}
