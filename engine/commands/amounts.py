"""Lower the amounts of waiting items as an approver asks: check the request, and apply it to their effects."""

import json
from collections.abc import Mapping
from dataclasses import replace

from engine.actions.lowering import with_amount
from engine.actions.protocol import BadArgument
from engine.admission.holds import GRANTS_ITEMS
from engine.core.data import dumps
from engine.core.errors import Conflict, Invalid
from engine.core.money import format_money
from engine.core.sizes import Money, Size
from engine.ledger.effects import lower_effects
from engine.models import EffectState, Hold, HoldKind, Run, Step
from engine.planning.allowances import Allowance
from engine.planning.grants import refuse
from engine.planning.plan import Plan
from engine.planning.terms import Terms
from engine.store.frozen import FrozenEffect, check_seals, load, seal_prefix
from engine.store.keys import master_key
from engine.store.pins import refusing_a_broken_seal
from engine.store.registry import catalog
from engine.store.repeats import fingerprint

# For one node, by index: each effect as it waits, and as it is to be sent.
Lowered = Mapping[int, tuple[FrozenEffect, FrozenEffect]]


def lowered_by(hold: Hold, plan: Plan, terms: Terms) -> dict[str, Lowered]:
    """Work out the effects that `amend` changes. An item that is left out, or keeps its amount, is not among them."""
    if terms.amend and hold.kind not in (HoldKind.PLAN, *GRANTS_ITEMS):
        raise Invalid("amend applies only to a plan, an overrun or a checkpoint.")
    found = {}
    for node, amounts in terms.amend.items():
        step, part = _step_of(hold, plan, node), terms.part or terms.parts.get(_list_of(plan, node))
        kept = {n: minor for n, minor in amounts.items() if not (part and n in part.exclude)}
        if lowered := _lower(step, next(one.uses for one in plan.nodes if one.id == node), kept):
            found[node] = lowered
    return found


def _list_of(plan: Plan, node: str) -> str:
    return each.id if (each := plan.each_of(node)) and each.ahead == node else node


def _step_of(hold: Hold, plan: Plan, node: str) -> Step:
    planned = plan.node(node)
    if planned is None or not planned.writes or hold.document["node"] not in (None, node, _list_of(plan, node)):
        refuse(node, "this request has no such node that writes.")
    if hold.kind == HoldKind.PLAN and node not in hold.document["lists"]:
        refuse(node, "its list is not known yet, so no amount in it can be lowered.")
    if hold.kind == HoldKind.PLAN and planned.asks:
        refuse(node, "it has a checkpoint of its own, so lower its amounts there.")
    step = hold.run.steps.get(node=node)
    if not step.is_call:
        refuse(node, "its calls are made by a program or an agent, so they can be left out but not changed.")
    return step


def _lower(step: Step, uses: Mapping[str, str], amounts: Mapping[int, int]) -> Lowered:
    key, actions, lowered = master_key(), catalog(), {}
    waiting = load(step.effects.filter(state=EffectState.PENDING, writes=True, index__in=list(amounts)))
    if absent := amounts.keys() - {effect.index for effect in waiting}:
        refuse(step.node, f"item {min(absent)} cannot be lowered, since it is not among those that are waiting.")
    with refusing_a_broken_seal("This request can only be rejected."):
        check_seals(key, step, waiting)
    for effect in waiting:
        action, money = actions.get(effect.action), Money(amounts[effect.index], effect.currency)
        if action is None or not effect.amount:
            refuse(step.node, f"item {effect.index} has no price, so it cannot be lowered.")
        if money.minor > effect.amount:
            was = format_money(effect.amount, effect.currency)
            refuse(step.node, f"an amount can be lowered but not raised, as from {was} to {format_money(*money)}.")
        if money.minor == effect.amount:
            continue
        try:
            less = replace(effect, amount=money.minor, args=dumps(with_amount(action, json.loads(effect.args), money)))
        except BadArgument as error:
            refuse(step.node, f"item {effect.index} cannot be lowered: {error.cause}.")
        was_sent_as, sent_as = (
            fingerprint(uses[action.id], action.id, one.amount, one.currency, json.loads(one.args))
            for one in (effect, less)
        )
        if effect.lowered_fingerprint in (None, was_sent_as):  # a fallback keeps that of the write that was refused
            less.lowered_fingerprint = sent_as
        less.seal = less.expected_seal(key, seal_prefix(step))
        lowered[effect.index] = effect, less
    return lowered


def saving_of(lowered: Lowered) -> Size:
    return sum((before.price - after.price for before, after in lowered.values()), Size())


def with_amounts(allowance: Allowance, lowered: Lowered) -> Allowance:
    """Name the lower amounts in an allowance, beside those of earlier approvals."""
    amounts = {index: after.amount for index, (_, after) in lowered.items()}
    return replace(allowance, amounts={**allowance.amounts, **amounts})


def apply_amounts(run: Run, lowered: Mapping[str, Lowered]) -> None:
    for node, pairs in lowered.items():
        if not lower_effects(run, run.steps.get(node=node), list(pairs.values())):
            raise Conflict("An item whose amount was lowered is no longer waiting. Read the request again.")
