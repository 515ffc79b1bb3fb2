"""A table and a plan, arranged for someone who is about to submit them."""

from dataclasses import dataclass
from typing import Self

from engine.core.currency_signs import with_sign
from engine.core.values import sentence_case
from engine.planning.plan import Plan
from engine.planning.wording import noun_of, size_words
from engine.tables.amounts import totals_of
from engine.tables.table import Table

_FIRST_ROWS, _LAST_ROWS, _MOST_COLUMNS = 5, 3, 30


@dataclass(frozen=True)
class TablePreview:
    table: Table
    columns: list[tuple[str, bool]]  # the name, and whether it holds amounts
    rows: list[tuple[int, list[tuple[str, bool]]] | None]  # None stands for those that are not shown
    totals: list[tuple[str, str]]

    @classmethod
    def of(cls, table: Table) -> Self:
        """Build a table's preview. It shows the last rows too: that is where a stray total would be."""
        columns = [(name, name in table.amount_columns) for name in table.columns[:_MOST_COLUMNS]]
        count = len(table)
        shown: list[int | None] = list(range(min(count, _FIRST_ROWS + _LAST_ROWS + 1)))
        if count > len(shown):
            shown = [*range(_FIRST_ROWS), None, *range(count - _LAST_ROWS, count)]
        rows = [
            None if at is None else (table.row_numbers[at], [(table[at][name], amount) for name, amount in columns])
            for at in shown
        ]
        sums = {name: totals_of(row[name] for row in table) for name in table.amount_columns}
        totals = [
            (name, " + ".join(with_sign(f"{total:,f}", sign) for sign, total in by_sign.items()))
            for name, by_sign in sums.items()
            if by_sign
        ]
        return cls(table, columns, rows, totals)


@dataclass(frozen=True)
class PlanPreview:
    plan: Plan
    headline: str

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan, sentence_case(size_words(plan.count, plan.spend, noun_of(plan))))
