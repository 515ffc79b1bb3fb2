"""Send a step's effects to their end: through the gate, the dispatcher, and any hold on the way."""

from collections.abc import Callable, Sequence
from datetime import datetime

from django.db.models import Min
from django.utils import timezone

from engine.admission.doubt import question_about
from engine.models import Effect, EffectState, Reason, Step
from engine.models.holds import FailuresDetails
from engine.worker.budgets import hold_for_budget
from engine.worker.dispatch import breaker
from engine.worker.dispatch.dispatcher import Dispatcher
from engine.worker.gate import ask_about_repeats, ask_for_what_waits, demand_of, pass_gate
from engine.worker.lease import RunLease, Suspend


def send_effects(lease: RunLease, step: Step, action_id: str) -> None:
    """Return once every effect of the step is final. Until then it raises `Suspend`, and is called again later."""
    look_again_at = send_what_is_ready(lease, step, action_id)
    if not lease.saw_all_succeed(step):
        wait_or_ask(lease, [step], look_again_at)


def send_what_is_ready(lease: RunLease, step: Step, action_id: str) -> datetime | None:
    """Send all that can go now. Return the time, if any, from which more can: an effect that waits is left behind."""
    action = lease.action(action_id)
    if action.writes and step.gated_pin != lease.pin.number:
        pass_gate(lease, step, trial=action.measured)
    _check_breaker(lease, step)
    idle = Dispatcher(lease, step, action_id, may_send=True).run()
    if idle.refusal and idle.refusal.budget:
        hold_for_budget(lease, step)
    if idle.refusal and idle.refusal.by == "repeat":
        ask_about_repeats(lease, step)
        raise Suspend(timezone.now())  # the other run's write has failed meanwhile
    if idle.refusal:
        ask_for_what_waits(lease, step, overrun=True)
    lease.succeeded[step.id] += idle.succeeded
    if idle.look_again_at and not idle.only_waiting:
        raise Suspend(idle.look_again_at)
    return idle.look_again_at


def _check_breaker(lease: RunLease, step: Step) -> None:
    if not breaker.tripped(step.recent, breaker.tolerance_of(lease.workflow.nodes[step.position])):
        return
    if step.effects.filter(state=EffectState.PENDING).exists():
        failed, of = len(step.recent.replace(".", "")), len(step.recent)
        reason = f"{failed} of the last {of} calls failed or ended in doubt, so the rest have not been sent."
        lease.hold(step, reason, FailuresDetails(failed, of), demand_of(lease, step))
    with lease.commit("breaker"):
        step.recent = ""
        step.save(update_fields=["recent"])


def wait_or_ask(
    lease: RunLease, steps: Sequence[Step], look_again_at: datetime | None, ask_first: Callable[[], None] | None = None
) -> None:
    """Wait, ask or return, now that nothing is in flight.

    A slow settlement delays no question, and a wait for a `once_key` none about the doubt that it may be waiting for.
    """
    waiting = Effect.objects.filter(step__in=steps, due_at__isnull=False)
    unsettled = waiting.exclude(state__in=[EffectState.SETTLING, EffectState.SUCCEEDED])
    own = unsettled.exclude(reason=Reason.KEY_IN_USE)
    if look_again_at and own.exists():
        raise Suspend(look_again_at)
    for step in steps:
        ask_about_unknowns(lease, step, may_resend=True)
    if ask_first and not unsettled.exists():
        ask_first()
    for step in steps:
        if step.effects.filter(state=EffectState.PENDING).exists() and not unsettled.exists():
            ask_for_what_waits(lease, step)
    if due_at := waiting.aggregate(first=Min("due_at"))["first"]:
        raise Suspend(look_again_at or due_at)


def ask_about_unknowns(lease: RunLease, step: Step, *, may_resend: bool) -> None:
    if asked := question_about(step, may_resend=may_resend):
        lease.hold(step, *asked)
