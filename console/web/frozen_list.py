"""A request's frozen lists as one CSV file, with the columns of their sources."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from console.web.exports import csv_download
from console.web.items import current_items, waiting_items
from engine import api
from engine.core.money import major_text
from engine.models import EachItem, Effect, EffectState, Hold, HoldKind, HoldState, ItemState, Step
from engine.workflow.templates import as_text

OWN_COLUMNS = ("node", "item", "row in file", "recipient", "amount", "currency", "state", "flags", "arguments")
MOST_COLUMNS = 1_000
_CHUNK = 1_000


def items_download(hold: Hold) -> StreamingHttpResponse:
    """Stream a request's lists as CSV. Planpin's own columns follow the source's."""
    asked = hold.document["lists"] if hold.kind == HoldKind.PLAN else [*hold.findings["lists"], hold.document["node"]]
    steps = [step for step in hold.run.steps.all() if step.node in asked]
    shown_by_a_stage = {step.within for step in steps if step.within and step.tally}
    steps = [step for step in steps if step.node not in shown_by_a_stage]
    found: dict[str, None] = {}
    for sources in (sources for step in steps for sources in _sources(hold, step) if len(found) < MOST_COLUMNS):
        for source in sources:
            found |= dict.fromkeys(api.cells_of(source))
    columns = list(islice(found, MOST_COLUMNS))
    header = [*columns, *(f"Planpin {name}" for name in OWN_COLUMNS)]
    rows = (row for step in steps for row in (_item_rows if step.is_each else _rows)(hold, step, columns))
    return csv_download(f"items-{hold.pk.hex[:8]}.csv", header, rows)


def _sources(hold: Hold, step: Step) -> Iterator[Iterable[object]]:
    if step.is_each:
        return (chunk.values_list("row", flat=True) for chunk in _item_chunks(hold, step))
    return (chunk.values_list("source", flat=True) for chunk in _chunks(hold, step))


def _item_chunks(hold: Hold, step: Step) -> Iterator[QuerySet[EachItem]]:
    items = step.items.all()
    if hold.state == HoldState.OPEN:
        items = items.filter(state=ItemState.WAITING, admitted=False)
    for start in range(0, step.list_length, _CHUNK):
        yield items.filter(index__range=(start, start + _CHUNK - 1)).defer("notes").order_by("index")


def _item_rows(hold: Hold, step: Step, columns: Sequence[str]) -> Iterator[list[object]]:
    """List the items of an `each` that has no writes stored yet, with the most that each could move, if it is known."""
    for item in (item for chunk in _item_chunks(hold, step) for item in chunk):
        source, spend = api.source_row(step, item.row, item.position), Counter[str]()
        for figures in item.most.values() if None not in item.most.values() else ():
            spend.update(figures[1])
        amounts = " + ".join(major_text(minor, currency) for currency, minor in spend.items())
        yield [
            *map(source.cells.get, columns),
            *(step.node, item.index + 1, source.number, "", amounts, " + ".join(spend), item.state, "", ""),
        ]


def _chunks(hold: Hold, step: Step) -> Iterator[QuerySet[Effect]]:
    """Find the writes that a request is about, in short queries, so that a slow download holds nothing open."""
    writes = current_items(step).filter(writes=True)
    if hold.kind == HoldKind.UNKNOWN_OUTCOME:
        writes = writes.filter(state=EffectState.UNKNOWN)
    else:
        writes = waiting_items(step) if hold.state == HoldState.OPEN else writes.exclude(sent_at__lt=hold.opened_at)
    for start in range(0, step.list_length, _CHUNK):
        yield writes.filter(index__range=(start, start + _CHUNK - 1)).defer("result").order_by("index")


def _rows(hold: Hold, step: Step, columns: Sequence[str]) -> Iterator[list[object]]:
    flags = [(flag["kind"], set(flag["items"])) for flag in hold.findings["flags"] if flag["node"] == step.node]
    for effect, source in api.source_rows(step, (effect for chunk in _chunks(hold, step) for effect in chunk)):
        amount = major_text(*effect.money) if effect.money else None
        kinds = " ".join(kind for kind, items in flags if effect.index in items)
        yield [
            *map(source.cells.get, columns),
            *(step.node, effect.index + 1, source.number, effect.recipient, amount, effect.currency),
            *(effect.state, kinds, as_text(effect.args)),
        ]
