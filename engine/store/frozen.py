"""Frozen effects in memory, and the seal that shows them to be as they were stored."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from django.db.models import QuerySet

from engine.actions.protocol import Call
from engine.core.errors import BrokenSeal
from engine.core.sizes import Money, Size
from engine.models import Effect, EffectState, Step
from engine.models.effects import effect_key
from engine.sealing.keys import MasterKey
from engine.store import bulk

Figures = tuple[int, int, str]  # count, amount, currency

CHUNK = 2_000
_SEALED = ("index", "generation", "action", "writes", "units", "amount", "currency", "once_key", "args")
_COLUMNS = ("id", *_SEALED, "seal")
INSERTED_COLUMNS = ("step_id", *_SEALED, "seal", "recipient", "state", "superseded", "error")
_sealed_values = attrgetter(*_SEALED)


@dataclass(slots=True)
class FrozenEffect:
    """One row of the effects table. `args` is its stored text, which is what the seal covers."""

    id: int
    index: int
    generation: int
    action: str
    writes: bool
    units: int
    amount: int
    currency: str
    once_key: str
    args: str
    seal: str = ""
    state: str = EffectState.PENDING
    sent_at: datetime | None = None
    send_by: datetime | None = None
    booked: Size | None = None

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
            f"{self.currency} {self.once_key} {self.args}"
        )

    def as_new_row(self, step: Step, recipient: str) -> bulk.Row:
        return (step.id, *_sealed_values(self), self.seal, recipient, EffectState.PENDING.value, False, "")

    def key(self, step: Step) -> str:
        return effect_key(step.run_id, step.position, self.index, self.generation)

    def call(self, step: Step, max_count: int | None = None) -> Call:
        return Call(
            key=self.key(step),
            args=json.loads(self.args),
            money=Money(self.amount, self.currency) if self.currency else None,
            first_sent_at=self.sent_at.timestamp() if self.sent_at else 0,
            max_count=max_count,
        )


def seal_prefix(step: Step) -> str:
    return f"effect {step.run_id.hex} {step.position}"


def check_seals(key: MasterKey, step: Step, effects: list[FrozenEffect]) -> list[FrozenEffect]:
    prefix = seal_prefix(step)
    for effect in effects:
        if effect.seal != effect.expected_seal(key, prefix):
            raise BrokenSeal(f'item {effect.index} of node "{step.node}" is not as it was frozen')
    return effects


def load(effects: QuerySet[Effect]) -> list[FrozenEffect]:
    """A few effects in any state, in list order."""
    rows = {row[0]: FrozenEffect(*row) for row in bulk.select(effects, _COLUMNS)}
    states = Effect.objects.filter(id__in=rows).values_list("id", "state", "sent_at", "send_by", "booked")
    for effect_id, state, sent_at, send_by, booked in states if rows else ():
        row = rows[effect_id]
        row.state, row.sent_at, row.send_by = state, sent_at, send_by
        row.booked = None if booked is None else Size.from_json(booked)
    return sorted(rows.values(), key=attrgetter("index"))


def pending_chunks(step: Step, size: int = CHUNK, **filters: object) -> Iterator[list[FrozenEffect]]:
    """A step's pending effects in list order. Each query spans a window of indexes, so no plan of it can be slow."""
    pending = step.effects.filter(state=EffectState.PENDING, **filters)
    start = pending.order_by("index").values_list("index", flat=True).first()
    while start is not None:
        rows = bulk.select(pending.filter(index__gte=start, index__lt=start + size), _COLUMNS)
        start += size
        if rows:
            yield sorted((FrozenEffect(*row) for row in rows), key=attrgetter("index"))
        else:
            start = pending.filter(index__gte=start).order_by("index").values_list("index", flat=True).first()
        if start is not None and start >= step.list_length:
            return
