"""Seeing a step's effects through to their end: gate, dispatcher, and whichever hold comes up on the way."""

from typing import NoReturn

from django.db.models import Min, Q

from engine.core.money import format_money
from engine.models import Budget, EffectState, HoldKind, Step
from engine.runtime.budgets import budget_used, measure
from engine.runtime.dispatch import breaker
from engine.runtime.dispatch.dispatcher import Dispatcher, Lull
from engine.runtime.doubt import question_about
from engine.runtime.gating import ask_for_what_waits, demand_of, pass_gate
from engine.runtime.work import Suspend, Work


def send_effects(work: Work, step: Step, action_id: str) -> None:
    """Returns once every effect of the step is final. Until then it raises `Suspend`, and is called again later."""
    action = work.action(action_id)
    if action.writes and step.gated_pin != work.pin.number:
        pass_gate(work, step, trial=action.measured)
    _mind_the_breaker(work, step)
    lull = Dispatcher(work, step, action_id, may_send=True).run()
    if lull.refusal and lull.refusal.budget:
        hold_for_budget(work, step, lull.refusal.budget)
    if lull.refusal:
        ask_for_what_waits(work, step, overrun=True)
    _when_quiet(work, step, lull)


def _mind_the_breaker(work: Work, step: Step) -> None:
    if not breaker.tripped(step.recent):
        return
    if step.effects.filter(state=EffectState.PENDING).exists():
        failed, of = step.recent.count("x"), len(step.recent)
        reason = f"{failed} of the last {of} calls failed or ended in doubt, so the rest have not been sent."
        work.hold(HoldKind.FAILURES, step, reason, demand=demand_of(work, step), details={"failed": failed, "of": of})
    with work.commit("breaker"):
        step.recent = ""
        step.save(update_fields=["recent"])


def hold_for_budget(work: Work, step: Step, budget: Budget) -> NoReturn:
    demand, used = demand_of(work, step, work.pin.allowance(step.node)), budget_used(budget)
    amount = max(measure(budget, demand.size) - max(budget.limit - used, 0), 1)
    beyond = format_money(amount, budget.currency) if budget.currency else f"{amount:,}"
    reason = f'The budget "{budget.name}" has too little left this {budget.period}. Going on exceeds it by {beyond}.'
    details = {"budget": budget.id, "name": budget.name, "currency": budget.currency, "limit": budget.limit}
    work.hold(HoldKind.BUDGET, step, reason, demand=demand, details=details | {"used": used, "amount": amount})


def _when_quiet(work: Work, step: Step, lull: Lull) -> None:
    """Nothing is in flight. A slow settlement delays no question, and a wait for a `once_key` none about doubt,
    since that doubt may be what it waits for."""
    waiting = step.effects.filter(due_at__isnull=False)
    unsettled = waiting.exclude(state=EffectState.SETTLING)
    own = unsettled.exclude(Q(state=EffectState.PENDING, error="") & ~Q(once_key=""))
    if lull.look_again_at and (not lull.idle or own.exists()):
        raise Suspend(lull.look_again_at)
    ask_about_unknowns(work, step, may_resend=True)
    if step.effects.filter(state=EffectState.PENDING).exists() and not unsettled.exists():
        ask_for_what_waits(work, step)
    if due_at := waiting.aggregate(first=Min("due_at"))["first"]:
        raise Suspend(lull.look_again_at or due_at)


def ask_about_unknowns(work: Work, step: Step, *, may_resend: bool) -> None:
    if asked := question_about(step, may_resend=may_resend):
        work.hold(HoldKind.UNKNOWN_OUTCOME, step, asked.reason, demand=asked.demand, details=asked.details)
