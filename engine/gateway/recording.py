"""A call's second transaction: record what came of its first try. A worker does the rest, such as a resend."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from django.db.models import F

from engine.actions.protocol import RateLimited, Redefined, Settling, Succeeded, Unreached
from engine.core.data import Json
from engine.gateway.answers import Answer, error, in_doubt
from engine.gateway.calls import WHILE_OPEN_S, Batch, Call, Ticket, batch_of
from engine.gateway.matching import standing_of
from engine.gateway.queries import step_by_id, still_sending
from engine.gateway.rate_limit import Slots, Wait
from engine.models import AttemptOutcome, EffectState, ProgramCall, Reason
from engine.models.effects import Kind
from engine.store import rows
from engine.worker.dispatch.results import Results
from engine.worker.dispatch.senders import Dispatch
from engine.workflow.nodes import Retry


class Returned(NamedTuple):
    """A call that is back. `cost` is what a model's call came to."""

    ticket: Ticket
    cost: int | None


def record(returned: Sequence[Returned], slots: Slots) -> list[Answer | Wait]:
    """Record calls of one group. One that a worker has taken for lost is left to that worker."""
    tickets = [each.ticket for each in returned]
    with batch_of(tickets[0].call, slots, "record", still_sending([t.dispatch.effect for t in tickets])) as batch:
        ours, moved, changes = {effect_id for (effect_id,) in batch.found[0].found}, {}, []
        for ticket, cost in returned:
            if ticket.dispatch.effect.id in ours:
                # A copy, so that the ticket is as it was if this transaction has to be tried again.
                dispatch = moved[ticket.call] = replace(ticket.dispatch, effect=replace(ticket.dispatch.effect))
                where = {"step": batch.step.id, "index": dispatch.effect.index}
                if kept := _move(batch, ticket.call, dispatch):
                    changes.append(rows.updating(ProgramCall, where, **kept))
                if cost is not None:
                    ProgramCall.objects.filter(**where).update(cost=F("cost") - ticket.call.wanted.cost + cost)
        batch.meter.save(*changes, *batch.lane.releasing())
        followed = any(each.effect.state in (EffectState.UNKNOWN, EffectState.SETTLING) for each in moved.values())
        if followed or (moved and batch.step.bounce_check_at and batch.session.run.ended):
            batch.session.wake()
        return [_answer(t.call, moved[t.call]) if t.call in moved else Wait(0) for t in tickets]


def _move(batch: Batch, call: Call, dispatch: Dispatch) -> Json:
    """Move a call's effect, and return what its own row must keep."""
    meter, effect, outcome, reply = batch.meter, dispatch.effect, dispatch.outcome, dispatch.reply
    if isinstance(outcome, RateLimited | Unreached):  # the program tries again if it wants to, and we never do
        kind = Kind.RATE_LIMIT if isinstance(outcome, RateLimited) else Kind.UNREACHED
        meter.move(effect, EffectState.FAILED, error=outcome.cause, code=kind)
        meter.attempt(effect, AttemptOutcome.FAILED, kind, outcome.cause)
        if isinstance(outcome, RateLimited) and not outcome.only_this_call:
            batch.lane.pause(outcome.retry_after_s or 1)
        return {}
    results = Results(meter, call.session.key, call.wanted.action, Retry(), call.wanted.endpoint.timeout_s)
    results.record(replace(dispatch, reply=None), may_resend_later=True)  # the batch stores its replies together
    if effect.state == EffectState.UNKNOWN:
        return {}
    kept = {"status": reply.status, "headers": dict(reply.headers), "body": reply.body} if reply else {}
    return kept | ({"answered_in": call.session.start} if isinstance(outcome, Succeeded | Settling) else {})


def _answer(call: Call, dispatch: Dispatch) -> Answer | Wait:
    outcome = dispatch.outcome
    if isinstance(outcome, Redefined):
        return call.session.note_redefined(call.wanted.endpoint.name, outcome)
    if dispatch.effect.state == EffectState.UNKNOWN:
        return Wait(WHILE_OPEN_S)
    if dispatch.reply:
        return Answer.of("sent", dispatch.reply)
    if isinstance(outcome, Succeeded | Settling):
        return Answer.of("sent", call.worded(outcome.result))
    return _not_sent(getattr(outcome, "cause", ""), may_pass=isinstance(outcome, RateLimited | Unreached))


def follow(call: Call, index: int) -> Answer | Wait:
    """Read how a call stands that this request has sent, and that a worker has taken over."""
    with call.session.transaction("follow"):
        [step] = step_by_id(call.wanted.step_id)
        [now] = standing_of(step, [index])
        if now.reason == Reason.NEEDS_PERSON:
            return in_doubt(now.error)
        if now.state in (EffectState.SENDING, EffectState.UNKNOWN):
            return Wait(WHILE_OPEN_S)
        row, start = step.calls.get(index=index), call.session.start
        if happened := now.state in (EffectState.SUCCEEDED, EffectState.SETTLING):
            step.calls.filter(pk=row.pk, answered_in__lt=start).update(answered_in=start, key=call.key)
        return Answer.of("sent", call.kept_reply(row)) if happened or row.status else _not_sent(now.error)


def _not_sent(cause: str, *, may_pass: bool = False) -> Answer:
    return error("refused", 502 if may_pass else 403, "not_sent", f"{cause} The call did nothing.".strip())
