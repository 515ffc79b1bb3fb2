"""One slice of work on one run. Recovery is not a second path: every slice starts from what the database says."""

import logging

from django.utils import timezone

from engine.admission.doubt import stop_following
from engine.commands.submit import discard_draft
from engine.core.errors import BrokenSeal, Invalid
from engine.ledger.ending import end_run, final_state
from engine.models import RunState, StepState
from engine.worker.drain import drain
from engine.worker.drift import check_for_drift
from engine.worker.lease import RunLease, Suspend
from engine.worker.look_first import ends_the_look, plan_again
from engine.worker.nodes.run import run_node
from engine.worker.nodes.tasks import tend_tasks
from engine.worker.recovery import recover
from engine.worker.steps import fail_step

log = logging.getLogger(__name__)


def advance(lease: RunLease) -> None:
    """Move the run as far as it goes, then give up its lease. After an error the lease is left to lapse."""
    if lease.run.state == RunState.DRAFT:
        return discard_draft(lease.run)
    try:
        recover(lease)
        tend_tasks(lease)
        if lease.run.state == RunState.RUNNING and not lease.run.stop:
            _run_nodes(lease)
        due_at = drain(lease)
    except Suspend as suspension:
        # With no time it has just been held or ended, and the next slice sees to whatever is still open.
        due_at = suspension.until or timezone.now()
    except BrokenSeal as broken:
        due_at = timezone.now() if _fail_broken(lease, broken) else None
    return lease.release(due_at)


def _run_nodes(lease: RunLease) -> None:
    check_for_drift(lease)
    if [step.node for step in lease.steps] != [node.id for node in lease.workflow.nodes]:
        raise BrokenSeal("its steps are not those of its workflow")
    for step, node in zip(lease.steps, lease.workflow.nodes, strict=True):
        if step.state in (StepState.DONE, StepState.SKIPPED):
            continue
        try:
            if lease.run.looking and ends_the_look(lease.plan, node):
                plan_again(lease)
            run_node(lease, step, node)
        except Invalid as invalid:
            fail_step(lease, step, str(invalid))
        if lease.should_yield():
            raise Suspend(timezone.now())
    with lease.commit("end") as run:
        end_run(run, *final_state(run))


def _fail_broken(lease: RunLease, broken: BrokenSeal) -> bool:
    """False if the run had ended already, in which case no worker comes back to it."""
    log.error("The seal is broken: %s.", broken, extra={"run": str(lease.run.id)})
    with lease.commit("end", even_if_woken=True) as run:
        if run.ended:
            for step in run.steps.all():
                stop_following(run, step, step.effects.all(), "It was accepted, but a broken seal hides how it ended.")
            return False
        end_run(run, RunState.FAILED, f"The seal is broken: {broken}. Nothing more was sent.")
        return True
