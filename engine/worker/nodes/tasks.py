"""A task is one effect, reserved once however many attempts it takes.

It is `sending` exactly while a runner may be at work, and `settling` between attempts. A runner that has started may
have written, so the effect ends `succeeded` whatever becomes of the task. Until then its result holds the attempt that
is under way, or how that attempt ended.
"""

import os
import time
from dataclasses import asdict, replace
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import connection
from django.db.models import QuerySet
from django.utils import timezone

from engine.actions.protocol import Action, ActionClass, Call, Endpoint, Failed
from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import at_node
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter
from engine.models import AttemptOutcome, Effect, EffectState, Installation, Reason, Run, Runner, Step, Stop
from engine.models.runs import ENDED
from engine.planning.plan import Item
from engine.store.frozen import FrozenEffect, check_seals, load
from engine.worker.budgets import hold_for_budget
from engine.worker.gate import ask_for_what_waits, pass_gate
from engine.worker.lease import WHILE_HALTED, RunLease, Suspend, lease_length
from engine.worker.nodes import processes
from engine.worker.nodes.attempt_policy import Draw
from engine.worker.nodes.history import Ending, History
from engine.worker.nodes.inputs import input_of
from engine.worker.nodes.model_calls import add_effect
from engine.worker.nodes.processes import Folder
from engine.worker.nodes.reports import read_ending
from engine.worker.nodes.supervisor import GRACE_S
from engine.workflow.nodes import TaskNode

_WHILE_OTHER_TASKS_RUN = timedelta(seconds=2)


class _Start(Action):
    """What a task's effect is frozen as. It is in no catalog."""

    provider = "runner"

    def __init__(self, action_id: str, action_class: ActionClass) -> None:
        self.id, self.action_class = action_id, action_class

    def send(self, endpoint: Endpoint, call: Call) -> Failed:
        return Failed("A runner works only on task nodes.")


def _effect(step: Step) -> QuerySet[Effect]:
    return step.effects.filter(index=0)


def _frozen(step: Step) -> FrozenEffect:
    return load(_effect(step))[0]


def _noted(step: Step) -> Json:
    return _effect(step).values_list("result", flat=True).get() or {}


def is_granted(lease: RunLease, step: Step, node: TaskNode) -> bool:
    """Freeze the task's input and put it to the gate. False if an approver left it out."""
    planned = lease.node_plan(step)
    if not step.list_length:
        item = Item(0, {"input": input_of(lease, node)}, 1, None, node.runner)
        add_effect(lease, step, _Start(planned.action, planned.action_class), item)
    waiting = _effect(step).filter(state=EffectState.PENDING, writes=True)
    if waiting.exists() and step.gated_pin != lease.pin.number:
        pass_gate(lease, step)
    if waiting.exists() and not lease.pin.allowance(step.node).covers(0):
        ask_for_what_waits(lease, step)
    return not _effect(step).filter(reason=Reason.LEFT_OUT).exists()


def attempt(lease: RunLease, step: Step, node: TaskNode, history: History, guidance: str | None) -> Ending:
    noted = _noted(step)
    if noted.get("attempt") == history.number:
        return _ending(noted)
    if not lease.long_jobs.acquire(blocking=False):
        raise Suspend(timezone.now() + _WHILE_OTHER_TASKS_RUN)
    try:
        _run(lease, step, node, history, guidance)
    finally:
        lease.long_jobs.release()
    # It may have taken hours, so whatever follows starts from a fresh reading of the run and its pin.
    raise Suspend(timezone.now())


def _run(lease: RunLease, step: Step, node: TaskNode, history: History, guidance: str | None) -> None:
    runner = lease.setup.runners.get(lease.node_plan(step).action)
    if runner is None or os.name != "posix":
        cause = f'the runner "{node.runner}" has been removed.' if runner is None else "tasks need Linux or macOS."
        raise Invalid([at_node(node.id, cause)])
    [effect] = check_seals(lease.key, step, [_frozen(step)])
    if effect.state in (EffectState.SUCCEEDED, EffectState.SKIPPED):
        raise Invalid([at_node(node.id, "its task was closed when the run ended, and a retry cannot start it again.")])
    folder = Folder.make({"input": effect.call(step).args["input"], "attempt": history.number, "guidance": guidance})
    variables = runner.variables()
    noted = {"attempt": history.number, "guidance": guidance, "folder": folder.name, "variables": list(variables)}
    may_run_until = _a_lease_from_now()
    try:
        _start(lease, step, effect, runner, noted)
    except BaseException:
        folder.remove()
        raise
    timeout_s = min(runner.timeout_s, node.timeout_s or runner.timeout_s)
    command = runner.command if runner.trusted else folder.confined(runner.command)
    folder.run(command, variables, timeout_s, may_run_until, lambda: _lease(lease))
    _come_back(lease, step, folder)


def _start(lease: RunLease, step: Step, effect: FrozenEffect, runner: Runner, noted: Json) -> None:
    with lease.commit("dispatch") as run:
        if timezone.now() >= lease.pin.expires_at or not _is_unchanged(runner):
            raise Suspend(timezone.now())
        if effect.writes and Installation.get().halted:
            raise Suspend(timezone.now() + WHILE_HALTED)
        meter = Meter(run, step, lease.pin, Budgets.lock(run, "", lease.pin))
        refusal = meter.reserve(effect, lease.spend_limit(step), result=noted)
        meter.save()
    if refusal and refusal.budget:
        hold_for_budget(lease, step)
    if refusal:
        ask_for_what_waits(lease, step, overrun=True)
        raise Suspend(timezone.now())


def _is_unchanged(runner: Runner) -> bool:
    bound = ("command", "environment", "action_class", "trusted")
    return Runner.objects.filter(pk=runner.pk).values_list(*bound).first() == tuple(getattr(runner, f) for f in bound)


def _a_lease_from_now() -> float:
    return time.monotonic() + lease_length().total_seconds()


def _lease(lease: RunLease) -> float | None:
    """Extend a runner's time. The clock is read before the fence, so none outlasts a takeover by more than a lease."""
    until = _a_lease_from_now()
    ours = Run.objects.filter(pk=lease.run.pk, fence=lease.fence).exclude(stop=Stop.CANCEL).exclude(state__in=ENDED)
    try:
        if not ours.exists():
            raise processes.Stop
    except DatabaseError:
        connection.close()
        return None
    return until


def _come_back(lease: RunLease, step: Step, folder: Folder, *, surely_over: bool = True) -> None:
    noted = _noted(step)
    ending = read_ending(folder.report, folder.ending(), noted["variables"])
    with lease.commit("dispatch", even_if_woken=True) as run:
        if run.ending and ending.outcome == AttemptOutcome.CRASHED:
            ending = Ending(AttemptOutcome.FAILED, error="It was ended with its run.", facts=ending.facts)
        ending = replace(ending, facts={"guidance": noted["guidance"]} | ending.facts)
        _move(run, step, EffectState.SETTLING, {"attempt": noted["attempt"], **asdict(ending)})
        if not surely_over:  # its supervisor ends it within a lease, wherever it is
            step.wait_until = timezone.now() + lease_length() + timedelta(seconds=2 * GRACE_S)
            step.save(update_fields=["wait_until"])
    folder.remove()


def _ending(noted: Json) -> Ending:
    return Ending(AttemptOutcome(noted["outcome"]), Draw(noted["draw"]), noted["error"], noted["facts"])


def _move(run: Run, step: Step, state: EffectState, result: Json) -> None:
    """Move between states that all hold the reservation, so no budget is touched."""
    meter = Meter(run, step)
    meter.move(_frozen(step), state, result=result)
    meter.save()


def settle(lease: RunLease, step: Step, *, even_if_woken: bool = False) -> None:
    """Close the task's effect, since there will be no further attempt."""
    if _effect(step).filter(state=EffectState.SETTLING).exists():
        history, noted = History(step), _noted(step)
        with lease.commit("dispatch", even_if_woken=even_if_woken) as run:
            if noted.get("attempt") == history.number:
                history.close(_without_verdict(_ending(noted)))
            _move(run, step, EffectState.SUCCEEDED, {"started": True})


def _without_verdict(ending: Ending) -> Ending:
    """Fail an output that the run never took, or a retry would pass it on without its judge."""
    if ending.outcome != AttemptOutcome.SUCCEEDED:
        return ending
    facts = ending.facts | {"unjudged": True}
    return Ending(AttemptOutcome.FAILED, error="The run ended before its output was accepted.", facts=facts)


def recover_tasks(lease: RunLease) -> None:
    """Reap the task of a worker that went silent, and close those of an ended run. Every slice starts with this."""
    for step in lease.steps:
        if step.type != "task" or not step.list_length or step.output_seal:
            continue
        if _effect(step).filter(state=EffectState.SENDING).exists():
            folder = Folder(_noted(step)["folder"])
            _come_back(lease, step, folder, surely_over=folder.reap())
        if lease.run.ending:
            settle(lease, step, even_if_woken=True)
