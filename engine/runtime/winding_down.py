"""A run in any state but plain running: nothing new leaves, and what has left is followed to its end."""

import logging
from datetime import datetime, timedelta

from django.db.models import Min, QuerySet
from django.utils import timezone

from engine.core.errors import Conflict, Invalid
from engine.models import Effect, EffectState, RunState, Step, Stop
from engine.runtime.dispatch.dispatcher import Dispatcher
from engine.runtime.dispatch.results import LONGEST_SETTLING, NEVER_SETTLED
from engine.runtime.doubt import stop_following
from engine.runtime.ending import end_as_asked, skip_unreached
from engine.runtime.registry import binding_of
from engine.runtime.runs import update_run
from engine.runtime.sending import ask_about_unknowns
from engine.runtime.undo import undo_on_failure
from engine.runtime.work import Suspend, Work

log = logging.getLogger(__name__)

_WHILE_DRIFTED = timedelta(minutes=5)


def wind_down(work: Work) -> datetime | None:
    """Returns when the run is due again, if ever."""
    if work.run.stop == Stop.PAUSE and work.run.state == RunState.RUNNING:
        with work.commit("pause") as run:
            update_run(run, state=RunState.PAUSED, stop="")
    while work.run.ended and _effects(work).filter(state=EffectState.PENDING).exists():
        with work.commit("skip") as run:
            skip_unreached(run)
    steps = list(work.run.steps.all())
    due_at = _follow(work, steps)
    if work.run.ending and work.run.state == RunState.RUNNING:
        if _followed(work).filter(state=EffectState.UNKNOWN).exists():
            return due_at
        for step in steps:
            if step.tally.get(EffectState.UNKNOWN):
                ask_about_unknowns(work, step, may_resend=False)
        with work.commit("end") as run:
            end_as_asked(run)
        raise Suspend(None)
    if due_at is None and work.run.state in (RunState.FAILED, RunState.PARTIAL) and work.workflow.undo_on_failure:
        try:
            undo_on_failure(work.run)
        except (Conflict, Invalid) as refusal:
            log.info("No undo was opened: %s", refusal, extra={"run": str(work.run.id)})
    return due_at


def _effects(work: Work) -> QuerySet[Effect]:
    return Effect.objects.filter(step__in=work.run.steps.all())


def _followed(work: Work) -> QuerySet[Effect]:
    return _effects(work).filter(due_at__isnull=False, state__in=[EffectState.SETTLING, EffectState.UNKNOWN])


def _follow(work: Work, steps: list[Step]) -> datetime | None:
    groups = set(_followed(work).values_list("step_id", "action").distinct())
    dues = [_follow_one(work, step, action) for step in steps for step_id, action in groups if step_id == step.id]
    return min(filter(None, dues), default=None)


def _follow_one(work: Work, step: Step, action_id: str) -> datetime | None:
    followed, name = _followed(work).filter(step=step, action=action_id), work.node_plan(step).uses[action_id]
    binding = binding_of(work.setup.bindings(), action_id, name)
    if binding != binding_of(work.pin.document, action_id, name) or None in binding:
        # Another account's silence proves nothing about doubt, though its word on a payment's own id does.
        doubt = followed.filter(state=EffectState.UNKNOWN)
        if work.run.ending:
            with work.commit("drift"):
                doubt.update(due_at=None)
        overdue = followed.filter(state=EffectState.SETTLING, sent_at__lt=timezone.now() - LONGEST_SETTLING)
        if None in binding and overdue.exists():
            with work.commit("drift") as run:
                stop_following(run, step, overdue, NEVER_SETTLED)
        if None in binding or doubt.exists():
            return timezone.now() + _WHILE_DRIFTED if followed.exists() else None
    lull = Dispatcher(work, step, action_id, may_send=False).run()
    first: datetime | None = followed.aggregate(first=Min("due_at"))["first"]
    return first and (lull.look_again_at or first)
