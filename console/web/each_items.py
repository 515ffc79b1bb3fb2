"""A page of the items of an `each`, and their counts by state."""

from dataclasses import dataclass

from django.db.models import Count, QuerySet

from console.web.items import PAGE, whole_number
from engine import api
from engine.core.data import dumps
from engine.models import EachItem, ItemState, Step


@dataclass(frozen=True)
class EachPage:
    reports: list[api.ItemReport]
    earlier: str
    later: str


def item_counts(step: Step) -> list[tuple[str, int]]:
    counts = dict(step.items.values_list("state").annotate(count=Count("*")))
    return [(state, counts[state]) for state in ItemState.values if state in counts]


def each_page(step: Step, items: QuerySet[EachItem], search: str, start: str) -> EachPage:
    """Read a page. `start` is `after:INDEX` or `before:INDEX`; `search` is part of a cell, or a number such as #12."""
    if search.startswith("#") and (number := whole_number(search[1:])):
        items = items.filter(index=number - 1)
    elif search:
        items = items.filter(row__icontains=dumps(search)[1:-1])
    side, _, text = start.partition(":")
    anchor = whole_number(text)
    if backwards := anchor is not None and side == "before":
        found = list(items.filter(index__lt=anchor).order_by("-index")[: PAGE + 1])
    else:
        found = list(items.filter(index__gt=-1 if anchor is None else anchor).order_by("index")[: PAGE + 1])
    more, rows = len(found) > PAGE, sorted(found[:PAGE], key=lambda item: item.index)
    has_earlier, has_later = (more, True) if backwards else (anchor is not None, more)
    return EachPage(
        api.item_reports(step, rows, with_data=True),
        earlier=f"before:{rows[0].index}" if rows and has_earlier else "",
        later=f"after:{rows[-1].index}" if rows and has_later else "",
    )
