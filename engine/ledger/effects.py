"""The meter: the one place where effects change state, together with everything that must agree with them."""

from collections import Counter, defaultdict
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import QuerySet, Value
from django.utils import timezone

from engine.core.data import dumps, printable
from engine.core.errors import BrokenSeal
from engine.core.sizes import Size, add_spend
from engine.ledger.budgets import Budgets
from engine.ledger.runs import append_event, appending_event
from engine.models import Attempt, Effect, EffectState, OnceKey, Run, Step
from engine.store import bulk, rows
from engine.store.frozen import Figures, FrozenEffect

# The states in which a write counts against its allowance and its budgets.
METERED = frozenset({EffectState.SENDING, EffectState.SETTLING, EffectState.UNKNOWN, EffectState.SUCCEEDED})

_COLUMNS = ("state", "due_at", "sent_at", "send_by", "booked", "error", "result")
_ATTEMPT_COLUMNS = ("step_id", "effect_id", "outcome", "budget", "at", "error")
_INLINE_RESULT = 1_000_000


class Meter:
    """Gathers one transaction's moves for one step. `save` writes them with one meter update and one event."""

    def __init__(self, run: Run, step: Step, pin: int, budgets: Budgets) -> None:
        self.run, self.step, self.pin, self.budgets = run, step, pin, budgets
        self.now = timezone.now()
        self.count, self.spend = step.used.count, Counter(step.used.spend)
        self._spent: Counter[str] = Counter()
        self._tally: Counter[str] = Counter(step.tally)
        self._rows: list[bulk.Row] = []
        self._attempts: list[bulk.Row] = []
        self._large_results: dict[int, str] = {}
        self._freed_once_keys: list[int] = []
        self._moves: defaultdict[str, list[list[Any]]] = defaultdict(list)
        self._moment = cache(bulk.moment)

    @classmethod
    def without_budgets(cls, run: Run, step: Step) -> "Meter":
        """For moves that neither take a reservation nor give one back."""
        return cls(run, step, run.pins.count(), Budgets(run, [], {}))

    def move(
        self,
        effect: FrozenEffect,
        state: str,
        *,
        due_at: datetime | None = None,
        error: str = "",
        result: Any = None,
        booked: Size | None = None,
    ) -> None:
        """`booked` replaces the effect's price for as long as it is metered."""
        was, before = effect.state, effect.figures
        if state in METERED:
            effect.sent_at = effect.sent_at or self.now
            if booked is not None:
                effect.booked = None if booked == effect.price else booked
        if effect.writes:
            self._account(effect, was, before, state)
        if state not in METERED:
            effect.booked = None
            if state == EffectState.PENDING:
                effect.sent_at = effect.send_by = None
            if effect.once_key and was in METERED:
                self._freed_once_keys.append(effect.id)
        effect.state = state
        text = None if result is None else _result_text(result)
        if text and len(text) > _INLINE_RESULT:
            self._large_results[effect.id], text = text, None
        times = self._moment(due_at), self._moment(effect.sent_at), self._moment(effect.send_by)
        size = None if effect.booked is None else dumps(effect.booked.to_json())
        self._rows.append((effect.id, was, state, *times, size, error and printable(error), text))

    def _account(self, effect: FrozenEffect, was: str, before: Figures, state: str) -> None:
        after = _, amount, currency = effect.figures
        if was != state:
            self._tally[was] -= 1
            self._tally[state] += 1
            self._moves[state].append([effect.index, effect.generation, *after])
        if state == EffectState.SUCCEEDED:
            self._spent[currency] += amount
        if before != after or (was in METERED) != (state in METERED):
            if was in METERED:
                self._book(effect, before, -1)
            if state in METERED:
                self._book(effect, after, 1)

    def _book(self, effect: FrozenEffect, figures: Figures, sign: int) -> None:
        count, amount, currency = figures
        self.count += sign * count
        self.spend[currency] += sign * amount
        if self.budgets.locked and effect.sent_at:
            self.budgets.book(Size(sign * count, {currency: sign * amount}), effect.sent_at)

    def attempt(self, effect: FrozenEffect, outcome: str, budget: str = "", error: str = "") -> None:
        row = (self.step.id, effect.id, outcome, budget, self._moment(self.now), error and printable(error))
        self._attempts.append(row)

    def save(self) -> None:
        if not self._rows:
            return
        step = self.step
        step.tally, step.spent = dict(+self._tally), add_spend(step.spent, self._spent)
        step.metered = Size(self.count, dict(+self.spend)).to_json()
        also = [rows.saving(step, "tally", "spent", "metered", "recent")]
        if self._attempts:
            also.append(bulk.inserting(Attempt, _ATTEMPT_COLUMNS, self._attempts))
        if self._moves:
            moved = {"node": step.node, "pin": self.pin, "moves": dict(self._moves)}
            also += appending_event(self.run, "effects.moved", self.now, moved)
        effects, *_ = rows.run(bulk.transition(Effect, _COLUMNS, self._rows), *also)
        if effects.changed != len(self._rows):
            raise BrokenSeal(f'effects of node "{step.node}" were changed from outside the engine')
        for effect_id, text in self._large_results.items():
            Effect.objects.filter(id=effect_id).update(result=Value(text))
        if self._freed_once_keys:
            OnceKey.objects.filter(effect_id__in=self._freed_once_keys).delete()
        self.budgets.save()


def _result_text(result: Any) -> str:
    """A success is recorded even when its result is not JSON."""
    try:
        return dumps(result)
    except (TypeError, ValueError, RecursionError):
        return dumps({"unreadable": printable(repr(result))})


SKIP_CHUNK = 20_000


def skip_pending(run: Run, step: Step, effects: QuerySet[Effect], why: str) -> int:
    """Skip one chunk of pending effects, which hold no reservation. Returns how many: fewer than a chunk is all."""
    chunk = effects.filter(state=EffectState.PENDING).order_by("index").values("id")[:SKIP_CHUNK]
    found = bulk.select(Effect.objects.filter(id__in=chunk), ["writes"])
    if found:
        Effect.objects.filter(id__in=chunk).update(state=EffectState.SKIPPED, due_at=None, error=why)
    if writes := sum(bool(writes) for (writes,) in found):
        retally(step, {EffectState.PENDING: -writes, EffectState.SKIPPED: writes})
        append_event(run, "effects.skipped", node=step.node, count=writes, why=why)
    return len(found)


def retally(step: Step, changes: dict[str, int]) -> None:
    tally = Counter[str](step.tally)
    tally.update(changes)
    step.tally = dict(+tally)
    step.save(update_fields=["tally"])
