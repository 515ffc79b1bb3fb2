"""The two transactions of a call: one admits and reserves it, and one records what came of it."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from engine.actions.incoming import Served
from engine.actions.protocol import Action, ActionClass, RateLimited, Redefined, Settling, Succeeded, Unreached
from engine.actions.replies import json_reply
from engine.actions.transport import Reply
from engine.core import limits
from engine.core.data import Json
from engine.core.sizes import Cost
from engine.gateway.answers import Answer, Answered, error, in_doubt, refusal
from engine.gateway.gate import LEFT_OUT, ask_about_budgets, ask_about_repeat, pass_gate, pass_model_gate
from engine.gateway.matching import MADE_UP_ID, Earlier, find_earlier, find_listed, made_up_id, standing_of
from engine.gateway.queries import id_of, is_still_sending, note_answered, read_step, save_call
from engine.gateway.rate_limit import Slots, Wait
from engine.gateway.routing import Wanted
from engine.gateway.session import Session
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter, skip_pending
from engine.models import AttemptOutcome, EffectState, ProgramCall, Reason, Step
from engine.models.effects import LEFT_UNSENT, Kind
from engine.store import rows
from engine.store.frozen import FrozenEffect, check_seals, load
from engine.worker.dispatch import breaker
from engine.worker.dispatch.rate_limit import RateLimiter
from engine.worker.dispatch.results import Results
from engine.worker.dispatch.senders import Dispatch
from engine.workflow.nodes import Retry

_SEND_WINDOW_S = 5
_WHILE_OPEN_S = 0.1
_MAY_PASS = (Kind.RATE_LIMIT, Kind.UNREACHED)


@dataclass(frozen=True)
class Ticket:
    """A call that is reserved and must now be made."""

    step: Step
    dispatch: Dispatch


class Call:
    """One request of a program for a write or a model's answer."""

    def __init__(self, session: Session, wanted: Wanted, slots: Slots) -> None:
        self.session, self.wanted, self._slots = session, wanted, slots
        scope = f"{session.run.id.hex} {session.node} {wanted.endpoint.name}"
        self._key = wanted.key and session.key.seal(f"key {scope} {wanted.key}")
        self._target = session.key.seal(f"target {wanted.action.id} {wanted.item.recipient}")

    def _locks(self) -> list[rows.Statement]:
        session, endpoint = self.session, self.wanted.endpoint
        return [session.budget_lock(endpoint.name), self._slots.locking(session, endpoint)]

    def _meter(self, step: Step, locked: rows.Answer) -> Meter:
        run, pin = self.session.run, self.session.pin
        return Meter(run, step, pin, Budgets.of(run, pin, locked))

    def admit(self, attended: Collection[tuple[int, int]]) -> Ticket | Answer | Wait:
        """Answer from the record, list, refuse or reserve. It runs under the run's lock, so racing calls take turns."""
        session, wanted = self.session, self.wanted
        with session.transaction("admit", *self._locks()) as (budgets, locked):
            limiter = self._slots.limiter(session, wanted.endpoint, locked)
            session.check_current(limiter.changed)
            step = read_step(wanted.step_id)
            content = session.freezer(step, wanted.action).content_of(wanted.item.args)
            earlier, equal = find_earlier(step, content, self._key, session.start, attended)
            if earlier and earlier.state == EffectState.SENDING and not wanted.action.writes:
                earlier = None  # a model can be asked twice, and a stream whose server died stays open for long
            if earlier and (known := self._from_the_record(step, earlier)):
                return known
            self._check_may_send(step, limiter)
            if not session.rehearsing and (wait := self._slots.must_wait(session, wanted.endpoint, limiter)):
                return wait
            effect, row = self._effect(step, earlier, content, equal)
            if session.rehearsing:
                return self._rehearse(step, row)
            try:
                return self._reserve(self._meter(step, budgets), effect, row, limiter)
            except Answered:
                save_call(row)
                raise

    def _from_the_record(self, step: Step, earlier: Earlier) -> Answer | Wait | None:
        if earlier.state in (EffectState.SUCCEEDED, EffectState.SETTLING):
            return self._kept_answer(step, earlier.number, "replayed")
        if earlier.reason == Reason.NEEDS_PERSON:
            raise refusal("unknown_outcome", "An equal call may or may not have happened, and people must say which.")
        if earlier.state in (EffectState.SENDING, EffectState.UNKNOWN):
            return Wait(_WHILE_OPEN_S, earlier.number)
        if earlier.state == EffectState.SKIPPED or earlier.error_code == LEFT_UNSENT:
            raise refusal("left_out", LEFT_OUT)
        if earlier.state == EffectState.FAILED and earlier.same_key and earlier.error_code not in _MAY_PASS:
            row = step.calls.get(index=earlier.number)
            if row.status and row.sent_in == self.session.start:
                return Answer("replayed", row.status, row.headers, bytes(row.body))
        return None

    def _kept_answer(self, step: Step, index: int, outcome: str) -> Answer:
        row, start = step.calls.get(index=index), self.session.start
        if row.answered_in < start:
            step.calls.filter(pk=row.pk).update(answered_in=start, key=self._key)
        if row.status:
            reply = Reply(row.status, row.headers, bytes(row.body))
        else:  # a lookup or a person has found that it happened
            result = step.effects.values_list("result", flat=True).get(index=index, superseded=False)
            reply = _worded(self.wanted.action, self.wanted.item.args, result)
        return Answer.of("sent" if outcome == "sent" else "replayed", reply)

    def _check_may_send(self, step: Step, limiter: RateLimiter) -> None:
        session, action = self.session, self.wanted.action
        session.check_may_call(writes=True)
        if action.writes and limiter.halted and not session.rehearsing:
            raise refusal("halted", "An admin has stopped all writes.")
        if breaker.tripped(step.recent):
            session.wake()
            raise refusal("failures", "Too many of the program's calls have failed. People are asked.")
        allowed = session.entries[step.id].capabilities
        by_path = action.provider == "http" and allowed.egress_hosts is not None
        if (action.action_class == ActionClass.IRREVERSIBLE and not allowed.allow_irreversible) or not (
            allowed.providers is None or by_path or not action.writes or action.provider.lower() in allowed.providers
        ):
            raise refusal("not_allowed", f"The workflow's capabilities rule out {action.id}.")
        if step.argument_bytes > limits.RUN_ARGUMENT_BYTES or step.list_length >= limits.FAN_OUT_ITEMS:
            raise refusal("too_large", "The program has made as many calls as one run can hold.")

    def _effect(
        self, step: Step, earlier: Earlier | None, content: str, equal: int
    ) -> tuple[FrozenEffect, ProgramCall]:
        """Find or store the call's pending effect. One that failed, or was listed with a made-up id, is followed."""
        session, wanted = self.session, self.wanted
        index = earlier.number if earlier else None
        if index is None and session.node_plan(step).listed is not None and not session.rehearsing:
            index = find_listed(step, wanted.action.id, wanted.item.args)
        identity, generation = f"{content[:16]}-{equal}", 0
        if index is None:
            row = ProgramCall(step=step, index=step.list_length)
        else:
            row, current = step.calls.get(index=index), step.effects.filter(index=index, superseded=False)
            [last] = check_seals(session.key, step, load(current))
            if earlier and last.state == EffectState.PENDING:
                return last, row
            skip_pending(
                session.run, step, current, Reason.NO_LONGER_WANTED, "The real id took the made-up one's place."
            )
            identity, generation = last.identity if earlier else identity, last.generation + 1
        row.content, row.target, row.made_up = content, self._target, False
        freezer, item = session.freezer(step, wanted.action), wanted.item._replace(position=row.index)
        effect = freezer.make(item, row.index, generation, identity, "", {})
        freezer.store([effect], [item] if session.rehearsing else ())
        effect.id = id_of(step, effect)
        row.made_up = session.rehearsing and bool(MADE_UP_ID.search(effect.args))
        return effect, row

    def _rehearse(self, step: Step, row: ProgramCall) -> Answer:
        args = self.wanted.item.args
        echoed = next((given for name in ("body", "form") if isinstance(given := args.get(name), dict)), args)
        reply = _worded(self.wanted.action, args, echoed | {"id": made_up_id(step, row.index)})
        row.key, row.answered_in, row.status, row.body = self._key, self.session.start, reply.status, reply.body
        save_call(row)
        return Answer.of("rehearsed", reply)

    def _reserve(self, meter: Meter, effect: FrozenEffect, row: ProgramCall, limiter: RateLimiter) -> Ticket:
        session, wanted, step = self.session, self.wanted, meter.step
        if wanted.action.writes:
            pass_gate(session, step, effect, wanted, self._target)
        else:
            pass_model_gate(session, step, effect, wanted)
            effect.cost = Cost(wanted.cost, wanted.currency)
        requests = wanted.action.requests(wanted.item.args)
        window_s = min(_SEND_WINDOW_S, (session.pin.expires_at - meter.now).total_seconds())
        dispatch = Dispatch(effect, send_by=time.time() + window_s, send_by_monotonic=time.monotonic() + window_s)
        effect.send_by = datetime.fromtimestamp(dispatch.send_by, UTC)
        if refused := meter.reserve(effect, session.spend_limit(step)):
            if refused.budget:
                ask_about_budgets(session, step)
            if refused.by == "repeat":
                ask_about_repeat(session, step, effect, wanted)
            raise refusal("not_allowed", f"The {refused.by} leaves no room for this call.")
        meter.save()
        row.key, row.sent_in, row.status, row.body = self._key, session.start, None, b""
        row.cost, row.currency = row.cost + wanted.cost, wanted.currency
        save_call(row)
        dispatch.not_before = self._slots.take(session, wanted.endpoint, limiter, requests)
        return Ticket(step, dispatch)

    def record(self, ticket: Ticket, cost: int | None = None) -> Answer | Wait:
        """Record the first try. What is left to do, such as a resend or following a payment, goes to a worker."""
        session, wanted, dispatch = self.session, self.wanted, ticket.dispatch
        with session.transaction("record", *self._locks()) as (budgets, locked):
            limiter = self._slots.limiter(session, wanted.endpoint, locked)
            step, index = read_step(wanted.step_id), dispatch.effect.index
            answer: Answer | Wait = Wait(0, index)  # unless it is still ours: a worker took us for dead
            if is_still_sending(dispatch.effect):
                # A copy, so that the ticket is as it was if this transaction has to be tried again.
                answer = self._settle(
                    self._meter(step, budgets), replace(dispatch, effect=replace(dispatch.effect)), limiter
                )
            if cost is not None:
                row = step.calls.filter(index=index)
                row.update(cost=row.values_list("cost", flat=True).get() - wanted.cost + cost)
            self._slots.give_back(session, wanted.endpoint, limiter)
            return answer

    def _settle(self, meter: Meter, dispatch: Dispatch, limiter: RateLimiter) -> Answer | Wait:
        session, effect, outcome, step = self.session, dispatch.effect, dispatch.outcome, meter.step
        assert outcome is not None
        if isinstance(outcome, RateLimited | Unreached):  # the program tries again if it wants to, and we never do
            kind = Kind.RATE_LIMIT if isinstance(outcome, RateLimited) else Kind.UNREACHED
            meter.move(effect, EffectState.FAILED, error=outcome.cause, code=kind)
            meter.attempt(effect, AttemptOutcome.FAILED, kind, outcome.cause)
            if isinstance(outcome, RateLimited) and not outcome.only_this_call:
                limiter.pause(min(outcome.retry_after_s or 1, 3600))
        else:
            results = Results(meter, session.key, self.wanted.action, Retry(), self.wanted.endpoint.timeout_s)
            results.record(dispatch, may_resend_later=True)
        meter.save()
        if isinstance(outcome, Redefined):
            return session.note_redefined(self.wanted.endpoint.name, outcome)
        done = isinstance(outcome, Succeeded | Settling)
        if effect.state in (EffectState.UNKNOWN, EffectState.SETTLING) or (step.bounce_check_at and session.run.ended):
            session.wake()
        if effect.state == EffectState.UNKNOWN:
            return Wait(_WHILE_OPEN_S, effect.index)
        if done:
            note_answered(step, effect.index, session.start)
        if dispatch.reply:
            return Answer.of("sent", dispatch.reply)
        if isinstance(outcome, Succeeded | Settling):
            return Answer.of("sent", _worded(self.wanted.action, self.wanted.item.args, outcome.result))
        return _not_sent(getattr(outcome, "cause", ""), may_pass=isinstance(outcome, RateLimited | Unreached))

    def follow(self, index: int) -> Answer | Wait:
        """Read how a call stands that this request has sent, and that a worker has taken over."""
        with self.session.transaction("follow"):
            step = read_step(self.wanted.step_id)
            [now] = standing_of(step, [index])
            if now.state in (EffectState.SUCCEEDED, EffectState.SETTLING):
                return self._kept_answer(step, index, "sent")
            if now.reason == Reason.NEEDS_PERSON:
                return in_doubt(now.error)
            if now.state in (EffectState.SENDING, EffectState.UNKNOWN):
                return Wait(_WHILE_OPEN_S, index)
            row = step.calls.get(index=index)
            return Answer("sent", row.status, row.headers, bytes(row.body)) if row.status else _not_sent(now.error)


def _not_sent(cause: str, *, may_pass: bool = False) -> Answer:
    return error("refused", 502 if may_pass else 403, "not_sent", f"{cause} The call did nothing.".strip())


def _worded(action: Action, args: Json, result: object) -> Reply:
    return json_reply(200, action.answer(args, result) if isinstance(action, Served) else result)
