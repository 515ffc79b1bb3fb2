"""A step's changes of state."""

from typing import Any, NoReturn

from django.utils import timezone

from engine.core.data import printable
from engine.ledger.effects import skip_pending
from engine.ledger.ending import end_run
from engine.ledger.runs import append_event
from engine.models import EffectState, Run, RunState, Step, StepState
from engine.store.records import output_seal
from engine.worker.lease import RunLease, Suspend

NOT_NEEDED = "The node's condition did not hold."


def set_state(step: Step, state: StepState, *also: str) -> None:
    step.state, step.started_at = state, step.started_at or timezone.now()
    step.save(update_fields=["state", "started_at", *also])


def close_step(run: Run, step: Step, state: StepState, *also: str) -> None:
    """Inside a commit. `also` names other fields that the caller has set."""
    step.ended_at = timezone.now()
    set_state(step, state, "ended_at", *also)
    append_event(run, "node.ended", node=step.node, state=str(state), forced=step.forced)


def finish_with_output(lease: RunLease, step: Step, output: Any) -> None:
    step.output, step.output_seal = output, output_seal(lease.key, step, output)
    with lease.commit("node") as run:
        close_step(run, step, StepState.DONE, "output", "output_seal", "forced")
    del step.output


def skip_step(lease: RunLease, step: Step) -> None:
    """What it did before a retry stays its output."""
    has_output = step.is_call and step.effects.filter(state=EffectState.SUCCEEDED).exists()
    while True:
        with lease.commit("skip") as run:
            if not (step.list_length and skip_pending(run, step, step.effects.all(), NOT_NEEDED)):
                return close_step(run, step, StepState.DONE if has_output else StepState.SKIPPED)


def fail_step(lease: RunLease, step: Step, error: str) -> NoReturn:
    """A node that fails as a whole fails the run."""
    step.error = printable(error, 50_000)
    with lease.commit("node") as run:
        close_step(run, step, StepState.FAILED, "error")
        end_run(run, RunState.FAILED, error)
    raise Suspend(None)
