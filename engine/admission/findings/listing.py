"""A step's writes, read once into compact columns for the checks, and the words that name some of them."""

import json
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from sys import intern
from typing import Any, NamedTuple

from engine.actions.catalog import Catalog
from engine.actions.hazards import leftovers_in
from engine.actions.protocol import BadArgument
from engine.core.data import Json, printable
from engine.core.money import format_money
from engine.core.money_fields import is_named_like_money
from engine.core.values import snake_case
from engine.models import Effect, Step
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.store.sources import cells_of, name_in

ITEMS_NAMED = 1_000
REFERENCE = re.compile(
    r"(invoice|order|payment|transaction|charge|claim|ticket)( ?(id|no|nr|number|intent|ref))?|ref(erence)?"
)
ACCOUNT = re.compile(r"iban|(bank )?account ?(no|nr|number)|bank account|destination|wallet")
CONTACT = re.compile(r"e ?mail( address)?")
STATUS = re.compile(r".*\b(status|state|notes?|comments?|remarks?|flag|tags?)")
SAYS_NO = re.compile(r"(is )?(unsubscribed|opt(ed)? ?out|do not \w+|deceased|disputed|blocked|deleted|on hold|test)")
SAYS_YES = re.compile(r"(is |marketing )?(subscribed|opt(ed)? ?in|consent|active|approved)")
CEILING = re.compile(r".*\b(paid|original|due|owed|balance|refundable|limit|order total)\b.*")
NAME = re.compile(r"(\w+ )?name|company|payee|vendor|supplier")
_WATCHED = (REFERENCE, ACCOUNT, CONTACT, STATUS, SAYS_NO, SAYS_YES, CEILING, NAME)
_TEST_DATA = re.compile(r"\b(test(ing|er|user)?\d*|dummy|asdf|john doe|do not use)\b(?![\w.-]*[.]\w+$)(?<!\.test)")
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,6})?")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff\u00ad"))
_MOST_COLUMNS, _MOST_WORDS, _LONGEST_CELL = 12, 200, 200
_READ = ("index", "action", "amount", "currency", "args", "source")

Path = tuple[str, ...]


class Flag(NamedTuple):
    """Something that deserves a look before approving. `items` are the indexes of the first of `total` items."""

    kind: str
    node: str
    items: list[int]
    total: int
    text: str


def spelling(text: str) -> str:
    """Spell a value so that case, spaces and characters that cannot be seen make no difference."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return "".join(text.casefold().split())


@dataclass
class Column:
    """One field of every row. `keys` hashes its spellings, with 0 for none; `words` has the text of the first few."""

    path: Path
    is_argument: bool
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    numbers: "array[float]" = field(default_factory=lambda: array("d"))
    words: dict[int, str] = field(default_factory=dict)
    test_data: list[int] = field(default_factory=list)  # places

    @property
    def name(self) -> str:
        return printable(self.path[-1], 60)

    @property
    def plain(self) -> str:
        return _plain(self.path[-1])

    @property
    def is_money(self) -> bool:
        return is_named_like_money(self.path[-1]) and "currenc" not in self.plain

    def extend(self, values: Sequence[Any]) -> None:
        for name in self.path:
            values = [value.get(name) if type(value) is dict else None for value in values]
        texts = ["" if value is None else str(value)[:_LONGEST_CELL] for value in values]
        keys = {text: hash(spelling(text)) for text in dict.fromkeys(texts)}
        numbers = {text: float(text) for text in keys if _NUMBER.fullmatch(text)}
        if NAME.fullmatch(self.plain) or CONTACT.fullmatch(self.plain):
            odd = {text for text in keys if looks_like_test_data(text)}
            self.test_data += [place for place, text in enumerate(texts, len(self.keys)) if text in odd]
        self.words |= {key: text for text, key in islice(keys.items(), max(_MOST_WORDS - len(self.words), 0))}
        self.keys.extend([keys[text] for text in texts])
        self.numbers.extend([numbers.get(text, math.nan) for text in texts])


def looks_like_test_data(text: str) -> bool:
    return bool(_TEST_DATA.search(text.partition("@")[0].lower()))


def _plain(name: str) -> str:
    return snake_case(name).replace("_", " ")


def _paths(value: Any, above: Path = ()) -> Iterator[Path]:
    for name, child in value.items() if isinstance(value, Mapping) else ():
        if isinstance(child, Mapping):
            yield from _paths(child, (*above, name))
        elif not isinstance(child, list) and len(str(child)) <= _LONGEST_CELL:
            yield (*above, name)


def _is_watched(path: Path) -> bool:
    return is_named_like_money(path[-1]) or any(pattern.fullmatch(_plain(path[-1])) for pattern in _WATCHED)


class Listing:
    """The writes of one step in one state, or `only` that of one index. A *place* counts them in order, from 0."""

    def __init__(
        self,
        step: Step,
        state: str,
        actions: Catalog,
        noun: Sequence[str],
        show: Sequence[str] = (),
        only: int | None = None,
    ) -> None:
        self.step, self.noun, self._show, self._actions = step, noun, show, actions
        self.indexes, self.amounts, self.contents = array("q"), array("q"), array("q")
        self.currencies: list[str] = []
        self.payees, self.payee_places = array("q"), array("q")  # a call may name several, or none
        self.test_data: list[int] = []
        self.columns: list[Column] = []
        self.hazards: dict[str, tuple[str, list[int]]] = {}  # by kind: what the first one does, and their places
        effects = step.effects.filter(state=state, writes=True, superseded=False)
        chunks = [(start, start + CHUNK - 1) for start in range(0, step.list_length, CHUNK)]
        for span in chunks if only is None else [(only, only)]:
            if rows := bulk.select(effects.filter(index__range=span), _READ):
                self._read(sorted(map(tuple, rows)))

    def __len__(self) -> int:
        return len(self.indexes)

    def _read(self, rows: Sequence[bulk.Row]) -> None:
        indexes, actions, amounts, currencies, texts, sources = zip(*rows, strict=True)
        all_args, all_rows = (json.loads(f"[{','.join(t or 'null' for t in each)}]") for each in (texts, sources))
        if not self.indexes:
            watched = {path: None for row in all_rows[:100] for path in _paths(row) if _is_watched(path)}
            self.columns = [Column(path, True) for path in islice(_paths(all_args[0]), _MOST_COLUMNS)]
            self.columns += [Column(path, False) for path in islice(watched, _MOST_COLUMNS)]
        for column in self.columns:
            column.extend(all_args if column.is_argument else all_rows)
        has_leftovers = bool(leftovers_in("".join(texts)))
        for place, (action, args, text) in enumerate(zip(actions, all_args, texts, strict=True), len(self)):
            self._see(place, action, args, text if has_leftovers else "")
        self.indexes.extend(indexes)
        self.amounts.extend(amounts)
        self.contents.extend(map(hash, texts))
        self.currencies += map(intern, currencies)

    def _see(self, place: int, action_id: str, args: Json, text: str) -> None:
        if (action := self._actions.get(action_id)) is None:
            return
        with suppress(BadArgument):
            for payee in action.payees(args):
                self.payees.append(hash((action_id, spelling(payee))))
                self.payee_places.append(place)
                if looks_like_test_data(payee):
                    self.test_data.append(place)
            for kind, does in (action.hazards(args) | (leftovers_in(text) if text else {})).items():
                self.hazards.setdefault(kind, (does, []))[1].append(place)

    def effect(self, place: int) -> Effect:
        """Read an item again, in whatever state: its run may have been cancelled meanwhile."""
        return self.step.effects.defer("result").get(index=self.indexes[place], superseded=False)

    def who(self, place: int) -> str:
        """Say whom an item is for as its list knows them, and as the call names them."""
        effect, payees = self.effect(place), list[str]()
        if action := self._actions.get(effect.action):
            with suppress(BadArgument):
                payees = action.payees(effect.args)
        named = payees[0] + (f" and {len(payees) - 1:,} more" if payees[1:] else "") if payees else effect.recipient
        name = name_in(cells_of(effect.source), self._show)
        return printable(f"{name} ({named})" if name and named and name != named else name or named, 120)

    def label(self, place: int) -> str:
        return f"#{self.indexes[place] + 1:,} {self.who(place)}".strip()

    def cell(self, column: Column, place: int) -> str:
        effect = self.effect(place)
        return printable(
            cells_of(effect.args if column.is_argument else effect.source).get(".".join(column.path), ""), 60
        )

    def money(self, place: int) -> str:
        return format_money(self.amounts[place], self.currencies[place])

    def some(self, count: int) -> str:
        """Count a part of the list: `3 of 60 charges`."""
        if count < len(self):
            return f"{count:,} of {len(self):,} {self.noun[1]}"
        return {1: f"The {self.noun[0]}", 2: f"Both {self.noun[1]}"}.get(count, f"All {count:,} {self.noun[1]}")

    def flag(self, kind: str, places: Sequence[int], text: str) -> Flag:
        items = [self.indexes[place] for place in sorted(set(places))]
        return Flag(kind, self.step.node, items[:ITEMS_NAMED], len(items), printable(text, 500))
