"""Run a model, agent or task node through its attempts. Each attempt starts a slice, from the rows alone."""

from dataclasses import replace
from datetime import timedelta
from typing import NoReturn

from django.utils import timezone

from engine.actions.openai import Chat, total_cost
from engine.admission.holds import describe
from engine.core.data import Json
from engine.core.errors import Invalid
from engine.ledger.holds import open_hold
from engine.ledger.runs import append_event
from engine.models import AttemptOutcome, EffectState, HoldKind, HoldState, Step, StepState
from engine.models.holds import BlockedDetails, JudgeDetails
from engine.planning.autonomy import tries_of
from engine.worker.dispatch.retry_policy import backoff
from engine.worker.lease import RunLease, Suspend
from engine.worker.nodes import tasks
from engine.worker.nodes.agents import Conversation
from engine.worker.nodes.attempt_policy import Draw, Limits, Move, Verb, next_move
from engine.worker.nodes.guidance import guidance
from engine.worker.nodes.history import Ending, History
from engine.worker.nodes.judges import judged
from engine.workflow.nodes import AgentNode, ModelNode, TaskNode

Tried = ModelNode | AgentNode | TaskNode


def limits_of(node: Tried) -> Limits:
    tries = tries_of(node)
    return Limits(failures=tries, violations=tries, rejections=node.judge.max_attempts if node.judge else 1)


def try_node(lease: RunLease, step: Step, node: Tried) -> None:
    if isinstance(node, TaskNode) and not tasks.is_granted(lease, step, node):
        return lease.move(step, StepState.SKIPPED)
    history = History(step)
    move = _move(node, history)
    if move.verb is Verb.RETRY:
        _wait(lease, step)
        _attempt(lease, step, node, history)
        history = History(step)
        move = _move(node, history)
    if move.verb is Verb.RETRY:
        raise Suspend(step.wait_until)
    if move.verb is Verb.GIVE_UP and isinstance(node, TaskNode):
        _block(lease, step, history, move)
    if move.verb is Verb.GIVE_UP:
        raise Invalid(f'node "{node.id}", attempt {len(history.past)}: {history.past[-1].error}')
    if move.verb is Verb.ADVANCE:
        _at_the_cap(lease, step, node, history, move)
    if isinstance(node, TaskNode):
        tasks.settle(lease, step)
    return lease.finish(step, history.last["output"])


def _move(node: Tried, history: History) -> Move:
    return next_move(history.past, limits_of(node), history.unblocked[0])


def _wait(lease: RunLease, step: Step) -> None:
    if step.wait_until and step.wait_until > timezone.now():
        raise Suspend(step.wait_until)
    if step.wait_until:
        with lease.commit("node"):
            step.wait_until = None
            step.save(update_fields=["wait_until"])


def _attempt(lease: RunLease, step: Step, node: Tried, history: History) -> None:
    told = guidance(history.past, *history.unblocked)
    if history.last.get("unjudged"):  # the work stands, and only the judge is asked again
        ending = Ending(AttemptOutcome.SUCCEEDED, facts={"output": history.last["output"]})
    elif isinstance(node, TaskNode):
        ending = tasks.attempt(lease, step, node, history, told)
    else:
        conversation = Conversation(lease, step, node, history)
        ending = conversation.attempt(told)
        ending = replace(ending, facts=conversation.used() | {"guidance": told} | ending.facts)
    if ending.outcome == AttemptOutcome.SUCCEEDED and node.judge:
        ending = judged(lease, step, node, node.judge, history, ending.facts)
    ending = replace(ending, facts=ending.facts | _model_use(history))
    with lease.commit("attempt"):
        history.close(ending)
        if (wait_s := _wait_s(node, history, ending)) and _move(node, History(step)).verb is Verb.RETRY:
            step.wait_until = timezone.now() + timedelta(seconds=wait_s)
            step.save(update_fields=["wait_until"])


def _wait_s(node: Tried, history: History, ending: Ending) -> float:
    if isinstance(node, TaskNode):
        return node.retry.backoff_s
    return backoff(node.retry.backoff_s, len(history.past)) if ending.draw == Draw.FAILURE else 0


def _model_use(history: History) -> Json:
    """Sum the tokens and their cost, the judge's too. They are shown apart from the money that tools move."""
    answered = history.effects.filter(action=Chat.id, state=EffectState.SUCCEEDED)
    results = [result for result in answered.values_list("result", flat=True) if result]
    if not results:
        return {}
    counts = [result["tokens"] for result in results]
    tokens = {kind: sum(count[kind] for count in counts) for kind in ("input", "output")} if all(counts) else None
    return {"tokens": tokens, "cost": total_cost(result["cost"] for result in results)}


def _at_the_cap(lease: RunLease, step: Step, node: Tried, history: History, move: Move) -> None:
    """Do what `on_cap` says. Return only if the last output is taken."""
    on_cap, reason = node.judge.on_cap if node.judge else "fail", history.past[-1].error
    times = _times(move.used)
    if on_cap == "fail":
        raise Invalid(f'node "{node.id}": its judge rejected it {times}. The last reason: {reason}')
    if on_cap == "hold" and not step.holds.filter(kind=HoldKind.JUDGE, state=HoldState.APPROVED).exists():
        lease.hold(step, f"Its judge rejected its output {times}.", JudgeDetails(reason, move.used))
    if not step.forced:
        with lease.commit("force") as run:
            step.forced, step.error = True, ""
            step.save(update_fields=["forced", "error"])
            append_event(run, "force_advanced", node=step.node, rejections=move.used, cap=move.limit, on_cap=on_cap)


def _block(lease: RunLease, step: Step, history: History, move: Move) -> NoReturn:
    """Hold a task whose budget is used up. The event and the hold commit together, so neither comes twice."""
    counts: Json = {}
    if move.draw == Draw.VIOLATION:
        cause = f"Its runner ended without a valid report {_times(move.used)}."
        counts = {"protocol_violations": move.used, "protocol_violation_limit": move.limit}
    elif move.draw == Draw.FAILURE:
        cause, counts = f"It failed {_times(move.used)}.", {"failures": move.used, "failure_limit": move.limit}
    elif move.draw == Draw.RATE_LIMIT:
        cause = "Its runner has been rate limited for an hour."
    else:
        cause = "Its runner says that it is blocked."
    details = BlockedDetails(cause, history.past[-1].error, len(history.past))
    document = describe(lease.run, lease.plan, lease.pin, step, cause, details)
    with lease.commit("hold") as run:
        if move.draw != Draw.BLOCKED:
            append_event(run, "gave_up", node=step.node, budget=str(move.draw), **counts)
        open_hold(run, step, document)
    raise Suspend(None)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
