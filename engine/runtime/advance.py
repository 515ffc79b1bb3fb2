"""One slice of work on one run. Recovery is not a second path: every slice starts from what the database says."""

import logging
from datetime import datetime, timedelta

from django.db.models import Min, QuerySet
from django.utils import timezone

from engine.errors import BrokenSeal, Conflict, Invalid
from engine.models import Effect, EffectState, HoldKind, RunState, StepState, Stop
from engine.planning.gate import Demand
from engine.planning.sizes import Size
from engine.runtime.autonomy.tasks import tend_tasks
from engine.runtime.dispatch.dispatcher import Dispatcher
from engine.runtime.ending import end_run, final_state, skip_unreached
from engine.runtime.granting import leave_doubt_to_people
from engine.runtime.look_first import ends_the_look, plan_again
from engine.runtime.nodes import run_node
from engine.runtime.recovery import recover
from engine.runtime.registry import changes
from engine.runtime.runs import update_run
from engine.runtime.sending import ask_about_unknowns
from engine.runtime.standing import is_in_force
from engine.runtime.steps import fail_step
from engine.runtime.submission import discard_draft
from engine.runtime.undo import undo_on_failure
from engine.runtime.work import Suspend, Work

log = logging.getLogger(__name__)

_WHILE_DRIFTED = timedelta(minutes=5)


def advance(work: Work) -> None:
    """Move the run as far as it goes, then give up its lease. After an error the lease is left to lapse."""
    if work.run.state == RunState.DRAFT:
        return discard_draft(work.run)
    try:
        recover(work)
        tend_tasks(work)
        if work.run.state == RunState.RUNNING and not work.run.stop:
            _run_nodes(work)
        due_at = _wind_down(work)
    except Suspend as suspension:
        # With no time it has just been held or ended, and the next slice sees to whatever is still open.
        due_at = suspension.until or timezone.now()
    except BrokenSeal as broken:
        _fail_broken(work, broken)
        due_at = None if work.run.ended and not _pending(work).exists() else timezone.now()
    return work.release(due_at)


def _run_nodes(work: Work) -> None:
    _check_for_drift(work)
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
        end_run(run, final_state(run))


def _check_for_drift(work: Work) -> None:
    pin, bindings = work.pin, work.setup.bindings()
    found = work.setup.unset_secrets() or changes(pin.document, bindings)
    if timezone.now() >= pin.expires_at:
        found.append(f"The approval expired on {pin.expires_at:%Y-%m-%d at %H:%M} UTC.")
    if pin.document["standing"] and not is_in_force(pin.document["standing"]):
        found.append("The standing approval that it ran under has been revoked or has expired.")
    if found:
        left = [pin.allowance(s.node).size - s.used for s in work.steps if s.ended_at is None]
        demand = Demand(size=sum((size for size in left if size.count > 0), Size()))
        work.hold(HoldKind.DRIFT, None, " ".join(found), demand=demand, details={"changes": found}, bindings=bindings)


def _pending(work: Work) -> QuerySet[Effect]:
    return Effect.objects.filter(step__in=work.run.steps.all(), state=EffectState.PENDING)


def _followed(work: Work) -> QuerySet[Effect]:
    open_states = [EffectState.SETTLING, EffectState.UNKNOWN]
    return Effect.objects.filter(step__in=work.run.steps.all(), due_at__isnull=False, state__in=open_states)


def _wind_down(work: Work) -> datetime | None:
    """In every state but plain running: nothing new leaves, and what has left is followed to its end."""
    if work.run.stop == Stop.PAUSE and work.run.state == RunState.RUNNING:
        with work.commit("pause") as run:
            update_run(run, state=RunState.PAUSED, stop="")
    while work.run.ended and _pending(work).exists():
        with work.commit("skip") as run:
            skip_unreached(run)
    due_at = _follow(work)
    if work.run.stop == Stop.CANCEL and work.run.state == RunState.RUNNING:
        if _followed(work).filter(state=EffectState.UNKNOWN).exists():
            return due_at
        for step in work.steps:
            if step.tally.get(EffectState.UNKNOWN):
                ask_about_unknowns(work, step, may_resend=False)
        with work.commit("end") as run:
            end_run(run, RunState.CANCELLED)
        raise Suspend(None)
    if due_at is None and work.run.state in (RunState.FAILED, RunState.PARTIAL) and work.workflow.undo_on_failure:
        try:
            undo_on_failure(work.run)
        except (Conflict, Invalid) as refusal:
            log.info("No undo was opened: %s", refusal, extra={"run": str(work.run.id)})
    return due_at


def _follow(work: Work) -> datetime | None:
    groups = set(_followed(work).values_list("step_id", "action").distinct())
    if groups and changes(work.pin.document, work.setup.bindings()):
        # Another account's answers would prove nothing, and a run that is ending has no drift hold to wait for.
        if work.run.ended or work.run.stop == Stop.CANCEL:
            with work.commit("drift") as run:
                leave_doubt_to_people(run)
        return timezone.now() + _WHILE_DRIFTED if _followed(work).exists() else None
    not_before = timezone.now()
    for step in work.steps:
        for action_id in [action_id for step_id, action_id in groups if step_id == step.id]:
            lull = Dispatcher(work, step, action_id, may_send=False).run()
            not_before = max(not_before, lull.look_again_at or not_before) if len(groups) == 1 else not_before
    due_at = _followed(work).aggregate(first=Min("due_at"))["first"] if groups else None
    return due_at and max(due_at, not_before)


def _fail_broken(work: Work, broken: BrokenSeal) -> None:
    log.error("The seal is broken: %s.", broken, extra={"run": str(work.run.id)})
    with work.commit("end", even_if_woken=True) as run:
        if not run.ended:
            end_run(run, RunState.FAILED, f"The seal is broken: {broken}. Nothing more was sent.")
