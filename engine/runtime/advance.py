"""One slice of work on one run. Recovery is not a second path: every slice starts from what the database says."""

import logging

from django.utils import timezone

from engine.core.errors import BrokenSeal, Invalid
from engine.models import RunState, StepState
from engine.runtime.autonomy.tasks import tend_tasks
from engine.runtime.doubt import stop_following
from engine.runtime.drift import check_for_drift
from engine.runtime.ending import end_run, final_state
from engine.runtime.look_first import ends_the_look, plan_again
from engine.runtime.nodes import run_node
from engine.runtime.recovery import recover
from engine.runtime.steps import fail_step
from engine.runtime.submission import discard_draft
from engine.runtime.winding_down import wind_down
from engine.runtime.work import Suspend, Work

log = logging.getLogger(__name__)


def advance(work: Work) -> None:
    """Move the run as far as it goes, then give up its lease. After an error the lease is left to lapse."""
    if work.run.state == RunState.DRAFT:
        return discard_draft(work.run)
    try:
        recover(work)
        tend_tasks(work)
        if work.run.state == RunState.RUNNING and not work.run.stop:
            _run_nodes(work)
        due_at = wind_down(work)
    except Suspend as suspension:
        # With no time it has just been held or ended, and the next slice sees to whatever is still open.
        due_at = suspension.until or timezone.now()
    except BrokenSeal as broken:
        due_at = timezone.now() if _fail_broken(work, broken) else None
    return work.release(due_at)


def _run_nodes(work: Work) -> None:
    check_for_drift(work)
    if [step.node for step in work.steps] != [node.id for node in work.workflow.nodes]:
        raise BrokenSeal("its steps are not those of its workflow")
    for step, node in zip(work.steps, work.workflow.nodes, strict=True):
        if step.state in (StepState.DONE, StepState.SKIPPED):
            continue
        try:
            if work.run.looking and ends_the_look(work.plan, node):
                plan_again(work)
            run_node(work, step, node)
        except Invalid as invalid:
            fail_step(work, step, str(invalid))
        if work.should_yield():
            raise Suspend(timezone.now())
    with work.commit("end") as run:
        end_run(run, *final_state(run))


def _fail_broken(work: Work, broken: BrokenSeal) -> bool:
    """False if the run had ended already, in which case no worker comes back to it."""
    log.error("The seal is broken: %s.", broken, extra={"run": str(work.run.id)})
    with work.commit("end", even_if_woken=True) as run:
        if run.ended:
            for step in run.steps.all():
                stop_following(run, step, step.effects.all(), "It was accepted, but a broken seal hides how it ended.")
            return False
        end_run(run, RunState.FAILED, f"The seal is broken: {broken}. Nothing more was sent.")
        return True
