"""A run in any state but plain running: nothing new leaves, and what has left is followed to its end."""

import logging
from datetime import datetime, timedelta

from django.db.models import Min, QuerySet
from django.utils import timezone

from engine.admission.doubt import stop_following
from engine.commands.undo import undo_on_failure
from engine.core.errors import Conflict, Invalid
from engine.ledger.ending import end_as_asked, skip_unreached
from engine.ledger.runs import update_run
from engine.models import Effect, EffectState, RunState, Step, Stop
from engine.store.registry import binding_of
from engine.worker.dispatch.dispatcher import Dispatcher
from engine.worker.dispatch.results import LONGEST_SETTLING, NEVER_SETTLED
from engine.worker.lease import RunLease, Suspend
from engine.worker.sending import ask_about_unknowns

log = logging.getLogger(__name__)

_WHILE_DRIFTED = timedelta(minutes=5)


def drain(lease: RunLease) -> datetime | None:
    """Returns when the run is due again, if ever."""
    if lease.run.stop == Stop.PAUSE and lease.run.state == RunState.RUNNING:
        with lease.commit("pause") as run:
            update_run(run, state=RunState.PAUSED, stop="")
    while lease.run.ended and _effects(lease).filter(state=EffectState.PENDING).exists():
        with lease.commit("skip") as run:
            skip_unreached(run)
    steps = list(lease.run.steps.all())
    due_at = _follow(lease, steps)
    if lease.run.ending and lease.run.state == RunState.RUNNING:
        if _followed(lease).filter(state=EffectState.UNKNOWN).exists():
            return due_at
        for step in steps:
            if step.tally.get(EffectState.UNKNOWN):
                ask_about_unknowns(lease, step, may_resend=False)
        with lease.commit("end") as run:
            end_as_asked(run)
        raise Suspend(None)
    if due_at is None and lease.run.state in (RunState.FAILED, RunState.PARTIAL) and lease.workflow.undo_on_failure:
        try:
            undo_on_failure(lease.run)
        except (Conflict, Invalid) as refusal:
            log.info("No undo was opened: %s", refusal, extra={"run": str(lease.run.id)})
    return due_at


def _effects(lease: RunLease) -> QuerySet[Effect]:
    return Effect.objects.filter(step__in=lease.run.steps.all())


def _followed(lease: RunLease) -> QuerySet[Effect]:
    return _effects(lease).filter(due_at__isnull=False, state__in=[EffectState.SETTLING, EffectState.UNKNOWN])


def _follow(lease: RunLease, steps: list[Step]) -> datetime | None:
    groups = set(_followed(lease).values_list("step_id", "action").distinct())
    dues = [_follow_one(lease, step, action) for step in steps for step_id, action in groups if step_id == step.id]
    return min(filter(None, dues), default=None)


def _follow_one(lease: RunLease, step: Step, action_id: str) -> datetime | None:
    followed, name = _followed(lease).filter(step=step, action=action_id), lease.node_plan(step).uses[action_id]
    binding = binding_of(lease.setup.bindings(), action_id, name)
    if binding != binding_of(lease.pin.document, action_id, name) or None in binding:
        # Another account's silence proves nothing about doubt, though its word on a payment's own id does.
        doubt = followed.filter(state=EffectState.UNKNOWN)
        if lease.run.ending:
            with lease.commit("drift"):
                doubt.update(due_at=None)
        overdue = followed.filter(state=EffectState.SETTLING, sent_at__lt=timezone.now() - LONGEST_SETTLING)
        if None in binding and overdue.exists():
            with lease.commit("drift") as run:
                stop_following(run, step, overdue, NEVER_SETTLED)
        if None in binding or doubt.exists():
            return timezone.now() + _WHILE_DRIFTED if followed.exists() else None
    lull = Dispatcher(lease, step, action_id, may_send=False).run()
    first: datetime | None = followed.aggregate(first=Min("due_at"))["first"]
    return first and (lull.look_again_at or first)
