"""The rows that effects were made from, kept with them so that people see a list in its own columns."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from engine.core.data import Json, dumps, printable
from engine.models import Effect, Step
from engine.tables.table import Table, column_name
from engine.workflow.nodes import Workflow
from engine.workflow.paths import split
from engine.workflow.templates import as_text

# A row whose JSON is longer than this keeps only so many cells, each cut short.
WHOLE_ROW = 8_000
CELLS, CELL_LENGTH = 100, 200
_NAME = re.compile(r"(.*\.)?((customer|full|display|contact|company)[ _]?)?name|(.*\.)?company", re.IGNORECASE)


class SourceRow(NamedTuple):
    """`cells` is text by column, with a nested field as `customer.name`. `number` counts as a spreadsheet does."""

    cells: dict[str, str]
    file: str = ""
    number: int | None = None


def source_rows(step: Step, effects: Iterable[Effect]) -> Iterator[tuple[Effect, SourceRow]]:
    """Pair each of a step's effects with its row, as they come. A lone call and an erased one have no cells."""
    return ((effect, source_row(step, effect.source, effect.position)) for effect in effects)


def source_row(step: Step, row: Any, position: int | None) -> SourceRow:
    file = step.source_file or {"name": "", "rows": []}
    return SourceRow(cells_of(row), file["name"], _row_number(file["rows"], position))


def cells_of(row: Any) -> dict[str, str]:
    if row is None:
        return {}
    return dict(_flattened(row)) if isinstance(row, Mapping) else {"item": as_text(row)}


def _flattened(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in row.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", "" if value is None else as_text(value)


def chosen(cells: Mapping[str, str], show: Sequence[str]) -> dict[str, str]:
    """Pick the cells that a node's `show` names, whatever their case."""
    spelled = {column_name(name): name for name in cells}
    return {spelled[name]: cells[spelled[name]] for name in map(column_name, show) if name in spelled}


def name_in(cells: Mapping[str, str], show: Sequence[str] = ()) -> str:
    """Find what people would call a row: the first cell that `show` names, or else one that is headed as a name."""
    named = chosen(cells, show).values() or (cell for name, cell in cells.items() if _NAME.fullmatch(name))
    return printable(next(filter(None, named), ""), 80)


def stored_row(row: Any, text: str = "") -> str | None:
    """Give the text of `Effect.source` for a list's row. `text` is its JSON, if that is at hand."""
    if row is None or row == {}:
        return None
    if len(text := text or dumps(row)) <= WHOLE_ROW:
        return text
    cells = islice(cells_of(row).items(), CELLS)
    return dumps({printable(name, CELL_LENGTH): printable(cell, CELL_LENGTH) for name, cell in cells})


def note_source_files(steps: Sequence[Step], workflow: Workflow, inputs: Json) -> None:
    """Note the file on each new step whose list is one: stored inputs are plain JSON, with no row numbers."""
    for step, node in zip(steps, workflow.nodes, strict=True):
        listed = getattr(node, "for_each", None)
        match split(listed)[0] if isinstance(listed, str) else ():
            case ["ctx", str(name)] if isinstance(table := inputs.get(name), Table):
                step.source_file = {"name": printable(table.source, 200), "rows": _jumps(table.row_numbers)}


def _jumps(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """Keep the position and the number of each row that does not follow the one before it."""
    return [(place, number) for place, number in enumerate(numbers) if not place or numbers[place - 1] + 1 != number]


def _row_number(jumps: Sequence[Sequence[int]], position: int | None) -> int | None:
    if position is None or not jumps:
        return None
    place, number = jumps[bisect_right(jumps, position, key=lambda jump: jump[0]) - 1]
    return number + position - place
