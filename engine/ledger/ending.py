"""Bring a run to its final state."""

from engine.core.data import printable
from engine.ledger.earmarks import release_earmarks
from engine.ledger.effects import SKIP_CHUNK, skip_pending
from engine.ledger.holds import close_hold
from engine.ledger.runs import append_event, move_run, move_step, update_run
from engine.models import HoldState, Reason, Run, RunState, Step, StepState, Stop
from engine.models.runs import UNDER_WAY
from engine.signals import run_ended


def end_run(run: Run, state: RunState, error: str = "") -> None:
    """End a run. A worker goes on to skip what is left of a long list, and follows the calls that are still open."""
    if (run.state, state) != (RunState.RUNNING, RunState.SUCCEEDED) and (hold := run.open_hold):
        close_hold(hold, HoldState.CANCELLED)
    if state != RunState.SUCCEEDED:
        for step in Step.with_rechecks.filter(run=run, state__in=UNDER_WAY):
            move_step(run, step, StepState.STOPPED)
        skip_unreached(run)
    release_earmarks(run)
    move_run(run, state, stop="", error=printable(error, 50_000))
    append_event(run, "run.ended", state=str(state))
    run_ended.send(Run, run=run)


def end_as_asked(run: Run) -> None:
    """End a run that was cancelled, or whose request was rejected or expired. Its `error` already says which."""
    refused = RunState.PARTIAL if run.has_written else RunState.REJECTED
    end_run(run, RunState.CANCELLED if run.stop == Stop.CANCEL else refused, run.error)


def skip_unreached(run: Run) -> None:
    """Skip about one chunk of the run's pending effects."""
    skipped = 0
    for step in Step.with_rechecks.filter(run=run, list_length__gt=0):
        skipped += skip_pending(run, step, step.effects.all(), Reason.NOT_REACHED)
        if skipped >= SKIP_CHUNK:
            break


def note_bounce(run: Run, step: Step) -> None:
    """Record a write that failed after its run had ended. A run that had succeeded is now partial."""
    if run.state == RunState.SUCCEEDED:
        move_run(run, RunState.PARTIAL)
    update_run(run, error=run.error or f'node "{step.node}": a write that had succeeded has since failed.')
    append_event(run, "run.bounced", node=step.node)
    run_ended.send(Run, run=run)
