"""Refuse to send amounts in one currency when their list names another: in a heading, a column or a title."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from engine.actions.protocol import BadArgument
from engine.core.currency_signs import currencies_named, currencies_of
from engine.core.data import Json
from engine.core.errors import Problem
from engine.core.values import at_node, shown
from engine.planning.plan import NodePlan
from engine.workflow.nodes import CallNode, Node, TransformNode, Workflow
from engine.workflow.paths import Path, follow, is_item, paths_in, texts_in

_AMOUNT = re.compile("amount|cents|price|total|value|cost", re.IGNORECASE)
_CURRENCY = re.compile("currenc|ccy|^curr?$|w[äa]e?hrung|devise|divisa|moneda|moeda|valuta|waluta", re.IGNORECASE)
_ONE_WORD = re.compile(r"[^\s\d]{1,7}")
_NOTHING = ("", "-", "n/a")


class StatedCurrencies:
    """What a list says of the currency of the amounts at some paths into its rows."""

    def __init__(self, rows: Sequence[Any], amounts: Iterable[Path], read: Iterable[Path] = ()) -> None:
        """Scan a list. `read` is every path that the call uses: a currency column among them is the one meant."""
        self._headings: list[tuple[frozenset[str], str]] = []
        self._columns: list[Path] = []
        captions = getattr(rows, "captions", {})
        unnamed = []
        for path in amounts:
            heading, caption = " ".join(path), captions.get("".join(path).lower(), "")
            if named := currencies_named(heading):
                self._headings.append((named, f"the heading {shown(heading)}"))
            else:
                unnamed.append((path, caption))
        for parent in {place for path, _ in unnamed for place in (path[:-1], ())}:
            self._columns += _currency_columns(rows, parent)
        used = {_folded(path) for path in read}
        self._columns = [path for path in self._columns if _folded(path) in used] or self._columns
        if not self._columns:
            captioned = [(currencies_named(caption), f"the text {shown(caption)}") for _, caption in unnamed]
            self._headings += [each for each in captioned if each[0]]

    def __bool__(self) -> bool:
        return bool(self._headings or self._columns)

    @classmethod
    def for_call(cls, node: CallNode, rows: Sequence[Any]) -> "StatedCurrencies":
        amounts = [path[2:] for path in _amount_paths(node, rows) if is_item(path)]
        if () in amounts:  # the whole item is passed on
            amounts = [(name,) for name in _amount_columns(rows)]
        return cls(rows, amounts, [path[2:] for path in paths_in(node.args) if is_item(path)])

    def check(self, row: Any, currency: str) -> None:
        if cause := self.conflict(row, currency):
            raise BadArgument("currency", cause)

    def conflict(self, row: Any, currency: str) -> str | None:
        for named, source in self._headings:
            if currency not in named:
                return _conflict(named, source, currency)
        for path in self._columns:
            value = follow(row, path)
            named = _in_cell(value, True) if isinstance(value, str) else frozenset()
            if named and currency not in named:
                return _conflict(named, f"the column {shown(path[-1])}", currency)
        return None


def _conflict(named: frozenset[str], source: str, currency: str) -> str:
    which = " or ".join(sorted(named)) if len(named) < 4 else "another currency"
    return (
        f"{source} says that the amount is in {which}, but it would be sent as {currency}."
        " Set the workflow's currency, or give the call a currency from the data."
    )


def _folded(path: Path) -> Path:
    return tuple(step.casefold() for step in path)


@lru_cache(maxsize=1024)
def _in_cell(text: str, headed_as_currency: bool) -> frozenset[str]:
    """Find the currencies that a cell names. Outside a currency column, "FR" is likely France and "Bob" a person."""
    text = text.strip()
    if headed_as_currency:
        return currencies_of(text) or currencies_named(text[:60])
    return currencies_named(text) if _ONE_WORD.fullmatch(text) else frozenset()


def _currency_columns(rows: Sequence[Any], parent: Path) -> Iterator[Path]:
    objects = [one for one in ([follow(row, parent) for row in rows] if parent else rows) if isinstance(one, dict)]
    for name in sorted(set().union(*objects)):
        if _CURRENCY.search(name) or _only_currencies(one.get(name) for one in objects):
            yield (*parent, name)


def _only_currencies(values: Iterable[Any]) -> bool:
    found = False
    for value in values:
        if value is None or (isinstance(value, str) and value.strip().lower() in _NOTHING):
            continue
        if not isinstance(value, str) or not (_in_cell(value, False) or currencies_of(value.strip())):
            return False
        found = found or bool(_in_cell(value, False))
    return found


def _amount_columns(rows: Sequence[Any]) -> list[str]:
    first = next((row for row in rows if row is not None), None)
    names = [name for name in first if _AMOUNT.search(name)] if isinstance(first, dict) else []
    return list(dict.fromkeys([*getattr(rows, "amount_columns", ()), *names]))


def _amount_paths(node: CallNode, rows: Sequence[Any] = ()) -> list[Path]:
    """Find the templates that give the call its amounts: by the argument's name, or else by the column's."""
    lone = [
        (where.rpartition(".")[2], path)
        for where, text in texts_in(node.args, "args")
        if ".metadata." not in where
        for path in paths_in(text)
    ]
    columns = _amount_columns(rows)
    return [path for name, path in lone if name == "args" or _AMOUNT.search(name)] or [
        path for _, path in lone if path[-1].lower() in columns
    ]


def currency_conflicts(
    workflow: Workflow, inputs: Json, node: CallNode, planned: NodePlan, rows: Sequence[Any]
) -> Iterator[Problem]:
    """Check what pricing the rows cannot: amounts that come through a transform, and rows not yet priced."""
    given = node.args.get("currency") if isinstance(node.args, dict) else None
    if planned.spend.value == {} or paths_in(given):
        return
    if own := StatedCurrencies.for_call(node, rows):
        lists = [] if planned.frozen or not isinstance(node.args, dict) else [("for_each", rows, own)]
    else:
        paths = [one for path in _amount_paths(node) for one in (paths_in(node.for_each) if is_item(path) else [path])]
        lists = [
            (f"input {shown(name)}", table, StatedCurrencies(table, [(one,) for one in _amount_columns(table)]))
            for name in _inputs_behind(paths, {each.id: each for each in workflow.nodes})
            if isinstance(table := inputs.get(name), list) and table is not rows
        ]
    currencies = planned.spend.value or [str(given or node.currency or workflow.currency).upper()]
    for place, table, stated in lists:
        causes = (stated.conflict(row, code) for row in table for code in currencies) if stated else ()
        if cause := next(filter(None, causes), None):
            yield at_node(node.id, cause, place)


def _inputs_behind(paths: list[Path], nodes: Mapping[str, Node]) -> list[str]:
    """Find the inputs that these paths read, directly or through transforms."""
    seen = {path[:2] for path in paths if path[1:]}
    waiting = list(seen)
    while waiting:
        root, name = waiting.pop()
        if root == "nodes" and isinstance(source := nodes.get(name), TransformNode):
            more = {path[:2] for path in paths_in(source.input_from) if path[1:]} - seen
            seen |= more
            waiting += more
    return sorted(name for root, name in seen if root == "ctx")
