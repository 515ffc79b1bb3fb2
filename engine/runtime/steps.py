"""A step's changes of state."""

from typing import Any, NoReturn

from django.utils import timezone

from engine.core.data import printable
from engine.models import EffectState, Run, RunState, Step, StepState
from engine.runtime.ending import end_run
from engine.runtime.meter import skip_pending
from engine.runtime.records import output_seal
from engine.runtime.runs import append_event
from engine.runtime.work import Suspend, Work

NOT_NEEDED = "The node's condition did not hold."


def set_state(step: Step, state: StepState, *also: str) -> None:
    step.state, step.started_at = state, step.started_at or timezone.now()
    step.save(update_fields=["state", "started_at", *also])


def close_step(run: Run, step: Step, state: StepState, *also: str) -> None:
    """Inside a commit. `also` names other fields that the caller has set."""
    step.ended_at = timezone.now()
    set_state(step, state, "ended_at", *also)
    append_event(run, "node.ended", node=step.node, state=str(state), forced=step.forced)


def finish_with_output(work: Work, step: Step, output: Any) -> None:
    step.output, step.output_seal = output, output_seal(work.key, step, output)
    with work.commit("node") as run:
        close_step(run, step, StepState.DONE, "output", "output_seal", "forced")
    del step.output


def skip_step(work: Work, step: Step) -> None:
    """What it did before a retry stays its output."""
    has_output = step.is_call and step.effects.filter(state=EffectState.SUCCEEDED).exists()
    while True:
        with work.commit("skip") as run:
            if not (step.list_length and skip_pending(run, step, step.effects.all(), NOT_NEEDED)):
                return close_step(run, step, StepState.DONE if has_output else StepState.SKIPPED)


def fail_step(work: Work, step: Step, error: str) -> NoReturn:
    """A node that fails as a whole fails the run."""
    step.error = printable(error, 50_000)
    with work.commit("node") as run:
        close_step(run, step, StepState.FAILED, "error")
        end_run(run, RunState.FAILED, error)
    raise Suspend(None)
