"""Find a call's warnings for approvers, and refuse ambiguous amounts and misspelt columns."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from engine.actions.pricing import unit_of
from engine.actions.protocol import Action, Arguments, BadArgument
from engine.core.data import dumps, printable
from engine.core.errors import Problem
from engine.core.money import exponent, format_money
from engine.core.sizes import Money
from engine.core.values import at_node, is_whole, item_place, nearest, shown, suggestion
from engine.tables.table import column_name
from engine.workflow.conditions import tested
from engine.workflow.nodes import CallNode, Node
from engine.workflow.paths import MISSING, Path, follow, inside, is_item, paths_in, written
from engine.workflow.unknown import NotKnown

_WHOLE = re.compile(r"\s*\+?[0-9]{1,30}\s*")
_MOST_KINDS = 20
TYPO_SIMILARITY = 0.8  # how alike two names must be for one to count as the other, mistyped


def ambiguous_amounts(node: CallNode) -> Iterator[Problem]:
    """Refuse a bare whole `amount`: Stripe reads it as cents and Planpin as major units, so the author must say."""
    for where, value in _amounts(node.args, "args"):
        if _is_whole_number(value) and int(value) > 0:
            spellings = f'"amount": "{int(value)}.00" for major units, or "amount_cents": {int(value)} for minor units'
            yield at_node(node.id, f"the whole number {shown(value)} is ambiguous. Write {spellings}.", where)


def _amounts(value: Any, where: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and unit_of(key) == "major":
                yield inside(where, key), inner
            elif key != "metadata":
                yield from _amounts(inner, inside(where, key))


def _is_whole_number(value: Any) -> bool:
    return is_whole(value) or (isinstance(value, str) and bool(_WHOLE.fullmatch(value)))


def misspelt_columns(node: Node, rows: Sequence[Any]) -> Iterator[Problem]:
    """Refuse misspelt columns. A JSON object may leave out a field, but a table's columns are fixed."""
    columns = getattr(rows, "columns", ())
    for path, near in _absent_columns(node, rows):
        advice = f" Did you mean {shown(near)}?" if near else ""
        if columns:
            named = printable(", ".join(columns), 300)
            cause = f"the table has no column {shown(path[2])}. The columns are {named}.{advice}"
            yield at_node(node.id, cause, getattr(rows, "source", ""))
        elif near:
            yield at_node(node.id, f"{written(path)} is in no item.{advice}", "args")


def _absent_columns(node: Node, rows: Sequence[Any]) -> Iterator[tuple[Path, str | None]]:
    """Yield the item paths that no row has, each with the unused key that it nearly spells, if there is one."""
    read = [node.args, node.once_key] if isinstance(node, CallNode) else [getattr(node, "input_from", None)]
    read += [tested(getattr(node, "item_cond", None)), tested(node.cond) if node.within else None]
    paths = [path for path in dict.fromkeys(paths_in(read)) if is_item(path) and path[2:]]
    first = next((row for row in rows if row is not None), None)
    used = {path[-1].lower() for path in paths}
    for path in paths if first is not None else ():
        if all(follow(row, path[2:]) is MISSING for row in rows):
            beside = follow(first, path[2:-1])
            unused = [key for key in beside if key.lower() not in used] if isinstance(beside, Mapping) else []
            yield path, nearest(path[-1], unused, TYPO_SIMILARITY)


class ItemWarnings:
    """Collects the warnings about a node's items as they are rendered."""

    def __init__(self, node: CallNode, action: Action) -> None:
        self._node = node
        self._action = action
        self._seen = 0
        self._shared: Counter[str] = Counter()
        self._whole_amounts = 0
        self._example: Money | None = None
        self._keys: list[str | None] = []
        self._currencies: set[str] = set()

    def see(self, args: Arguments, money: Money | None, once_key: str | None = None) -> None:
        self._seen += 1
        if money:
            self._currencies.add(money.currency)
        if self._node.once_key is not None:
            self._keys.append(once_key)
        try:
            for sentence in self._action.warnings(args, money):
                self._shared[sentence] += 1
            guessed = self._whole_amounts == self._seen - 1 and not self._action.unit_is_stated
            if money and guessed and _is_whole_number(args.get("amount")):
                self._whole_amounts += exponent(money.currency) > 0
                self._example = self._example or money
        except (NotKnown, BadArgument):
            pass

    def sentences(self, rows: Sequence[Any] | None, seen: Sequence[int]) -> Iterator[str]:
        """Yield the warnings. `rows` is None if the list is not known. `seen` has each watched call's position."""
        for sentence, count in self._shared.most_common(_MOST_KINDS):
            yield sentence if self._seen == 1 else f"{sentence} ({count:,} of {self._seen:,} items)"
        yield from self._action.notes
        if self._example and self._whole_amounts == self._seen:
            yield (
                f"Every amount is a whole number, read as major units: the first is {format_money(*self._example)}. "
                "For minor units, use amount_cents."
            )
        if rows is None or self._node.for_each is None:
            return
        if self._action.writes:
            yield from _repeats(rows, ((at, _spelling(rows[at])) for at in seen), "an earlier row")
        yield from _repeats(rows, zip(seen, self._keys, strict=False), "an earlier row's once_key")
        yield from self._unread_currency(rows)
        yield from _unshown(self._node, rows)
        for path, _ in _absent_columns(self._node, rows):
            yield f"{written(path)} is in no item, so it is null."

    def _unread_currency(self, rows: Sequence[Any]) -> Iterator[str]:
        """Warn of a list that says "EUR" beside amounts that the workflow sends as dollars."""
        if len(self._currencies) != 1:
            return
        (used,) = self._currencies
        stated = (follow(row, ("currency",)) for row in rows)
        others = [code for code in stated if isinstance(code, str) and code.strip().upper() not in ("", used)]
        if others:
            yield (
                f"Every amount is sent in {used}, but the list names another currency, such as {shown(others[0])}, "
                f"in {len(others):,} of {self._seen:,} items."
            )


def _unshown(node: CallNode, rows: Sequence[Any]) -> Iterator[str]:
    if node.show and (keys := {column_name(key) for row in rows[:100] if isinstance(row, Mapping) for key in row}):
        for name in node.show:
            if keys.isdisjoint(map(column_name, (name, name.partition(".")[0]))):
                yield f"show: the list has no column {shown(name)}.{suggestion(name, keys)}"


def _spelling(row: Any) -> str:
    return dumps(sorted(row.items()) if isinstance(row, dict) else row)


def _repeats(rows: Sequence[Any], names: Iterable[tuple[int, str | None]], of_what: str) -> Iterator[str]:
    firsts: dict[str, int] = {}
    again = [(at, firsts[name]) for at, name in names if name and firsts.setdefault(name, at) != at]
    if again:
        later, earlier = (item_place(rows, at).rpartition(", ")[2] for at in again[0])
        count = "1 row is a duplicate" if len(again) == 1 else f"{len(again):,} rows are duplicates"
        yield f"{count} of {of_what}: {later} repeats {earlier}."
