"""One page of a node's frozen list. A page starts from a row, never an offset, and nothing counts the list."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast, Substr

from engine.core.data import dumps, printable
from engine.core.money import currency_code, format_money
from engine.models import EachItem, Effect, EffectState, HoldState, Step
from engine.workflow.templates import as_text

PAGE = 25
ANSWER_SHOWN = 20_000  # characters
# A label, the columns of the order, and whether it runs backwards. Currencies are never sorted into each other.
SORTS = {
    "list": ("List order", ("index",), False),
    "largest": ("Largest first", ("currency", "amount", "index"), True),
    "smallest": ("Smallest first", ("currency", "amount", "index"), False),
    "recipient": ("Recipient", ("recipient", "index"), False),
}
SHOWN_ELSEWHERE = ("amount", "amount_cents", "currency")
_IN_CENTS = re.compile(r"(?:(.*?)[ _](?:in[ _])?)?cents")


def whole_number(text: str) -> int | None:
    text = text.strip().replace(",", "")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 15 else None


@dataclass(frozen=True)
class ItemQuery:
    search: str = ""
    sort: str = "list"
    state: str = ""
    start: str = ""  # `after:INDEX` or `before:INDEX`

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "ItemQuery":
        sort, state = given.get("sort", ""), given.get("state", "")
        return cls(
            printable(given.get("q", "").strip(), 200),
            sort if sort in SORTS else "list",
            state if state in EffectState.values else "",
            given.get("start") or (given.get("shown", "") if "read" in given or "changes" in given else ""),
        )


@dataclass(frozen=True)
class ItemPage:
    query: ItemQuery
    rows: list[Effect]
    earlier: str
    later: str
    sorts: tuple[tuple[str, str], ...] = tuple((name, label) for name, (label, _, _) in SORTS.items())


def current_items(step: Step) -> QuerySet[Effect]:
    """Return a step's current effects, less a model's calls: those are conversations, which its attempts show."""
    effects = step.effects.filter(superseded=False)
    return effects if step.is_call else effects.filter(writes=True)


def waiting_items(step: Step) -> QuerySet[Effect]:
    waiting = current_items(step).filter(state=EffectState.PENDING, writes=True)
    hold = step.holds.filter(state=HoldState.OPEN).first() if step.is_entry else None
    return waiting if hold is None or hold.call_index is None else waiting.filter(index=hold.call_index)


def page_of(items: QuerySet[Effect], query: ItemQuery) -> ItemPage:
    _, columns, descending = SORTS[query.sort]
    side, _, index = query.start.partition(":")
    position = whole_number(index)
    anchor = None if position is None else items.filter(index=position).values(*columns).first()
    backwards = anchor is not None and side == "before"
    descending ^= backwards

    answer = Substr(Cast("result", TextField()), 1, ANSWER_SHOWN)  # a read may have fetched hundreds of megabytes
    matches = (
        items.defer("result")
        .annotate(answer=answer)
        .order_by(*(f"-{column}" if descending else column for column in columns))
    )
    if query.state:
        matches = matches.filter(state=query.state)
    if query.search:
        matches = matches.filter(_matching(query.search))

    rows: list[Effect] = []
    for stretch in _beyond(anchor, columns, descending):
        rows += matches.filter(stretch)[: PAGE + 1 - len(rows)]
        if len(rows) > PAGE:
            break
    more, rows = len(rows) > PAGE, rows[:PAGE]
    if backwards:
        rows.reverse()
    return ItemPage(query, rows, *neighbours(rows, more=more, backwards=backwards, is_first=anchor is None))


def neighbours(rows: Sequence[Effect | EachItem], *, more: bool, backwards: bool, is_first: bool) -> tuple[str, str]:
    """Say where the pages before and after these rows start. `more` rows lie in the direction of reading."""
    has_earlier, has_later = (more, True) if backwards else (not is_first, more)
    return (f"before:{rows[0].index}" * has_earlier, f"after:{rows[-1].index}" * has_later) if rows else ("", "")


def _beyond(anchor: Mapping[str, Any] | None, columns: tuple[str, ...], descending: bool) -> list[Q]:
    """Build filters for what follows a row, as separate ranges: each can use an index, where their OR would not."""
    if anchor is None:
        return [Q()]
    past = "lt" if descending else "gt"
    return [
        Q(**{same: anchor[same] for same in columns[:place]}, **{f"{column}__{past}": anchor[column]})
        for place, column in reversed(list(enumerate(columns)))
    ]


def _matching(search: str) -> Q:
    if search.startswith("#") and (number := whole_number(search[1:])):
        return Q(index=number - 1)
    # Arguments and rows are stored as JSON text, so the words are escaped in the same way.
    stored = dumps(search)[1:-1]
    return Q(recipient__icontains=search) | Q(args__icontains=stored) | Q(source__icontains=stored)


def pairs_of(values: Mapping[str, Any], currency: str = "") -> list[tuple[str, str]]:
    """Write fields for people. One that is in cents is written as money, where its currency is known."""
    with suppress(ValueError):
        currency = currency_code(values.get("currency", currency))
    pairs = []
    for name, value in values.items():
        text, in_cents = as_text(value), _IN_CENTS.fullmatch(name)
        if in_cents and currency and (minor := whole_number(text)) is not None:
            name, text = in_cents[1] or "amount", format_money(minor, currency)
        pairs.append((printable(name, 60), printable(text, 1000)))
    return pairs


def arguments_of(effect: Effect) -> list[tuple[str, str]]:
    """List the arguments that the row's other columns do not already show."""
    priced = SHOWN_ELSEWHERE if effect.currency else ()
    given: Mapping[str, Any] = effect.args or {}
    unsaid = {name: value for name, value in given.items() if name not in priced and value != effect.recipient}
    return pairs_of(unsaid, effect.currency)
