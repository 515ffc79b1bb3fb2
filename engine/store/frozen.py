"""Frozen effects in memory, and the seal that shows them to be as they were stored."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast

from engine.actions.protocol import Call
from engine.core.data import Json, dumps
from engine.core.errors import BrokenSeal
from engine.core.sizes import Cost, Money, Size
from engine.models import Effect, EffectState, Step
from engine.models.effects import effect_key
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.rows import Prepared

Figures = tuple[int, int, str]  # count, amount, currency

CHUNK = 2_000
_SEALED = ("index", "generation", "identity", "action", "writes", "units", "amount", "currency", "once_key", "args")
_UNSEALED = ("seal", "fingerprint", "lowered_fingerprint", "recipient")
_COLUMNS = ("id", *_SEALED, *_UNSEALED)
_PROGRESS = ("state", "reason", "sent_at", "send_by")
_INSERTED = (*_SEALED, *_UNSEALED, "position", "item", "source", "original", "state", "reason", "error")
INSERTED_COLUMNS = ("step_id", "round", "superseded", "error_code", *_INSERTED)
_inserted_values = attrgetter(*_INSERTED)


@dataclass(slots=True)
class FrozenEffect:
    """One row of the effects table. `args` is its stored text, which is what the seal covers."""

    id: int
    index: int
    generation: int
    identity: str
    action: str
    writes: bool
    units: int
    amount: int
    currency: str
    once_key: str
    args: str
    seal: str = ""
    fingerprint: int | None = None
    lowered_fingerprint: int | None = None
    recipient: str = ""
    state: str = EffectState.PENDING
    reason: str = ""
    sent_at: datetime | None = None
    send_by: datetime | None = None
    booked: Size | None = None
    cost: Cost | None = None  # what a model's call has reserved. It is not stored, so a crash leaves it spent.
    # Only a new effect has these.
    position: int | None = None
    item: str = ""
    source: str | None = None
    original: str | None = None
    recipients: Sequence[str] = ()  # if it has several
    error: str = ""

    @property
    def price(self) -> Size:
        return Size(self.units, {self.currency: self.amount} if self.amount else {})

    @property
    def metered_size(self) -> Size:
        return self.price if self.booked is None else self.booked

    @property
    def figures(self) -> Figures:
        """Its metered size as plain numbers."""
        if self.booked is None:
            return self.units, self.amount, self.currency if self.amount else ""
        currency, amount = next(iter(self.booked.spend.items()), ("", 0))
        return self.booked.count, amount, currency

    def expected_seal(self, key: MasterKey, prefix: str) -> str:
        return key.seal(
            f"{prefix} {self.index} {self.generation} {self.action} {self.writes:d} {self.units} {self.amount} "
            f"{self.currency} {self.once_key}{self.identity} {self.args}"
        )

    def as_new_row(self, step: Step) -> bulk.Row:
        return (step.id, step.round, False, "", *_inserted_values(self))

    def key(self, step: Step) -> str:
        return effect_key(step.run_id, step.position, self.identity or self.index, self.generation)

    def call(self, step: Step, max_count: int | None = None) -> Call:
        return Call(
            key=self.key(step),
            args=json.loads(self.args),
            money=Money(self.amount, self.currency) if self.currency else None,
            first_sent_at=self.sent_at.timestamp() if self.sent_at else 0,
            max_count=max_count,
        )


def original_of(amount: int, args: Json) -> str:
    """Give the text of `Effect.original`."""
    return dumps({"amount": amount, "args": args})


def seal_prefix(step: Step) -> str:
    return f"effect {step.run_id.hex} {step.position}"


def check_seals(key: MasterKey, step: Step, effects: list[FrozenEffect]) -> list[FrozenEffect]:
    prefix = seal_prefix(step)
    for effect in effects:
        if effect.seal != effect.expected_seal(key, prefix):
            raise BrokenSeal(f'item {effect.index} of node "{step.node}" is not as it was frozen')
    return effects


def load(effects: QuerySet[Effect]) -> list[FrozenEffect]:
    """Read a few effects in any state, in list order."""
    found = effects.values_list("id", *_SEALED[:-1], Cast("args", TextField()), *_UNSEALED, *_PROGRESS, "booked")
    rows: list[bulk.Row] = [(*row, None if size is None else Size.from_json(size)) for *row, size in found]
    return sorted((FrozenEffect(*row) for row in rows), key=attrgetter("index"))


@lru_cache(maxsize=256)
def _pending_between(**filters: str | int) -> Prepared[Any]:
    def window(step_id: int, start: int, end: int) -> QuerySet[Effect, Any]:
        pending = Effect.objects.filter(step=step_id, state=EffectState.PENDING, **filters)
        return pending.filter(index__gte=start, index__lt=end).order_by().values_list(*_COLUMNS)

    return Prepared(window)


def pending_chunks(step: Step, size: int = CHUNK, **filters: str | int) -> Iterator[list[FrozenEffect]]:
    """Read a step's pending effects in order. Each query spans a window of indexes, so no plan of it can be slow."""
    start: int | None = 0
    while start is not None:
        rows = bulk.fetch(_pending_between(**filters).statement(step.id, start, start + size), len(_COLUMNS))
        start += size
        if rows:
            yield sorted((FrozenEffect(*row) for row in rows), key=attrgetter("index"))
        if start >= step.list_length:
            return
        if not rows:
            later = step.effects.filter(state=EffectState.PENDING, index__gte=start, **filters)
            start = later.order_by("index").values_list("index", flat=True).first()
