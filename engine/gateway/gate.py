"""Put one call of a program to the gate, and ask people about it when it does not fit."""

from typing import NoReturn

from django.db.models import Sum

from engine.admission.holds import describe
from engine.core.data import Json
from engine.core.sizes import PARTS, Size, max_spend
from engine.gateway.answers import refusal
from engine.gateway.routing import Wanted
from engine.gateway.session import Session, Stale
from engine.ledger.effects import Meter, skip_pending
from engine.models import EffectState, Reason, Step
from engine.models.effects import METERED
from engine.models.holds import CheckpointDetails, Details, OverrunDetails
from engine.planning.allowances import Allowance, indexes_in, ranges_of
from engine.planning.gate import Demand, Excess, gate
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.store.frozen import FrozenEffect, load
from engine.store.repeats import Repeats
from engine.worker.budgets import check_budgets, claim_budgets
from engine.worker.gate import ask_for_what_waits, explain
from engine.worker.lease import Suspend

LEFT_OUT = "An approver left this call out."
_REWORDED = "Before its restart the program sent this action to this recipient with other arguments."


def pass_gate(session: Session, meter: Meter, effect: FrozenEffect, wanted: Wanted, *, reworded: bool) -> None:
    """Return only if the pin leaves room for this write, beside all that `meter` has reserved."""
    step, used = meter.step, Size(meter.count, dict(+meter.spend))
    allowance, planned = session.pin.allowance(step.node), session.node_plan(step)
    named, demand = allowance.names(effect.index), demand_for(effect, wanted)
    if planned.listed is not None and not named and effect.index < step.output_length:
        _outside_the_part(session, step, effect, allowance)
    taken = used + _kept_for_others(step, allowance, effect.index)
    bounds = Allowance(size=allowance.size, largest=allowance.largest, items=() if named else None)
    excess = gate(demand, bounds, taken, session.spend_limit(step))
    needed = taken + demand.size
    total = Size(max(needed.count, allowance.size.count), max_spend(needed.spend, allowance.size.spend))
    if planned.listed is not None and not named:
        reason = "The program asks for a write that is not on the list that was approved."
        _ask(session, step, effect, reason, OverrunDetails(), demand, excess, allowance.size + demand.size)
    if excess:
        _ask(session, step, effect, explain(excess, allowance), OverrunDetails(), demand, excess, total)
    if named:
        return
    if planned.asks:
        reason = "The workflow asks for a person at each of this program's writes."
        _ask(session, step, effect, reason, CheckpointDetails(), demand, (), total)
    if reworded:
        reason = f"{_REWORDED} This call may be the same thing in other words."
        _ask(session, step, effect, reason, CheckpointDetails(), demand, (), total)


def ask_about_repeat(session: Session, step: Step, effect: FrozenEffect, wanted: Wanted) -> NoReturn:
    total, demand = session.pin.allowance(step.node).size, demand_for(effect, wanted)
    _ask(session, step, effect, "Only a person can send a repeat.", CheckpointDetails(), demand, (), total)


def claim_room(session: Session, step: Step) -> None:
    """Before an entry's first write, earmark what the run is known to need: half a job is worse than none."""
    if not step.used and (session.node_plan(step).listed is not None or not session.steps[-1].is_entry):
        session.steps = list(session.run.steps.all())
        try:
            claim_budgets(session, step)
        except Suspend:  # a rival has just taken the room
            raise Stale from None


def ask_about_budgets(session: Session, step: Step) -> None:
    """Return only if all that the run is known to need fits every budget."""
    session.steps = list(session.run.steps.all())
    check_budgets(session, step)


def demand_for(effect: FrozenEffect, wanted: Wanted) -> Demand:
    watched = may_move_money(wanted.action, wanted.endpoint.options)
    unpriced = unpriced_fields(wanted.action, wanted.item.args, wanted.item.money) if watched else []
    return Demand(size=effect.price, largest=effect.price.spend, unpriced=tuple(unpriced))


def _kept_for_others(step: Step, allowance: Allowance, index: int) -> Size:
    """Sum the room that people made for other calls, which stays theirs even if they fail or never come."""
    others = [each for each in allowance.named if each != index]
    unsent = step.effects.filter(index__in=others, superseded=False).exclude(state__in=METERED) if others else None
    return Size() if unsent is None else sum((effect.price for effect in load(unsent)), Size())


def _outside_the_part(session: Session, step: Step, effect: FrozenEffect, allowance: Allowance) -> NoReturn:
    if allowance.rest == "ask":
        ask_for_what_waits(session, step)
    skip_pending(session.run, step, step.effects.filter(id=effect.id), Reason.LEFT_OUT)
    raise refusal("left_out", LEFT_OUT)


def pass_model_gate(session: Session, step: Step, effect: FrozenEffect, wanted: Wanted) -> None:
    """Return only if the most that a model's call can cost fits beside what the others have cost, or still may."""
    node, code = session.entries[step.id], wanted.currency
    allowed = session.pin.allowances.get(step.node, Allowance(size=Size(node.count or 0, node.spend)))
    used = step.calls.filter(currency=code).aggregate(cost=Sum("cost"))["cost"] or 0
    made = step.effects.exclude(state__in=[EffectState.PENDING, EffectState.SKIPPED]).count() if node.count else 0
    limit, needed = allowed.size.spend.get(code, 0), _whole(used + wanted.cost)
    size = Size(1, {code: _whole(wanted.cost)})
    excess = [Excess("spend", code, max(limit - _whole(used), 0), size.spend[code])] * (needed > limit)
    excess += [Excess("count", "", 0, 1)] * bool(node.count and made >= allowed.size.count)
    if excess:
        total = Size(max(allowed.size.count, made + 1), max_spend(allowed.size.spend, {code: needed}))
        meter = {"approved": allowed.size.to_json(), "sent": Size(made, {code: _whole(used)}).to_json()}
        reason = f"A model's call is counted at the most that it could cost. {explain(tuple(excess), allowed)}"
        _ask(session, step, effect, reason, OverrunDetails(), Demand(size=size), tuple(excess), total, meter)


def _whole(cost: int) -> int:
    return -(-cost // PARTS)


def _ask(
    session: Session,
    step: Step,
    effect: FrozenEffect,
    reason: str,
    details: Details,
    demand: Demand,
    excess: tuple[Excess, ...],
    total: Size,
    meter: Json | None = None,
) -> NoReturn:
    """Open a request about this call alone. `total` is what its entry must be allowed in all."""
    seen = describe(session.run, session.plan, session.pin, step, reason, details, demand, excess=excess)
    repeated = indexes_in(seen.pop("repeated", {}).get(step.node, ()))
    seen.pop("repeats", None)
    if effect.index in repeated:  # the request is not about any other that waits
        seen |= Repeats(effect.price, {step.node: ranges_of([effect.index])}).to_json()
    call = {"index": effect.index, "total": total.to_json(), "seal": effect.seal}
    named = {"action": effect.action, "noun": list(session.action(effect.action).noun)}
    session.ask(step, seen | named | (meter or {}) | {"call": call})
