"""Add one call to a step's list. A model's call is an effect like a tool's, so both are durable and metered."""

from engine.actions.completions import why_no_answer
from engine.actions.openai import Chat
from engine.actions.protocol import Action
from engine.core.data import Json
from engine.core.errors import BrokenSeal
from engine.models import Effect, EffectState, Step, StepState
from engine.planning.plan import Item
from engine.worker.lease import RunLease
from engine.worker.sending import send_effects

_FINAL = (EffectState.SUCCEEDED, EffectState.FAILED, EffectState.SKIPPED)


def add_effect(lease: RunLease, step: Step, action: Action, item: Item) -> Effect:
    planned = lease.node_plan(step)
    if action.id not in (planned.action, *planned.uses):
        raise BrokenSeal(f'node "{step.node}" would call {action.id}, which its plan does not name')
    if step.state != StepState.ACTIVE:
        lease.move(step, StepState.ACTIVE)
    freezer = lease.freezer(step, action)
    freezer.store([freezer.new(item, item.position, {})], [item])
    return step.effects.get(index=item.position)


def add_chat(lease: RunLease, step: Step, request: Json, label: str) -> Effect:
    return add_effect(lease, step, lease.action(Chat.id), Item(step.list_length, request, 1, None, label))


def finished(lease: RunLease, step: Step, effect: Effect) -> Effect:
    """Send an effect, and return it once it is final. Until then this raises `Suspend`."""
    if effect.state not in _FINAL:
        send_effects(lease, step, effect.action)
        effect.refresh_from_db(fields=["state", "result", "error"])
    return effect


def fault_of(chat: Effect) -> str | None:
    """Say why a finished model call gives nothing to go on with. Half an answer is not passed on as a whole one."""
    return why_no_answer(chat.result) if chat.state == EffectState.SUCCEEDED else chat.error
