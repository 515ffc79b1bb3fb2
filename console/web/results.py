"""The results files. They are read in short queries, so that a slow download holds nothing open in the database."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from django.db.models import QuerySet

from console.web.items import current_items
from engine import api
from engine.core.money import major_text
from engine.models import EachItem, Effect, Reason, Step
from engine.workflow.templates import as_text

CHUNK = 1_000
MOST_COLUMNS = 500  # of the source
WRITE_COLUMNS = (
    *("node", "item", "effect", "action", "state", "recipient", "amount", "currency"),
    *("sent", "error", "arguments", "result", "reason"),
)
_OF_A_STAGE = ("state", "error", "amount", "currency", "id")

M = TypeVar("M", Effect, EachItem)
Line = tuple[api.SourceRow, Sequence[object]]


@dataclass
class Results:
    """A results file. Each line has its source's row number and columns, and what became of it."""

    columns: Sequence[str]
    lines: Callable[[], Iterator[Line]]
    sources: Callable[[], Iterable[Any]]  # the rows alone, which are read first for their columns
    source_first: bool = True

    @cached_property
    def _source_columns(self) -> list[str]:
        return list({name: None for row in self.sources() for name in api.cells_of(row)})[:MOST_COLUMNS]

    def header(self) -> Iterator[str]:
        taken = {"row", *self.columns}
        source = ["row", *(f"source {name}" if name in taken else name for name in self._source_columns)]
        yield from [*source, *self.columns] if self.source_first else [*self.columns, *source]

    def rows(self) -> Iterator[list[object]]:
        for row, outcome in self.lines():
            source = [row.number, *map(row.cells.get, self._source_columns)]
            yield [*source, *outcome] if self.source_first else [*outcome, *source]


def _chunks(rows: QuerySet[M]) -> Iterator[list[M]]:
    last = -1
    while chunk := list(rows.filter(index__gt=last).order_by("index")[:CHUNK]):
        last = chunk[-1].index
        yield chunk


def _values(rows: QuerySet[M], column: str) -> Iterator[Any]:
    return (getattr(row, column) for chunk in _chunks(rows.only("step", "index", column)) for row in chunk)


def _amount(effect: Effect) -> str | None:
    return major_text(effect.amount, effect.currency) if effect.currency else None


def by_write(steps: Sequence[Step]) -> Results:
    """Write a line for each write of a run, as it now stands."""
    writes = [(step, current_items(step).filter(writes=True)) for step in steps if step.tally]

    def lines() -> Iterator[Line]:
        for step, effects in writes:
            for effect, row in api.source_rows(step, (effect for chunk in _chunks(effects) for effect in chunk)):
                result = None if effect.result is None else as_text(effect.result)
                call = (step.node, effect.index + 1, effect.key, effect.action, effect.state, effect.recipient)
                outcome = (effect.sent_at, effect.error, as_text(effect.args), result, effect.skip_reason)
                yield row, [*call, _amount(effect), effect.currency, *outcome]

    return Results(WRITE_COLUMNS, lines, lambda: (row for _, one in writes for row in _values(one, "source")), False)


def _stage_cells(state: str, error: str | None, effects: Sequence[Effect]) -> list[object]:
    paid = [effect for effect in effects if effect.currency]
    amounts = ", ".join(_amount(effect) or "" for effect in paid), ", ".join(effect.currency for effect in paid)
    return [state, error, *amounts, ", ".join(effect.provider_id for effect in effects if effect.provider_id)]


def by_call(step: Step) -> Results:
    """Write a line for each call of one node."""
    effects = current_items(step)

    def lines() -> Iterator[Line]:
        for chunk in _chunks(effects.defer("args", "result")):
            for effect, row in api.source_rows(step, chunk):
                yield row, [effect.index + 1, *_stage_cells(effect.state, effect.error, [effect])]

    columns = ["item", *(f"{step.node} {name}" for name in _OF_A_STAGE)]
    return Results(columns, lines, lambda: _values(effects, "source"))


def by_item(step: Step) -> Results:
    """Write a line for each item of an `each`, with its outcome at every stage."""

    def lines() -> Iterator[Line]:
        for chunk in _chunks(step.items.all()):
            for item, row, stages in api.item_reports(step, chunk):
                cells: list[object] = [item.index + 1, item.state, item.reason and Reason(item.reason).label]
                for stage in stages:
                    cells += _stage_cells(stage.state, (stage.error or {}).get("message"), stage.effects)
                yield row, cells

    of_stages = [f"{api.stage_name(stage)} {name}" for stage in api.stages_of(step) for name in _OF_A_STAGE]
    return Results(["item", "outcome", "reason", *of_stages], lines, lambda: _values(step.items.all(), "row"))
