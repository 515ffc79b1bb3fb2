"""Move each effect to the state that its provider's answer calls for."""

from datetime import timedelta
from functools import partial

from engine.actions.protocol import Action, Exceeded, Failed, RateLimited, Settling, Succeeded, Unknown
from engine.ledger.effects import Meter
from engine.models import AttemptOutcome, Effect, EffectState, ProgramCall, Reason
from engine.models.effects import Kind
from engine.sealing.keys import MasterKey
from engine.store import rows
from engine.store.frozen import FrozenEffect, seal_prefix
from engine.worker.dispatch import breaker
from engine.worker.dispatch.retry_policy import History, after_setback, poll_wait_s
from engine.worker.dispatch.senders import Dispatch, Operation
from engine.workflow.nodes import Retry

LONGEST_SETTLING = timedelta(days=30)
NEVER_SETTLED = f"It was accepted, but had not settled after {LONGEST_SETTLING.days} days."
_WHILE_IT_MAY_NOT_RESEND = timedelta(seconds=60)


class Results:
    """Records one transaction's answers. Afterwards `pause_s` is how long the whole connection should wait."""

    def __init__(
        self, meter: Meter, key: MasterKey, action: Action, retry: Retry, timeout_s: float, tolerated: int | None = None
    ) -> None:
        self._meter, self._key, self._action, self._retry = meter, key, action, retry
        self._tolerated = tolerated
        self._timeout = timedelta(seconds=timeout_s)
        self.pause_s, self.bounced = 0.0, False

    def record(self, dispatch: Dispatch, *, may_resend_later: bool) -> None:
        meter, effect, outcome = self._meter, dispatch.effect, dispatch.outcome
        if dispatch.started_at is None:
            state, reason = effect.state, effect.reason
            if dispatch.operation is Operation.SEND:
                state, reason = (
                    (EffectState.UNKNOWN, Reason.CHECKING) if dispatch.in_doubt else (EffectState.PENDING, "")
                )
            meter.move(effect, state, reason=reason, due_at=meter.now, error=dispatch.error, result=dispatch.result)
        elif dispatch.operation is Operation.FOLLOW and isinstance(outcome, Failed):
            self.bounced |= effect.state == EffectState.SUCCEEDED
            self._fail(effect, outcome)
        elif effect.state == EffectState.SUCCEEDED:  # it has not bounced
            meter.move(effect, effect.state, reason=effect.reason, result=dispatch.result)
        elif dispatch.operation is Operation.FOLLOW and isinstance(outcome, Unknown):
            meter.move(
                effect, EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, error=outcome.cause, result=dispatch.result
            )
        elif isinstance(outcome, Succeeded):
            meter.succeed(effect, outcome)
            meter.attempt(effect, AttemptOutcome.SUCCEEDED)
            self._finished(good=True)
        elif isinstance(outcome, Settling) or dispatch.operation is Operation.FOLLOW:
            self._settling(effect, outcome.result if isinstance(outcome, Settling) else dispatch.result)
        elif dispatch.operation is Operation.SEND:
            self._setback(dispatch)
        else:
            self._not_found(dispatch, may_resend_later)
        if (reply := dispatch.reply) and effect.state != EffectState.UNKNOWN:
            kept = {"status": reply.status, "headers": dict(reply.headers), "body": reply.body}
            rows.run(rows.updating(ProgramCall, {"step": meter.step.id, "index": effect.index}, **kept))

    def _settling(self, effect: FrozenEffect, result: object) -> None:
        meter = self._meter
        if effect.sent_at and meter.now - effect.sent_at > LONGEST_SETTLING:
            meter.move(effect, EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, error=NEVER_SETTLED, result=result)
        else:
            due_at = meter.now + timedelta(seconds=poll_wait_s(effect.sent_at, meter.now))
            meter.move(effect, EffectState.SETTLING, due_at=due_at, result=result)

    def _setback(self, dispatch: Dispatch) -> None:
        meter, effect, outcome = self._meter, dispatch.effect, dispatch.outcome
        if isinstance(outcome, Exceeded):
            return self._measured(dispatch, outcome.count)
        assert outcome is not None and not isinstance(outcome, Succeeded | Settling)
        history, now = dispatch.history or History(), meter.now
        then = after_setback(outcome, history, self._retry, writes=effect.writes, in_doubt=dispatch.in_doubt, now=now)
        if isinstance(outcome, Unknown):
            effect.cost = None  # a model's call may have been billed, so its reservation is not given back
        if not dispatch.in_doubt:
            effect.send_by = now  # its sender is back, and no earlier one is unaccounted for
        due_at = None if then.wait_s is None else now + timedelta(seconds=then.wait_s)
        refused = then.state == EffectState.FAILED and isinstance(outcome, Failed) and outcome.refused
        reason = Reason.CHECKING if then.state == EffectState.UNKNOWN else Reason.REFUSED if refused else ""
        code, message = (outcome.code, outcome.message) if isinstance(outcome, Failed) else (then.kind, "")
        meter.move(effect, then.state, reason=reason, due_at=due_at, error=then.error, code=code, message=message)
        meter.attempt(effect, then.outcome, then.kind, then.error)
        if then.state == EffectState.FAILED:
            self._finished(good=False, refused=refused)
        if isinstance(outcome, RateLimited) and not outcome.only_this_call:
            self.pause_s = max(self.pause_s, then.wait_s or 0)
        return None

    def _measured(self, dispatch: Dispatch, count: int) -> None:
        """Make the true count of a write that was rolled back its demand, which the gate then shows."""
        meter, effect = self._meter, dispatch.effect
        cause = f"It touches {count:,} records, so it was rolled back."
        if dispatch.max_count is None or count <= dispatch.max_count:
            return self._fail(effect, Failed(cause))
        meter.move(effect, EffectState.PENDING, due_at=meter.now)
        meter.attempt(effect, AttemptOutcome.FAILED, Kind.MEASURE, cause)
        effect.units = count
        Effect.objects.filter(id=effect.id).update(
            units=count, seal=effect.expected_seal(self._key, seal_prefix(meter.step))
        )
        return None

    def _not_found(self, dispatch: Dispatch, may_resend_later: bool) -> None:
        """Record a lookup that found nothing, which counts only if it began after the call could last arrive."""
        meter, effect = self._meter, dispatch.effect
        history = dispatch.history or History()
        quiet_from = (effect.send_by or meter.now) + self._timeout
        can_look = type(self._action).look_up is not Action.look_up
        over = (dispatch.started_at or 0) >= quiet_from.timestamp()
        if over and isinstance(dispatch.outcome, Failed):
            return self._fail(effect, dispatch.outcome)
        checking = partial(meter.move, effect, EffectState.UNKNOWN, reason=Reason.CHECKING, error=dispatch.error)
        if may_resend_later and history.may_resend(self._action.key_lifetime_s, effect.sent_at, meter.now):
            checking(due_at=meter.now + _WHILE_IT_MAY_NOT_RESEND)
        elif not over and (can_look or history.only_crashed):
            checking(due_at=quiet_from)
        else:
            error = dispatch.error or "Its worker died while it was being sent."
            meter.move(effect, EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, error=error)
            if not history.only_crashed:
                self._finished(good=False)
        return None

    def _fail(self, effect: FrozenEffect, failure: Failed) -> None:
        reason = Reason.REFUSED if failure.refused else ""
        self._meter.move(
            effect, EffectState.FAILED, reason=reason, error=failure.cause, code=failure.code, message=failure.message
        )
        self._meter.attempt(effect, AttemptOutcome.FAILED, Kind.FAILURE, failure.cause)
        self._finished(good=False, refused=failure.refused)

    def _finished(self, good: bool, refused: bool = False) -> None:
        step = self._meter.step
        step.recent = breaker.note(step.recent, good, refused=refused, tolerated=self._tolerated)
