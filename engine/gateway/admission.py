"""A call's first transaction: answer it from the record, list it, refuse it or reserve it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from engine.actions.protocol import ActionClass
from engine.core import limits
from engine.core.sizes import Cost
from engine.gateway.answers import Answer, Answered, at_its_limit, refusal, still_open
from engine.gateway.calls import WHILE_OPEN_S, Batch, Call, Ticket, batch_of
from engine.gateway.gate import LEFT_OUT, ask_about_budgets, ask_about_repeat, claim_room, pass_gate, pass_model_gate
from engine.gateway.matching import MADE_UP_ID, Earlier, Match, find_earlier, find_listed, made_up_id
from engine.gateway.queries import calls_like, read_ids, saving_call, sent_before
from engine.gateway.rate_limit import Slots, Wait
from engine.ledger.effects import skip_pending
from engine.models import EffectState, ProgramCall, Reason
from engine.models.effects import LEFT_UNSENT, Kind
from engine.planning.plan import Item
from engine.store import rows
from engine.store.frozen import FrozenEffect, check_seals, load
from engine.worker.dispatch import breaker
from engine.worker.dispatch.senders import Dispatch

_SEND_WINDOW_S = 5
_FOR_A_REPLAY_S = 2.0
_MAY_PASS = (Kind.RATE_LIMIT, Kind.UNREACHED)


class _NotTogether(Exception):
    """A call of a batch does not fit. Each is then tried alone, so that a request is about one call and comes last."""


@dataclass
class _Cleared:
    """A call that has its effect and its turn, and goes to the gate."""

    call: Call
    effect: FrozenEffect
    row: ProgramCall
    reworded: bool
    not_before: float


def admit(calls: Sequence[Call], slots: Slots, attended: Collection[tuple[int, int]]) -> list[Ticket | Answer | Wait]:
    """Admit calls of one group, in order. It runs under the run's lock, so racing batches take turns."""
    like = calls_like(calls[0].wanted.step_id, [call.content for call in calls], [c.key for c in calls if c.key])
    with batch_of(calls[0], slots, "admit", like) as batch:
        batch.session.check_current(batch.lane.limiter.changed)
        matches = find_earlier(batch.step, calls, batch.found[0].found, attended)
        return _Admission(batch, matches).run(calls)


class _Admission:
    def __init__(self, batch: Batch, matches: list[Match]) -> None:
        self._batch, self._session, self._step, self._matches = batch, batch.session, batch.step, matches
        self._listed = self._session.node_plan(self._step).listed is not None and not self._session.rehearsing
        self._rows: dict[int, ProgramCall] = {}
        self._effects: dict[int, FrozenEffect] = {}
        self._new: list[tuple[FrozenEffect, Item]] = []
        self._to_save: list[ProgramCall] = []
        self._read([match.earlier for match in matches if match.earlier])

    def run(self, calls: Sequence[Call]) -> list[Ticket | Answer | Wait]:
        session, step = self._session, self._step
        sorted_out = [self._sort_out(call, match) for call, match in zip(calls, self._matches, strict=True)]
        if self._new:
            effects, items = zip(*self._new, strict=True)
            session.freezer(step, calls[0].wanted.action).store(effects, items if session.rehearsing else ())
            read_ids(step, effects)
        cleared = [each.effect for each in sorted_out if isinstance(each, _Cleared)]
        try:
            if cleared and cleared[0].writes:
                claim_room(session, step)
                self._batch.meter.read_ahead(cleared)
            results = [self._reserve(each) if isinstance(each, _Cleared) else each for each in sorted_out]
        except Answered as refused:
            if len(calls) > 1:
                raise _NotTogether from None
            rows.run(*map(saving_call, self._to_save))
            return [refused.answer]
        self._batch.meter.save(*map(saving_call, self._to_save), *self._batch.lane.saving())
        return results

    def _read(self, earlier: Sequence[Earlier]) -> None:
        """Read the rows of earlier calls, and the effects of those that may be sent now."""
        if earlier:
            self._rows |= {row.index: row for row in self._step.calls.filter(index__in=[e.number for e in earlier])}
        if unsent := [
            each.number for each in earlier if each.state not in (EffectState.SUCCEEDED, EffectState.SETTLING)
        ]:
            current = load(self._step.effects.filter(index__in=unsent, superseded=False))
            self._effects |= {effect.index: effect for effect in check_seals(self._session.key, self._step, current)}

    def _sort_out(self, call: Call, match: Match) -> _Cleared | Answer | Wait:
        """Do all that comes before the gate. Nothing here opens a request, so a refusal leaves the others alone."""
        try:
            if match.key_is_taken:
                raise refusal("idempotency_key", "This Idempotency-Key was used for another call.")
            if match.earlier and (known := self._from_the_record(call, match.earlier)):
                return known
            self._check_allowed(call)
            if not self._session.rehearsing:
                return self._clear(call, match)
            self._session.check_may_call(writes=True)
            return self._rehearse(call, self._effect(call, match)[1])
        except Answered as refused:
            return refused.answer

    def _from_the_record(self, call: Call, earlier: Earlier) -> Answer | Wait | None:
        if earlier.state in (EffectState.SUCCEEDED, EffectState.SETTLING):
            if (row := self._rows[earlier.number]).answered_in < self._session.start:
                row.answered_in, row.key = self._session.start, call.key
                self._to_save.append(row)
            return Answer.of("replayed", call.kept_reply(row))
        if earlier.reason == Reason.NEEDS_PERSON:
            raise refusal("unknown_outcome", "An equal call may or may not have happened, and people must say which.")
        if earlier.state in (EffectState.SENDING, EffectState.UNKNOWN):
            if time.monotonic() + WHILE_OPEN_S >= call.give_up_at:
                raise still_open()
            return Wait(WHILE_OPEN_S)
        if earlier.state == EffectState.SKIPPED or earlier.error_code == LEFT_UNSENT:
            raise refusal("left_out", LEFT_OUT)
        if earlier.state == EffectState.FAILED and earlier.same_key and earlier.error_code not in _MAY_PASS:
            row = self._rows[earlier.number]
            if row.status and row.sent_in == self._session.start:
                return Answer.of("replayed", call.kept_reply(row))
        return None

    def _check_allowed(self, call: Call) -> None:
        step, action = self._step, call.wanted.action
        allowed = self._session.entries[step.id].capabilities
        by_path = action.provider == "http" and allowed.egress_hosts is not None
        if (action.action_class == ActionClass.IRREVERSIBLE and not allowed.allow_irreversible) or not (
            allowed.providers is None or by_path or not action.writes or action.provider.lower() in allowed.providers
        ):
            raise refusal("not_allowed", f"The workflow's capabilities rule out {action.id}.")
        argument_bytes = step.argument_bytes + sum(len(effect.args) for effect, _ in self._new)
        if argument_bytes > limits.RUN_ARGUMENT_BYTES or step.list_length >= limits.FAN_OUT_ITEMS:
            raise refusal("too_large", "The program has made as many calls as one run can hold.")

    def _clear(self, call: Call, match: Match) -> _Cleared | Wait:
        """Give a call its turn and its effect, unless something stands in its way for now."""
        wanted, lane = call.wanted, self._batch.lane
        try:
            self._check_may_send(call)
            reworded = self._may_be_reworded(call, match)
            if wait := reworded if isinstance(reworded, Wait) else lane.must_wait():
                if time.monotonic() + wait.seconds >= call.give_up_at:
                    raise at_its_limit(wanted.endpoint.name, wait.seconds)
                return wait
        except Answered:
            if wanted.action.writes:
                self._note_refused(call, match)
            raise
        effect, row = self._effect(call, match)
        row.sent_in, row.status, row.body = self._session.start, None, b""
        return _Cleared(call, effect, row, bool(reworded), lane.take(wanted.action.requests(wanted.item.args)))

    def _check_may_send(self, call: Call) -> None:
        self._session.check_may_call(writes=True)
        if call.wanted.action.writes and self._batch.lane.limiter.halted:
            raise refusal("halted", "An admin has stopped all writes.")
        if breaker.tripped(self._step.recent):
            self._session.wake()
            raise refusal("failures", "Too many of the program's calls have failed. People are asked.")

    def _may_be_reworded(self, call: Call, match: Match) -> bool | Wait:
        """Whether an earlier start sent the same action to the same recipient, so this call may be that one again.

        One that this start has had replayed is accounted for, unless money moves. Another thread of the program may
        be about to ask for it, so the call waits while one is still open, and while replays keep coming.
        """
        session, item = self._session, call.wanted.item
        granted = match.earlier and session.pin.allowance(self._step.node).names(match.earlier.number)
        if session.start == 1 or self._listed or granted or not call.wanted.action.writes:
            return False
        moves_money, now = bool(item.money and item.money.minor), time.monotonic()
        earlier = sent_before(self._step, call.target, session.start, replayed_too=moves_money)
        if moves_money or not (count := earlier.total()):
            return bool(earlier)
        is_open = earlier[EffectState.SENDING] or earlier[EffectState.UNKNOWN]
        if is_open and now + 2 * WHILE_OPEN_S >= call.give_up_at:
            raise refusal("unknown_outcome", "An earlier call to this recipient is still open, and may be this one.")
        if is_open or call.unreplayed is None or count < call.unreplayed[0]:
            call.unreplayed = count, now
        is_over = now + 2 * WHILE_OPEN_S >= min(call.unreplayed[1] + _FOR_A_REPLAY_S, call.give_up_at)
        return is_over or Wait(WHILE_OPEN_S)

    def _note_refused(self, call: Call, match: Match) -> None:
        """Keep a write that was turned away as pending, so that its run cannot succeed without it."""
        if match.earlier is None and not self._listed:
            row = self._effect(call, match)[1]
        elif (index := self._index_of(call, match)) is not None and self._effects[index].state == EffectState.PENDING:
            self._to_save.append(row := self._rows[index])
        else:  # it is on no list, or counts as failed already
            return
        row.sent_in = self._session.start

    def _index_of(self, call: Call, match: Match) -> int | None:
        if match.earlier:
            return match.earlier.number
        if not self._listed:
            return None
        taken = [each.earlier.number for each in self._matches if each.earlier] + [r.index for r in self._to_save]
        if (index := find_listed(self._step, call.wanted.action.id, call.wanted.item.args, taken)) is not None:
            self._read([Earlier(index, EffectState.PENDING, "", "", "")])
        return index

    def _effect(self, call: Call, match: Match) -> tuple[FrozenEffect, ProgramCall]:
        """Find or make the call's pending effect. One that failed, or was listed with a made-up id, is followed."""
        session, step, wanted = self._session, self._step, call.wanted
        index, identity, generation = self._index_of(call, match), f"{call.content[:16]}-{match.equal}", 0
        self._to_save.append(
            row := ProgramCall(step=step, index=step.list_length) if index is None else self._rows[index]
        )
        if index is None:
            step.list_length += 1
        else:
            last = self._effects[index]
            if match.earlier and last.state == EffectState.PENDING:
                return last, row
            if last.state == EffectState.PENDING:
                why = "The real id took the made-up one's place."
                skip_pending(session.run, step, step.effects.filter(id=last.id), Reason.NO_LONGER_WANTED, why)
            identity, generation = last.identity if match.earlier else identity, last.generation + 1
        item = wanted.item._replace(position=row.index)
        effect = session.freezer(step, wanted.action).make(item, row.index, generation, identity, "", None)
        row.content, row.target = call.content, call.target
        row.made_up = session.rehearsing and bool(MADE_UP_ID.search(effect.args))
        self._new.append((effect, item))
        return effect, row

    def _rehearse(self, call: Call, row: ProgramCall) -> Answer:
        args = call.wanted.item.args
        echoed = next((given for name in ("body", "form") if isinstance(given := args.get(name), dict)), args)
        reply = call.worded(echoed | {"id": made_up_id(self._step, row.index)})
        row.key, row.answered_in, row.status, row.body = call.key, self._session.start, reply.status, reply.body
        return Answer.of("rehearsed", reply)

    def _reserve(self, cleared: _Cleared) -> Ticket:
        session, step, meter = self._session, self._step, self._batch.meter
        effect, row, wanted = cleared.effect, cleared.row, cleared.call.wanted
        if wanted.action.writes:
            pass_gate(session, meter, effect, wanted, reworded=cleared.reworded)
        else:
            pass_model_gate(session, step, effect, wanted)
            effect.cost = Cost(wanted.cost, wanted.currency)
        window_s = min(_SEND_WINDOW_S, (session.pin.expires_at - meter.now).total_seconds())
        dispatch = Dispatch(effect, send_by=time.time() + window_s, send_by_monotonic=time.monotonic() + window_s)
        effect.send_by, dispatch.not_before = datetime.fromtimestamp(dispatch.send_by, UTC), cleared.not_before
        if refused := meter.reserve(effect, session.spend_limit(step)):
            if refused.budget:
                ask_about_budgets(session, step)
            if refused.by == "repeat":
                ask_about_repeat(session, step, effect, wanted)
            raise refusal("not_allowed", f"The {refused.by} leaves no room for this call.")
        row.key, row.cost, row.currency = cleared.call.key, row.cost + wanted.cost, wanted.currency
        return Ticket(cleared.call, step, dispatch)
