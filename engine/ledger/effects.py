"""Add effects and change their states, together with the meter, budgets, `once_key`s and events."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from django.db import connection
from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from engine.actions.protocol import Succeeded
from engine.core.data import dumps, printable
from engine.core.errors import BrokenSeal
from engine.core.sizes import Size, add_spend
from engine.ledger import states
from engine.ledger.budgets import Budgets, model_draw
from engine.ledger.once_keys import KeyClaims
from engine.ledger.runs import append_event, appending_event
from engine.models import Attempt, Budget, Effect, EffectState, OnceKey, Reason, Run, Step
from engine.models.effects import METERED
from engine.models.fields import JsonText
from engine.planning.gate import SpendLimit
from engine.store import bulk, rows
from engine.store.frozen import INSERTED_COLUMNS, Figures, FrozenEffect, original_of
from engine.store.pins import VerifiedPin
from engine.store.prices import cost_in
from engine.store.repeats import RepeatCheck
from engine.store.search import indexing_recipients, provider_id_in

SKIP_CHUNK = 20_000
FIRST_BOUNCE_CHECK = timedelta(days=1)
_KEPT = ("provider_id",)  # a refund that has bounced is still found by its id
_COLUMNS = ("state", "reason", "booked", "error", "error_code", "refusal", "result", *_KEPT, "due_at", "send_by")
_STAMPED = (*_COLUMNS, "sent_at")
_FEW_MOVES = 16
_ATTEMPT_COLUMNS = ("step_id", "effect_id", "outcome", "budget", "at", "error")
_INLINE_RESULT = 1_000_000


class Refusal(NamedTuple):
    """Why there is no reservation. After `once_key` the effect has been skipped, failed or told to wait."""

    by: Literal["pin", "budget", "once_key", "repeat"]
    budget: Budget | None = None


class Meter:
    """Gathers one transaction's moves for one step. `save` writes them with one meter update and one event.

    Without a pin and budgets it serves only for moves that neither take a reservation nor give one back.
    """

    def __init__(self, run: Run, step: Step, pin: VerifiedPin | None = None, budgets: Budgets | None = None) -> None:
        self.run, self.step, self.pin, self.budgets = run, step, pin, budgets or Budgets(run, [])
        self.now = timezone.now()
        self.count, self.spend = step.used.count, Counter(step.used.spend)
        self._spent: Counter[str] = Counter()
        self._tally: Counter[str] = Counter(step.tally)
        self._rows: list[bulk.Row] = []
        self._attempts: list[bulk.Row] = []
        self._large_results: dict[int, str] = {}
        self._keys, self.repeats = KeyClaims(run.id), RepeatCheck(run)
        self._freed_keys: list[int] = []
        self._moves: defaultdict[str, list[list[Any]]] = defaultdict(list)

    def read_ahead(self, effects: Sequence[FrozenEffect]) -> None:
        """Read in bulk what other runs have done that bears on these effects. Rivals take turns at the connection."""
        self._keys.read_ahead(effects)
        self.repeats.read_ahead(effects)
        if self.budgets.locked:
            self.budgets.read_ahead(self.step, [each for each in effects if each.writes])

    def reserve(
        self, effect: FrozenEffect, limit: SpendLimit, *, at_least: int | None = None, result: Any = None
    ) -> Refusal | None:
        """Mark an effect as sending, if its `once_key`, the pin and every budget allow, and it is no repeat.

        No call leaves another way. One that is in doubt or settling has its reservation already. One whose count shows
        only as it runs needs room for `at_least` that many, and reserves all the count that is left.
        """
        fresh, booked = effect.state == EffectState.PENDING, None
        if effect.writes and self.pin and self.pin.is_early(self.now):
            return Refusal("pin")
        if fresh and effect.once_key and self._turn_away(effect):
            return Refusal("once_key")
        if fresh and effect.writes:
            count = effect.units if at_least is None else at_least
            if self.pin is None or not self._fits_pin(self.pin, effect, count, limit):
                return Refusal("pin")
            if self.repeats.is_repeat(effect) and not self.pin.allowance(self.step.node).may_repeat(effect.index):
                return Refusal("repeat")
            needed = count, effect.amount, effect.currency
            draw = self.budgets.draw_of(self.step, effect, needed) if self.budgets.locked else None
            if draw and (budget := self.budgets.lacking(draw)):
                return Refusal("budget", budget)
            if at_least is not None:
                left = self.budgets.counts_left(draw) if draw else ()
                count = min([self.pin.allowance(self.step.node).size.count - self.count, *left])
                booked = Size(count, effect.price.spend)
        if fresh and effect.cost and self.budgets.locked and (budget := self.budgets.lacking(model_draw(effect.cost))):
            return Refusal("budget", budget)
        if fresh and effect.once_key:
            self._keys.take(effect)
        self._apply(effect, EffectState.SENDING, result=result, booked=booked)
        return None

    def _fits_pin(self, pin: VerifiedPin, effect: FrozenEffect, count: int, limit: SpendLimit) -> bool:
        if self.now >= pin.expires_at:
            return False
        allowance, currency, amount = pin.allowance(self.step.node), effect.currency, effect.amount
        if not allowance.covers(effect.index) or self.count + count > allowance.size.count:
            return False
        if not amount:
            return True
        hard = limit.left(currency, self.spend)
        return (
            self.spend[currency] + amount <= allowance.size.spend.get(currency, 0)
            and (allowance.largest is None or amount <= allowance.largest.get(currency, 0))
            and amount <= allowance.amounts.get(effect.index, amount)
            and (hard is None or amount <= hard)
        )

    def _turn_away(self, effect: FrozenEffect) -> bool:
        self._keys.read_ahead([effect])
        if not (rival := self._keys.rival(effect)):
            return False
        if (owner := rival[1]).state == EffectState.SUCCEEDED:
            state, reason, error = self._keys.after_it_was_sent(effect, *rival)
            self._apply(effect, state, reason=reason, error=error)
        else:
            wait = timedelta(seconds=0.5 if owner.state == EffectState.SENDING else 5)
            self._apply(effect, EffectState.PENDING, reason=Reason.KEY_IN_USE, due_at=self.now + wait)
        return True

    def move(self, effect: FrozenEffect, state: str, **facts: Any) -> None:
        """Apply any of an effect's transitions but the one to sending. `facts` are the keywords of `_apply`."""
        if state == EffectState.SENDING:
            raise states.IllegalTransition("only a reservation marks an effect as sending")
        self._apply(effect, state, **facts)

    def succeed(self, effect: FrozenEffect, success: Succeeded) -> None:
        """Record a success. The provider's own figures win over the price, higher or lower."""
        booked, money, count = None, success.booked, success.count
        if effect.booked is not None or count is not None or money not in (None, (effect.amount, effect.currency)):
            spend = effect.price.spend if money is None else {money.currency: money.minor} if money.minor > 0 else {}
            booked = Size(effect.units if count is None else count, spend)
        reason = Reason.MAY_BOUNCE if success.may_bounce else ""
        self._apply(effect, EffectState.SUCCEEDED, reason=reason, result=success.result, booked=booked)

    def _apply(
        self,
        effect: FrozenEffect,
        state: str,
        *,
        reason: str = "",
        due_at: datetime | None = None,
        error: str = "",
        code: str = "",
        message: str = "",
        result: Any = None,
        booked: Size | None = None,  # replaces the effect's price for as long as it is metered
    ) -> None:
        was, before = effect.state, effect.figures
        states.check(states.EFFECT, was, state)
        if state in METERED:
            effect.sent_at = effect.sent_at or self.now
            if booked is not None:
                effect.booked = None if booked == effect.price else booked
        if effect.writes:
            self._account(effect, was, before, state)
        if effect.cost:
            self._account_cost(effect, state, result)
        if state not in METERED:
            effect.booked = None
            if state == EffectState.PENDING:
                effect.sent_at = effect.send_by = None
            if effect.once_key and was in METERED:
                self._freed_keys.append(effect.id)
        if reason == Reason.MAY_BOUNCE and was != state:
            self.step.bounce_check_at = self.step.bounce_check_at or self.now + FIRST_BOUNCE_CHECK
        effect.state, effect.reason = state, reason
        text = None if result is None else _result_text(result)
        if text and len(text) > _INLINE_RESULT:
            self._large_results[effect.id], text = text, None
        times = bulk.moment(due_at), bulk.moment(effect.send_by), bulk.moment(effect.sent_at)
        size = None if effect.booked is None else dumps(effect.booked.to_json())
        error, code = error and printable(error), code and printable(code, 100)
        provider_id = provider_id_in(result) if result and effect.writes else None
        refusal = printable(message) if message and reason == Reason.REFUSED else None
        self._rows.append((effect.id, was, state, reason, size, error, code, refusal, text, provider_id, *times))

    def _account(self, effect: FrozenEffect, was: str, before: Figures, state: str) -> None:
        after = _, amount, currency = effect.figures
        if was != state:
            self._tally[was] -= 1
            self._tally[state] += 1
            bounced = was == EffectState.SUCCEEDED
            self._moves["bounced" if bounced else state].append([effect.index, effect.generation, *after])
            if bounced or state == EffectState.SUCCEEDED:
                self._spent[currency] += -amount if bounced else amount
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
            self.budgets.book(self.budgets.draw_of(self.step, effect, figures), sign, effect.sent_at)

    def _account_cost(self, effect: FrozenEffect, state: str, result: Any) -> None:
        """Reserve the most that a model's call can cost, and settle at what its server reports, if it does."""
        reserved, reported = effect.cost, cost_in(result.get("cost") if isinstance(result, dict) else None)
        effect.cost = reserved if state == EffectState.SENDING else None
        if not (reserved and effect.sent_at and self.budgets.locked):
            return
        if state == EffectState.SENDING:
            self.budgets.book(model_draw(reserved), 1, effect.sent_at)
        elif state not in METERED or reported.currency:
            self.budgets.book(model_draw(reserved), -1, effect.sent_at)
            if reported.currency:
                self.budgets.book(model_draw(reported), 1, effect.sent_at)

    def attempt(self, effect: FrozenEffect, outcome: str, budget: str = "", error: str = "") -> None:
        row = (self.step.id, effect.id, outcome, budget, bulk.moment(self.now), error and printable(error))
        self._attempts.append(row)

    def save(self, *others: rows.Statement) -> None:
        """Write the moves. The caller's `others` go in the same round trip."""
        if not self._rows:
            rows.run(*others)
            return
        step = self.step
        step.tally, step.spent = dict(+self._tally), add_spend(step.spent, self._spent)
        step.metered = Size(self.count, dict(+self.spend)).to_json()
        also = [rows.saving(step, "tally", "spent", "metered", "recent", "bounce_check_at")]
        also += [*self.budgets.saving(), *others]
        if self._attempts:
            also.append(bulk.inserting(Attempt, _ATTEMPT_COLUMNS, self._attempts))
        if self._keys.taken:
            also.append(bulk.inserting(OnceKey, ("digest", "effect_id", "args_digest"), self._keys.taken))
        if self._moves:
            pin = self.pin.number if self.pin else self.run.pins.count()
            moved = {"node": step.node, "pin": pin, "moves": dict(self._moves)}
            also += appending_event(self.run, "effects.moved", self.now, moved)
        moves = _moving(self._rows)
        changed = sum(answer.changed for answer in rows.run(*moves, *also)[: len(moves)])
        if changed != len(self._rows):
            raise BrokenSeal(f'effects of node "{step.node}" were changed from outside the engine')
        for effect_id, text in self._large_results.items():
            Effect.objects.filter(id=effect_id).update(result=Value(text))
        if self._freed_keys:
            OnceKey.objects.filter(effect_id__in=self._freed_keys).delete()


def _moving(moves: list[bulk.Row]) -> list[rows.Statement]:
    """Build the updates of effects. SQLite rewrites an index whose column is set, so many spare `sent_at`."""
    if len(moves) <= _FEW_MOVES or connection.vendor != "sqlite":
        return [bulk.transition(Effect, _STAMPED, moves, _KEPT)]
    by_columns = defaultdict[tuple[str, ...], list[bulk.Row]](list)
    for move in moves:
        by_columns[_STAMPED if EffectState.PENDING in move[1:3] else _COLUMNS].append(move)
    return [bulk.transition(Effect, columns, some, _KEPT) for columns, some in by_columns.items()]


def _result_text(result: Any) -> str:
    try:
        return dumps(result)
    except (TypeError, ValueError, RecursionError):  # a success is recorded all the same
        return dumps({"unreadable": printable(repr(result))})


def add_effects(run: Run, step: Step, effects: Sequence[FrozenEffect], saving: Sequence[str] = ()) -> None:
    """Store new effects: pending, or skipped if they have a reason. A later generation supersedes its forerunner.

    The step's fields in `saving` are stored with its tally.
    """
    change, keys = Counter[str](), KeyClaims(run.id)
    keys.read_ahead(effects)
    if renewed := [effect.index for effect in effects if effect.generation]:
        earlier = step.effects.filter(index__in=renewed, superseded=False)
        change.subtract(state for (state,) in bulk.select(earlier.filter(writes=True), ["state"]))
        earlier.update(superseded=True)  # the database refuses this for one that was sent
    for effect in effects:
        if effect.reason:
            effect.state, effect.error = EffectState.SKIPPED, effect.error or str(Reason(effect.reason).label)
        elif effect.once_key and (rival := keys.rival(effect)) and rival[1].state == EffectState.SUCCEEDED:
            effect.state, effect.reason, effect.error = keys.after_it_was_sent(effect, *rival)
        change[effect.state] += effect.writes
    inserting = bulk.inserting(Effect, INSERTED_COLUMNS, [effect.as_new_row(step) for effect in effects])
    rows.run(inserting, *indexing_recipients(step, effects), _retallying(step, change, *saving))


def skip_pending(run: Run, step: Step, effects: QuerySet[Effect], reason: Reason, why: str = "") -> int:
    """Skip one chunk of pending effects, which hold no reservation. Return how many: fewer than a chunk is all."""
    chunk = Effect.objects.filter(id__in=effects.filter(state=EffectState.PENDING).order_by("index")[:SKIP_CHUNK])
    found, why = bulk.select(chunk, ["writes"]), why or str(reason.label)
    if found:
        chunk.update(state=EffectState.SKIPPED, reason=reason, due_at=None, error=why, error_code="")
    if writes := sum(bool(writes) for (writes,) in found):
        step.left_out += writes if reason == Reason.LEFT_OUT else 0
        rows.run(_retallying(step, Counter({EffectState.PENDING: -writes, EffectState.SKIPPED: writes})))
        append_event(run, "effects.skipped", node=step.node, count=writes, reason=str(reason), why=why)
    return len(found)


def lower_effects(run: Run, step: Step, pairs: Sequence[tuple[FrozenEffect, FrozenEffect]]) -> bool:
    """Give pending effects the lower amounts of their pairs. False if one has moved on, and then nothing may commit.

    Each keeps its key, so a provider that has seen the higher amount refuses the lower one.
    """
    for before, after in pairs:
        waiting = Effect.objects.filter(id=before.id, state=EffectState.PENDING, seal=before.seal)
        original = Coalesce(
            "original", Value(original_of(before.amount, json.loads(before.args))), output_field=JsonText()
        )
        less = {"amount": after.amount, "args": Value(after.args), "lowered_fingerprint": after.lowered_fingerprint}
        if not waiting.update(**less, seal=after.seal, original=original):
            return False
    lowered = [[before.index, before.amount, after.amount, after.currency] for before, after in pairs]
    append_event(run, "effects.lowered", node=step.node, items=lowered)
    return True


def leave_to_a_person(effects: QuerySet[Effect]) -> None:
    """Stop resending and looking up those of these effects that are in doubt."""
    effects.filter(state=EffectState.UNKNOWN).update(reason=Reason.NEEDS_PERSON, due_at=None)


def discard_steps(run: Run, commit: Callable[[], AbstractContextManager[object]]) -> None:
    """Delete the steps and effects of a run that has no pin, and so has sent nothing."""
    while True:
        with commit():  # nothing refers to these effects, so they go without the ORM loading each
            chunk = Effect.objects.filter(id__in=run.effects.filter(sent_at=None).values("id")[:SKIP_CHUNK])
            if not chunk._raw_delete(chunk.db):
                run.steps.all().delete()
                return


def _retallying(step: Step, change: Counter[str], *also: str) -> rows.Statement:
    change.update(step.tally)
    step.tally = dict(+change)
    return rows.saving(step, "tally", "left_out", *also)
