"""Bringing a run to its final state."""

from django.utils import timezone

from engine.core.data import printable
from engine.ledger.effects import METERED, SKIP_CHUNK, skip_pending
from engine.ledger.holds import close_hold
from engine.ledger.runs import append_event, update_run
from engine.models import Effect, EffectState, HoldState, Run, RunState, Stop
from engine.signals import run_ended

NOT_REACHED = "The run ended before this was sent."


def end_run(run: Run, state: RunState, error: str = "") -> None:
    """The caller holds the run's lock. A worker goes on to skip what is left of a long list, and follows open calls."""
    for hold in run.holds.filter(state=HoldState.OPEN):
        hold.run = run
        close_hold(hold, HoldState.CANCELLED)
    skip_unreached(run)
    update_run(run, state=state, stop="", error=printable(error, 50_000), ended_at=timezone.now())
    append_event(run, "run.ended", state=str(state))
    run_ended.send(Run, run=run)


def skip_unreached(run: Run) -> None:
    """Skip about one chunk of the run's pending effects."""
    skipped = 0
    for step in run.steps.filter(list_length__gt=0):
        skipped += skip_pending(run, step, step.effects.all(), NOT_REACHED)
        if skipped >= SKIP_CHUNK:
            break


def has_written(run: Run) -> bool:
    """Also when it only may have."""
    tally = run.tally
    return any(tally[state] for state in METERED)


def end_as_asked(run: Run) -> None:
    """For a run that was cancelled, or whose request was rejected or expired; `error` already says which."""
    refused = RunState.PARTIAL if has_written(run) else RunState.REJECTED
    end_run(run, RunState.CANCELLED if run.stop == Stop.CANCEL else refused, run.error)


def has_effects(run: Run, *states: str) -> bool:
    return Effect.objects.filter(step__in=run.steps.all(), state__in=states).exists()


def final_state(run: Run) -> tuple[RunState, str]:
    """For a run whose nodes have all finished: its state, and what a reader should know about it."""
    steps = list(run.steps.all())
    calls = [step for step in steps if step.is_call and step.list_length]
    failed_reads = Effect.objects.filter(step__in=calls, state=EffectState.FAILED, superseded=False)
    notes = " ".join(f'node "{step.node}": {step.error}' for step in steps if step.error)
    short = notes or any(step.left_out or step.tally.get(EffectState.FAILED) for step in steps) or failed_reads.exists()
    return RunState.PARTIAL if short else RunState.SUCCEEDED, notes
