"""Follow the open calls of a paused, held, cancelled or ended run, and send no new ones."""

from datetime import datetime, timedelta

from django.db.models import Max, Min, QuerySet
from django.utils import timezone

from engine.admission.doubt import being_checked
from engine.ledger.effects import FIRST_BOUNCE_CHECK, Meter, leave_to_a_person
from engine.ledger.ending import end_as_asked, skip_unreached
from engine.ledger.items import skip_unreached_items
from engine.ledger.runs import move_run
from engine.models import Effect, EffectState, Reason, Run, RunState, Step, Stop
from engine.store.frozen import CHUNK, load
from engine.store.items import waiting, windows
from engine.store.registry import binding_of
from engine.worker.budgets import lift_budget_hold
from engine.worker.dispatch.dispatcher import Dispatcher
from engine.worker.dispatch.results import LONGEST_SETTLING, NEVER_SETTLED
from engine.worker.each_rounds import close_items, each_of
from engine.worker.lease import RunLease, Suspend
from engine.worker.sending import ask_about_unknowns
from engine.worker.undo import undo_on_failure

_WHILE_DRIFTED = timedelta(minutes=5)
_WHILE_AT_GATEWAY = timedelta(seconds=1)


def drain(lease: RunLease) -> datetime | None:
    """Do what is due for a run that may not send. Return when it is due again, if ever."""
    if lease.run.stop == Stop.PAUSE and lease.run.state == RunState.RUNNING:
        with lease.commit("pause") as run:
            move_run(run, RunState.PAUSED, stop="")
    while lease.run.ended and lease.run.effects.filter(state=EffectState.PENDING).exists():
        with lease.commit("skip") as run:
            skip_unreached(run)
    steps = list(lease.run.steps.all())
    for step in steps:
        if step.bounce_check_at and step.bounce_check_at <= timezone.now():
            _check_for_bounces(lease, step)
    groups = set(_followed(lease).values_list("step_id", "action").distinct())
    dues = [_follow(lease, step, action) for step in steps for step_id, action in groups if step_id == step.id]
    at_gateway = any(step.is_entry and step.effects.filter(state=EffectState.SENDING).exists() for step in steps)
    due_at = min(filter(None, [*dues, timezone.now() + _WHILE_AT_GATEWAY if at_gateway else None]), default=None)
    for step in (step for step in steps if step.is_each and step.list_length and lease.run.ended):
        _close_items(lease, step)
    if lease.run.ending and lease.run.state == RunState.RUNNING:
        if at_gateway or being_checked(lease.run).exists():
            return due_at
        for step in steps:
            if step.tally.get(EffectState.UNKNOWN):
                ask_about_unknowns(lease, step, may_resend=False)
        with lease.commit("end") as run:
            end_as_asked(run)
        raise Suspend(None)
    fell_short = lease.run.state in (RunState.FAILED, RunState.PARTIAL) and not lease.run.undoes_id
    if due_at is None and fell_short and lease.workflow.undo_on_failure:
        undo_on_failure(lease.run)
    return min(filter(None, [due_at, lift_budget_hold(lease), *(step.bounce_check_at for step in steps)]), default=None)


def _close_items(lease: RunLease, step: Step) -> None:
    if lease.run.erased_at or lease.run.state == RunState.SUCCEEDED:
        return
    if lease.run.pins.exists():
        close_items(lease, each_of(lease, step))
    else:  # it was rejected, or cancelled before anyone had decided
        for window in windows(step, waiting(step)):
            with lease.commit("skip"):
                skip_unreached_items(window)


def _followed(lease: RunLease) -> QuerySet[Effect]:
    return lease.run.effects.filter(due_at__isnull=False).exclude(state=EffectState.PENDING)


def _check_for_bounces(lease: RunLease, step: Step) -> None:
    """Make due the successes that a provider may still take back. The waits double, from a day up to a month."""
    now, watched = timezone.now(), step.effects.filter(state=EffectState.SUCCEEDED, reason=Reason.MAY_BOUNCE)
    for start in range(0, step.list_length, CHUNK):
        with lease.commit("watch"):
            watched.filter(index__range=(start, start + CHUNK - 1)).update(due_at=now)
    age = now - (watched.aggregate(newest=Max("sent_at"))["newest"] or now - LONGEST_SETTLING)
    with lease.commit("watch"):
        step.bounce_check_at = now + max(age, FIRST_BOUNCE_CHECK) if age < LONGEST_SETTLING else None
        step.save(update_fields=["bounce_check_at"])


def _follow(lease: RunLease, step: Step, action_id: str) -> datetime | None:
    followed, name = _followed(lease).filter(step=step, action=action_id), lease.node_plan(step).uses[action_id]
    binding = binding_of(lease.setup.bindings(), action_id, name)
    if binding != binding_of(lease.pin.document, action_id, name) or None in binding:
        # Another account's silence proves nothing about doubt, though its word on a payment's own id does.
        with lease.commit("drift") as run:
            if run.ending:
                leave_to_a_person(followed)
            if None in binding:
                followed.filter(state=EffectState.SUCCEEDED).update(due_at=None)
                stop_following(run, step, followed.filter(sent_at__lt=timezone.now() - LONGEST_SETTLING), NEVER_SETTLED)
        if None in binding or followed.filter(state=EffectState.UNKNOWN).exists():
            return timezone.now() + _WHILE_DRIFTED if followed.exists() else None
    idle = Dispatcher(lease, step, action_id, may_send=False).run()
    first: datetime | None = followed.aggregate(first=Min("due_at"))["first"]
    return first and (idle.look_again_at or first)


def stop_following(run: Run, step: Step, effects: QuerySet[Effect], cause: str) -> None:
    """Leave to a person those of these effects that are settling. They keep their reservations."""
    settling = effects.filter(state=EffectState.SETTLING, due_at__isnull=False)
    while results := dict(settling.values_list("id", "result")[:CHUNK]):
        step.read_meter()
        meter = Meter(run, step)
        for effect in load(Effect.objects.filter(id__in=results)):
            meter.move(effect, EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, error=cause, result=results[effect.id])
        meter.save()
