"""Run an `each`: stage by stage, every item that is ready enters, and its calls are sent as any list's are."""

from collections.abc import Callable
from datetime import timedelta

from django.utils import timezone

from engine.admission.each import CallStage, Each
from engine.admission.each_list import store_list
from engine.ledger.runs import move_step
from engine.models import Step, StepState
from engine.models.effects import UNFINISHED
from engine.store.items import waiting
from engine.worker.each_gate import EachGate
from engine.worker.each_rounds import close_items, each_of, reopen_items
from engine.worker.lease import RunLease, Suspend
from engine.worker.recheck import RunNode
from engine.worker.sending import send_what_is_ready, wait_or_ask


def run_each(lease: RunLease, step: Step, run_node: RunNode) -> None:
    """Take the items as far as they go. One whose call is settling or in doubt is parked, until a later pass."""
    each = each_of(lease, step)

    def between() -> None:
        if lease.should_yield():
            raise Suspend(timezone.now())

    if step.state != StepState.ACTIVE:
        _begin(lease, each, run_node, between)
    gate, times = EachGate(lease, each), []
    if each.ahead and gate.may_ask_about(each.ahead):
        for stage in each.stages[: each.ahead.number + 1]:
            each.enter_all(stage, lease.scope(), between=between)
    gate.admit()
    for stage in each.stages:
        if stage.step.state != StepState.ACTIVE:
            lease.move(stage.step, StepState.ACTIVE)
        each.enter_all(stage, lease.scope(), admitted=True, between=between)
        lease.drop_inputs()
        if isinstance(stage, CallStage):
            busy = [one for one in _steps_of(lease, stage.step) if one.effects.filter(state__in=UNFINISHED).exists()]
            times += [send_what_is_ready(lease, one, stage.action.id) for one in busy]
    each.finish_items(between)
    if waiting(step).exists():
        steps = [one for stage in each.calls for one in _steps_of(lease, stage.step)]
        wait_or_ask(lease, steps, min(filter(None, times), default=None), gate.ask_for_the_rest)
        raise Suspend(timezone.now() + timedelta(seconds=1))
    _end(lease, each, StepState.DONE)


def skip_each(lease: RunLease, step: Step) -> None:
    """Skip an `each` whose condition does not hold. What it did in an earlier round stays its output."""
    each = each_of(lease, step)
    for stage in each.stages:
        lease.enter(stage.step)
    close_items(lease, each)
    _end(lease, each, StepState.DONE if step.items.filter(admitted=True).exists() else StepState.SKIPPED)


def _steps_of(lease: RunLease, step: Step) -> list[Step]:
    return [step, *filter(None, [lease.rechecks.get(step.position)])]


def _begin(lease: RunLease, each: Each, run_node: RunNode, between: Callable[[], None]) -> None:
    step = each.step
    for stage in each.stages:
        lease.enter(stage.step)
    if not step.frozen:
        lease.move(step, StepState.FREEZING)
        if step.round > 1:
            close_items(lease, each)
        store_list(each, lease.scope(), between)
    if step.round > 1:
        reopen_items(lease, each, run_node)
    lease.move(step, StepState.ACTIVE)


def _end(lease: RunLease, each: Each, state: StepState) -> None:
    with lease.commit("node") as run:
        for stage in each.stages:
            move_step(run, stage.step, state)
        move_step(run, each.step, state)
