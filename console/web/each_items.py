"""A page of the items of an `each`, and their counts by state."""

from dataclasses import dataclass

from django.db.models import Count, QuerySet

from console.web.items import PAGE, neighbours, whole_number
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
    earlier, later = neighbours(rows, more=more, backwards=backwards, is_first=anchor is None)
    return EachPage(api.item_reports(step, rows, with_data=True), earlier, later)
