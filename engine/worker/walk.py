"""One slice of work on one run. Every slice starts from what the database says, so recovery is no second path."""

import logging

from django.utils import timezone

from engine.admission.plans import discard_draft, ends_look_first
from engine.core.errors import BrokenSeal, Invalid
from engine.ledger.ending import end_run
from engine.ledger.runs import update_run
from engine.models import EffectState, Run, RunState, Step
from engine.planning.programs import rehearsed_program
from engine.worker.drain import drain, stop_following
from engine.worker.drift import check_for_drift
from engine.worker.lease import RunLease, Suspend
from engine.worker.look_first import plan_again
from engine.worker.nodes.programs import rehearse
from engine.worker.nodes.run import run_node
from engine.worker.nodes.tasks import recover_tasks
from engine.worker.recovery import recover
from engine.worker.undo import plan_undo

log = logging.getLogger(__name__)


def advance(lease: RunLease) -> None:
    """Move the run as far as it goes, then give up its lease. After an error the lease is left to lapse."""
    if lease.run.state == RunState.DRAFT:
        return discard_draft(lease.run)
    try:
        recover(lease)
        recover_tasks(lease)
        start = None
        if lease.run.state == RunState.RUNNING and not lease.run.stop:
            if lease.run.looking and lease.run.undoes:
                plan_undo(lease, lease.run.undoes)
                raise Suspend(None)
            if lease.pin.is_early(timezone.now()):
                start = lease.pin.not_before
            elif _walk(lease):
                return None
        due_at = min(filter(None, [start, drain(lease)]), default=None)
    except Suspend as suspension:
        # With no time it has just been held or ended, and the next slice sees to whatever is still open.
        due_at = suspension.until or timezone.now()
    except BrokenSeal as broken:
        due_at = timezone.now() if _fail_broken(lease, broken) else None
    return lease.release(due_at)


def _walk(lease: RunLease) -> bool:
    """Run each node that this round has not finished, and end the run. True if the lease has ended with it."""
    check_for_drift(lease)
    if [step.node for step in lease.steps] != [node.id for node in lease.workflow.nodes]:
        raise BrokenSeal("its steps are not those of its workflow")
    for step, node in zip(lease.steps, lease.workflow.nodes, strict=True):
        if node.within or step.is_finished_in(lease.run.round):  # an `each` runs its own stages
            continue
        lease.enter(step)
        try:
            if lease.run.looking and ends_look_first(lease.plan, node):
                if node is rehearsed_program(lease.workflow):
                    rehearse(lease, step)
                plan_again(lease)
            run_node(lease, step, node)
        except Invalid as invalid:
            lease.fail(step, str(invalid))
        if lease.should_yield():
            raise Suspend(timezone.now())
    with lease.commit("end") as run:
        settled = all(_left_nothing_open(lease, step) for step in lease.steps)
        end_run(run, *_final_state(run, lease.steps if settled else list(run.steps.all()), settled))
        if over := settled and run.state == RunState.SUCCEEDED:
            update_run(run, leased=False, due_at=None)
    return over


def _left_nothing_open(lease: RunLease, step: Step) -> bool:
    """Whether this slice knows, with no query, that a step has no call that failed or is still to be followed."""
    return step.type in ("transform", "wait") or (lease.saw_all_succeed(step) and not step.bounce_check_at)


def _final_state(run: Run, steps: list[Step], settled: bool) -> tuple[RunState, str]:
    notes = " ".join(f'node "{step.node}": {step.error}' for step in steps if step.error)
    failed = any(step.tally.get(EffectState.FAILED) for step in steps if not step.within)
    short = notes or failed or any(step.left_out or step.bad_rows for step in steps)
    short = short or (not settled and run.has_failed_calls)
    return RunState.PARTIAL if short else RunState.SUCCEEDED, notes


def _fail_broken(lease: RunLease, broken: BrokenSeal) -> bool:
    """Fail a run whose seal is broken. False if it had ended already, in which case no worker comes back to it."""
    log.error("The seal is broken: %s.", broken, extra={"run": str(lease.run.id)})
    with lease.commit("end", even_if_woken=True) as run:
        if run.ended:
            for step in run.steps.all():
                stop_following(run, step, step.effects.all(), "It was accepted, but a broken seal hides how it ended.")
            return False
        end_run(run, RunState.FAILED, f"The seal is broken: {broken}. Nothing more was sent.")
        return True
