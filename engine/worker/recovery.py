"""Recover a run whose last worker went silent."""

from datetime import timedelta

from django.utils import timezone

from engine.core.limits import MODEL_CALL_S
from engine.ledger.effects import Meter
from engine.ledger.ending import end_run
from engine.ledger.runs import append_event
from engine.models import Attempt, AttemptOutcome, Effect, EffectState, Reason, RunState, Step
from engine.models.effects import Kind
from engine.models.holds import FailuresDetails
from engine.store.frozen import FrozenEffect, load
from engine.store.registry import RUNNER_PREFIX
from engine.worker.dispatch.backlog import histories
from engine.worker.dispatch.retry_policy import TRIES
from engine.worker.lease import RunLease, lease_length

WORKER_CRASHES = "worker"
_CRASHES_WITHOUT_PROGRESS = 5
_DEATHS_OF_AN_UNDO = 25  # its planning starts afresh after each, so none counts as progress
_TO_RECORD = timedelta(seconds=2)
_NO_GATEWAY = "The gateway went silent while it was being sent."
# A task's process can be found and ended, so `recover_tasks` sees to those.
_SENDING = Effect.objects.filter(state=EffectState.SENDING).exclude(action__startswith=RUNNER_PREFIX)


def recover(lease: RunLease) -> None:
    """Put the writes that were `sending` in doubt, since they may have left. Reads are simply due again."""
    for entry in lease.steps:
        if entry.is_entry and entry.list_length:
            _recover_entry(lease, entry)
    if lease.fence == 1:  # no worker has had the run before
        return
    steps = [step for step in (*lease.steps, *lease.rechecks.values()) if not step.is_entry]
    stranded = set(_SENDING.filter(step__in=steps).values_list("step_id", flat=True).distinct())
    for step in steps:
        if step.id in stranded:
            _put_in_doubt(lease, step)
    if lease.lapsed and not stranded and lease.run.state == RunState.RUNNING:
        (_count_undo_crash if lease.run.looking and lease.run.undoes else _count_crash)(lease)


def _recover_entry(lease: RunLease, step: Step) -> None:
    """Take over a program's calls that have been out for so long that their gateway must have died.

    One that is safe to resend is taken after a lease at most. Any other is left until it can no longer be answered.
    """

    def is_lost(effect: FrozenEffect) -> bool:
        action, name = lease.setup.catalog.get(effect.action), lease.node_plan(step).uses[effect.action]
        timeout_s = lease.setup.endpoints[name].timeout_s if name in lease.setup.endpoints else 0
        longest = timedelta(seconds=timeout_s if effect.writes else MODEL_CALL_S) + _TO_RECORD
        longest = min(longest, lease_length()) if action and action.key_lifetime_s else longest
        return effect.send_by is None or effect.send_by + longest < timezone.now()

    sending = _SENDING.filter(step=step)
    if not any(map(is_lost, load(sending))):
        return
    with lease.commit("recover") as run:
        step.read_meter()
        meter, lost = Meter(run, step), list(filter(is_lost, load(sending)))
        for effect in lost:
            if effect.writes:
                meter.move(effect, EffectState.UNKNOWN, reason=Reason.CHECKING, due_at=meter.now, error=_NO_GATEWAY)
            else:  # nobody waits for a model's answer any more, and what it may have cost stays counted
                meter.move(effect, EffectState.FAILED, error=_NO_GATEWAY)
            meter.attempt(effect, AttemptOutcome.CRASHED, Kind.SHARED_CRASH, _NO_GATEWAY)
        append_event(run, "run.recovered", node=step.node, effects=len(lost))
        meter.save()


def _put_in_doubt(lease: RunLease, step: Step) -> None:
    effects = load(_SENDING.filter(step=step))
    past = histories(step, [effect.id for effect in effects])
    kind = Kind.CRASH if len(effects) == 1 else Kind.SHARED_CRASH
    with lease.commit("recover") as run:
        # No budget is touched: a write keeps its reservation, and a read has none.
        meter = Meter(run, step)
        for effect in effects:
            state, reason = (EffectState.UNKNOWN, Reason.CHECKING) if effect.writes else (EffectState.PENDING, "")
            meter.move(effect, state, reason=reason, due_at=meter.now)
            meter.attempt(effect, AttemptOutcome.CRASHED, kind, "Its worker went silent.")
        append_event(run, "run.recovered", node=step.node, effects=len(effects))
        meter.save()
    if kind == Kind.CRASH and not effects[0].writes and (past[effects[0].id].drawn[kind] + 1) % TRIES[kind] == 0:
        _hold(lease, step, TRIES[kind])


def _count_crash(lease: RunLease) -> None:
    """Count a death with no call in flight, so that a node whose data is too large for its worker stops too."""
    step = next((step for step in lease.steps if not step.is_finished_in(lease.run.round)), None)
    if step is None or step.type == "program" or step.tally.get(EffectState.SENDING):  # a task counts its own crashes
        return
    last_try = step.attempts.exclude(budget=WORKER_CRASHES).order_by("id").values_list("id", flat=True).last()
    progress = [lease.run.event_count, step.list_length, last_try]
    with lease.commit("recover"):
        Attempt.objects.create(
            step=step,
            outcome=AttemptOutcome.CRASHED,
            budget=WORKER_CRASHES,
            error="Its worker went silent.",
            data=progress,
        )
    crashes = step.attempts.filter(effect=None, budget=WORKER_CRASHES).values_list("data", flat=True)
    if list(crashes).count(progress) >= _CRASHES_WITHOUT_PROGRESS:
        _hold(lease, step, _CRASHES_WITHOUT_PROGRESS)


def _count_undo_crash(lease: RunLease) -> None:
    """Count a death while an undo is being planned. It has no pin yet to hold under, so it fails."""
    with lease.commit("recover") as run:
        append_event(run, "run.recovered", node=None, effects=0)
        if run.events.filter(kind="run.recovered").count() >= _DEATHS_OF_AN_UNDO:
            end_run(run, RunState.FAILED, "Workers keep dying while they plan this undo. Nothing was sent.")


def _hold(lease: RunLease, step: Step, crashes: int) -> None:
    """Hold the run rather than fail it: it may only have had the bad luck to share a worker with the cause."""
    if lease.run.state == RunState.RUNNING and not lease.run.stop:
        reason = f'A worker has died {crashes} times at the same place in node "{step.node}".'
        lease.hold(step, reason, FailuresDetails(crashes, crashes))
