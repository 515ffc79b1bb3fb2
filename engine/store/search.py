"""Find writes across runs, by a recipient or by the id that the provider gave them."""

from collections.abc import Iterable
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery

from engine.core.data import printable
from engine.models import Effect, Recipient, Step
from engine.store import bulk
from engine.store.frozen import FrozenEffect
from engine.store.rows import Statement

_LONGEST = 200
_ID_FIELDS = ("id", "message_id", "sid", "uuid")


def folded(recipient: str) -> str:
    """Spell a recipient so that neither case nor spacing matters."""
    name = " ".join(recipient.casefold().split())
    return name if len(name) <= _LONGEST and name.isprintable() else printable(name, _LONGEST)


def provider_id_in(result: Any) -> str | None:
    """Find the id of what a write made: at the top of its result, or else under `data`."""
    if not isinstance(result, dict):
        return None
    if type(first := result.get("id")) is str and 0 < len(first) <= _LONGEST and first.isprintable():
        return first  # the usual case, on the path of every send
    for fields in (result, result.get("data")):
        for value in map(fields.get, _ID_FIELDS) if isinstance(fields, dict) else ():
            if isinstance(value, str | int) and not isinstance(value, bool) and value != "":
                return printable(str(value), _LONGEST)
    return None


def indexing_recipients(step: Step, effects: Iterable[FrozenEffect]) -> list[Statement]:
    rows = [
        (name, step.id, effect.index, effect.generation)
        for effect in effects
        if effect.writes
        for name in {folded(each) for each in (effect.recipient, *effect.recipients)}
        if name
    ]
    return [bulk.inserting(Recipient, ("name", "step_id", "index", "generation"), rows)] if rows else []


def find_writes(*texts: str) -> QuerySet[Effect]:
    """Find the writes whose recipient or provider's id is among these. Only its id finds one that a retry replaced."""
    current = Effect.objects.filter(
        step=OuterRef("step"), index=OuterRef("index"), generation=OuterRef("generation"), superseded=False
    )
    named = Recipient.objects.filter(name__in=map(folded, texts)).values(effect=Subquery(current.values("id")))
    ids = [printable(text.strip(), _LONGEST) for text in texts]
    ids += [f"<{each}>" for each in ids]  # a Message-ID has brackets
    made = Effect.objects.filter(provider_id__in=ids).values("id")
    return Effect.objects.filter(id__in=named.union(made, all=True), step__recheck=False, step__run__erased_at=None)
