"""What a worker does first on a run whose last worker went silent."""

from engine.ledger.effects import Meter
from engine.ledger.runs import append_event
from engine.models import Attempt, AttemptOutcome, Effect, EffectState, Reason, RunState, Step
from engine.models.effects import Kind
from engine.models.holds import FailuresDetails
from engine.store.frozen import load
from engine.store.registry import RUNNER_PREFIX
from engine.worker.dispatch.backlog import histories
from engine.worker.dispatch.retry_policy import TRIES
from engine.worker.lease import RunLease

WORKER_CRASHES = "worker"
_CRASHES_WITHOUT_PROGRESS = 5
# A task's process can be found and ended, so `tend_tasks` sees to those.
_SENDING = Effect.objects.filter(state=EffectState.SENDING).exclude(action__startswith=RUNNER_PREFIX)


def recover(lease: RunLease) -> None:
    """Put the writes that were `sending` in doubt, since they may have left. Reads are simply due again."""
    steps = [*lease.steps, *lease.rechecks.values()]
    stranded = set(_SENDING.filter(step__in=steps).values_list("step_id", flat=True).distinct())
    for step in steps:
        if step.id in stranded:
            _put_in_doubt(lease, step)
    if lease.lapsed and not stranded and lease.run.state == RunState.RUNNING:
        _count_crash(lease)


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
    if step is None or step.tally.get(EffectState.SENDING):  # a task under way counts its own crashes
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


def _hold(lease: RunLease, step: Step, crashes: int) -> None:
    """Hold the run rather than fail it: it may only have had the bad luck to share a worker with the cause."""
    if lease.run.state == RunState.RUNNING and not lease.run.stop:
        reason = f'A worker has died {crashes} times at the same place in node "{step.node}".'
        lease.hold(step, reason, FailuresDetails(crashes, crashes))
