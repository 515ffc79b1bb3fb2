"""The effects that a dispatcher could send next, read ahead and checked against their seals outside any transaction."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Min
from django.utils import timezone

from engine.actions.protocol import Action
from engine.models import Attempt, Effect, EffectState, Step
from engine.planning.allowances import Allowance
from engine.sealing.keys import MasterKey
from engine.store.frozen import FrozenEffect, check_seals, load, pending_chunks
from engine.store.rows import Prepared
from engine.worker.dispatch.retry_policy import History
from engine.worker.dispatch.senders import Dispatch, Operation

_READ_AHEAD = 1_000
_DUE_AHEAD = 256
_any_waiting = Prepared(
    lambda step_id: Effect.objects.filter(step=step_id, due_at__isnull=False).order_by("due_at").values_list("id")[:1]
)


def histories(step: Step, effect_ids: Sequence[int]) -> dict[int, History]:
    drawn: defaultdict[int, list[tuple[str, datetime]]] = defaultdict(list)
    attempts = Attempt.objects.filter(step=step, effect_id__in=effect_ids).order_by("id")
    for effect_id, kind, at in attempts.values_list("effect_id", "budget", "at"):
        drawn[effect_id or 0].append((kind, at))
    return {effect_id: History.of(drawn[effect_id]) for effect_id in effect_ids}


class Backlog:
    """Effects ready to claim. `due` have been tried before and their time has come; `fresh` were never tried."""

    def __init__(self, key: MasterKey, step: Step, action: Action, allowance: Allowance) -> None:
        self._key, self._step, self._action, self._allowance = key, step, action, allowance
        self._chunks: Iterator[list[FrozenEffect]] | None = pending_chunks(
            step, _READ_AHEAD, action=action.id, due_at__isnull=True
        )
        if step.is_entry:  # a program's write leaves only when the program asks for it
            self._chunks = None
        self._lookups_out: set[int] = set()
        self.fresh: deque[Dispatch] = deque()
        self.due: deque[Dispatch] = deque()
        self.next_due: datetime | None = None
        self.troubled = 0  # effects that came back badly and are not finished yet
        self.stale = True

    def refill(self, *, may_send: bool) -> None:
        while may_send and self._chunks and len(self.fresh) < _READ_AHEAD // 2:
            chunk = next(self._chunks, None)
            items = self._allowance.items if self._action.writes else None
            if chunk is None or (items is not None and (not items or chunk[0].index > items[-1][1])):
                self._chunks = None
            else:
                self.fresh.extend(Dispatch(e) for e in check_seals(self._key, self._step, chunk) if self._covers(e))
        if not may_send:
            self.due = deque(dispatch for dispatch in self.due if dispatch.operation is not Operation.SEND)
        if self.stale or (not self.due and self.next_due and self.next_due <= timezone.now()):
            self._read_due(may_send)

    def _covers(self, effect: FrozenEffect) -> bool:
        return not effect.writes or self._allowance.covers(effect.index)

    def _read_due(self, may_send: bool) -> None:
        self.stale, self.due, self.troubled, self.next_due = False, deque(), 0, None
        if not _any_waiting(self._step.id):
            return
        now, waiting = timezone.now(), self._step.effects.filter(action=self._action.id, due_at__isnull=False)
        waiting = waiting.exclude(id__in=self._lookups_out)
        if not may_send:
            waiting = waiting.exclude(state=EffectState.PENDING)
        self.next_due = waiting.aggregate(first=Min("due_at"))["first"]
        if self.next_due is None:
            return
        self.troubled = waiting.exclude(error="").count()
        ripe = waiting.filter(due_at__lte=now).order_by("due_at", "index")[:_DUE_AHEAD]
        notes = {row[0]: row[1:] for row in ripe.values_list("id", "error", "result")}
        past = histories(self._step, list(notes))
        for effect in check_seals(self._key, self._step, load(waiting.filter(id__in=notes))) if notes else ():
            history, (error, result) = past[effect.id], notes[effect.id]
            dispatch = Dispatch(effect, Operation.SEND, history, effect.state == EffectState.UNKNOWN, error, result)
            if effect.state in (EffectState.SETTLING, EffectState.SUCCEEDED):
                dispatch.operation = Operation.FOLLOW
            elif dispatch.in_doubt and not (
                may_send and history.may_resend(self._action.key_lifetime_s, effect.sent_at, now)
            ):
                dispatch.operation = Operation.LOOK_UP
            self.due.append(dispatch)

    def left(self, dispatch: Dispatch) -> None:
        """Note a lookup that is under way. It leaves the effect's row as it is, so it could be picked twice."""
        if dispatch.operation is not Operation.SEND:
            self._lookups_out.add(dispatch.effect.id)

    def came_back(self, dispatch: Dispatch) -> None:
        self._lookups_out.discard(dispatch.effect.id)
        self.stale = self.stale or dispatch.history is not None or dispatch.effect.state != EffectState.SUCCEEDED
