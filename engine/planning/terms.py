"""The terms of an approval: ceilings, a part of a list, lower amounts, a start time, or answers about doubt."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

from engine.core import limits
from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code
from engine.core.sizes import Spend
from engine.core.values import shown
from engine.planning.allowances import Rest

OUTCOMES = ("happened", "resend", "unsent")
REPEAT_WORDS = ("skip", "send")
MOST_AMENDED = 1_000
_LATEST_START = datetime(3000, 1, 1, tzinfo=UTC)
_PART_KEYS = ("limit", "exclude", "rest")


@dataclass(frozen=True)
class Ceiling:
    """A size of which either half may be left unsaid."""

    count: int | None = None
    spend: Spend | None = None

    def to_json(self) -> Json:
        halves = {"count": self.count, "spend": None if self.spend is None else dict(self.spend)}
        return {name: value for name, value in halves.items() if value is not None}


@dataclass(frozen=True)
class Part:
    limit: Ceiling = Ceiling()
    exclude: frozenset[int] = frozenset()
    rest: Rest = "skip"
    items: int | None = None  # grants the first so many; it is written inside `limit`

    def to_json(self) -> Json:
        limit = self.limit.to_json() | ({} if self.items is None else {"items": self.items})
        return {"limit": limit, "exclude": sorted(self.exclude), "rest": self.rest}


class Word(NamedTuple):
    """What a person says of a call in doubt. `record` is the provider's id of one that happened."""

    outcome: str
    record: str = ""

    def to_json(self) -> Json | str:
        return {self.outcome: self.record} if self.record else self.outcome


@dataclass(frozen=True)
class Terms:
    ceilings: Mapping[str, Ceiling] = field(default_factory=dict)
    parts: Mapping[str, Part] = field(default_factory=dict)
    part: Part | None = None
    outcomes: Mapping[str, Word] = field(default_factory=dict)
    repeats: str = ""  # one of REPEAT_WORDS
    amend: Mapping[str, Mapping[int, int]] = field(default_factory=dict)  # lower amounts, by node and index
    not_before: datetime | None = None

    def __bool__(self) -> bool:
        return bool(self.to_json())

    def to_json(self) -> Json:
        named = {
            "ceilings": {node: ceiling.to_json() for node, ceiling in self.ceilings.items()},
            "parts": {node: part.to_json() for node, part in self.parts.items()},
            "outcomes": {effect: word.to_json() for effect, word in self.outcomes.items()},
            "repeats": self.repeats,
            "amend": {node: {str(n): less[n] for n in sorted(less)} for node, less in self.amend.items()},
            "not_before": self.not_before and self.not_before.isoformat().replace("+00:00", "Z"),
        }
        return {key: value for key, value in named.items() if value} | (self.part.to_json() if self.part else {})

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        """Read the terms out of a decision's body, and leave its other keys alone."""
        reader = _Reader()
        part = {key: body[key] for key in _PART_KEYS if body.get(key) is not None}
        ceilings, parts, outcomes = (reader.object(body.get(key), key) for key in ("ceilings", "parts", "outcomes"))
        terms = cls(
            {node: reader.ceiling(value, f"ceilings.{node}") for node, value in ceilings.items()},
            {node: reader.part(value, f"parts.{node}.") for node, value in parts.items()},
            reader.part(part, "") if part else None,
            {effect: reader.word(value, f"outcomes.{effect}") for effect, value in outcomes.items()},
            repeats=reader.repeats(body.get("repeats")),
            amend=reader.amend(body.get("amend")),
            not_before=reader.start(body.get("not_before")),
        )
        if reader.problems:
            raise Invalid(reader.problems)
        return terms


class _Reader:
    """Gathers every mistake. A mistyped key is one: ignoring it would grant more than was meant."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def refuse(self, place: str, cause: str) -> None:
        self.problems.append(Problem(printable(place, 200), printable(cause)))

    def object(self, value: Any, place: str, keys: tuple[str, ...] | None = None) -> Json:
        if not isinstance(value, Mapping):
            if value is not None:
                self.refuse(place, "it must be an object.")
            return {}
        if keys and (strange := [key for key in value if key not in keys]):
            self.refuse(place, f'"{strange[0]}" is not one of {", ".join(keys)}.')
        return dict(value)

    def number(self, value: Any, place: str) -> int:
        if type(value) is int and 0 <= value <= limits.SIGNED_INTEGER:
            return value
        self.refuse(place, "it must be a whole number from 0 up to 2^53 - 1.")
        return 0

    def repeats(self, value: Any) -> str:
        if value not in (None, *REPEAT_WORDS):
            self.refuse("repeats", 'it must be "skip" or "send".')
        return value if value in REPEAT_WORDS else ""

    def amend(self, value: Any) -> dict[str, dict[int, int]]:
        given = {node: self.object(amounts, f"amend.{node}") for node, amounts in self.object(value, "amend").items()}
        if sum(map(len, given.values())) > MOST_AMENDED:
            self.refuse("amend", f"one decision can lower {MOST_AMENDED:,} amounts at most.")
            return {}
        amend: dict[str, dict[int, int]] = {}
        for node, amounts in given.items():
            for index, minor in amounts.items():
                if not re.fullmatch("0|[1-9][0-9]{0,8}", str(index)):
                    self.refuse(f"amend.{node}", f"{shown(index)} is not an item's index, counted from 0.")
                elif type(minor) is not int or not 0 < minor <= limits.SIGNED_INTEGER:
                    cause = "it must be a whole number of minor units, above 0. To send nothing, exclude the item."
                    self.refuse(f"amend.{node}.{index}", cause)
                else:
                    amend.setdefault(node, {})[int(index)] = minor
        return amend

    def start(self, value: Any) -> datetime | None:
        """Read a start time, rounded up to a whole second."""
        if value is None:
            return None
        with suppress(TypeError, ValueError, OverflowError):
            if (moment := datetime.fromisoformat(value)).tzinfo and moment < _LATEST_START:
                return (moment + timedelta(microseconds=-moment.microsecond % 1_000_000)).astimezone(UTC)
        self.refuse("not_before", 'it must be a time with its zone, such as "2030-01-31T09:00:00Z".')
        return None

    def word(self, value: Any, place: str) -> Word:
        match value:
            case {"happened": str(record), **others} if not others and 0 < len(record.strip()) <= 255:
                return Word("happened", printable(record.strip()))
            case str() if value in OUTCOMES:
                return Word(value)
        self.refuse(place, f'it must be one of {", ".join(OUTCOMES)}, or {{"happened": ID}} with the record\'s id.')
        return Word("")

    def ceiling(self, value: Any, place: str) -> Ceiling:
        size = self.object(value, place, ("count", "spend"))
        count = None if size.get("count") is None else self.number(size["count"], f"{place}.count")
        if size.get("spend") is None:
            return Ceiling(count)
        spend = {}
        for code, minor in self.object(size["spend"], f"{place}.spend").items():
            try:
                spend[currency_code(code)] = self.number(minor, f"{place}.spend.{code}")
            except ValueError as error:
                self.refuse(f"{place}.spend", str(error))
        return Ceiling(count, spend)

    def part(self, value: Any, prefix: str) -> Part:
        part = self.object(value, prefix.rstrip("."), _PART_KEYS)
        exclude = [] if part.get("exclude") is None else part["exclude"]  # a bare 0 must not pass for an empty list
        rest = part.get("rest") or "skip"
        if not isinstance(exclude, list):
            self.refuse(f"{prefix}exclude", "it must be a list of item indexes.")
            exclude = []
        if rest not in ("skip", "ask"):
            self.refuse(f"{prefix}rest", 'it must be "skip" or "ask".')
        limit = self.object(part.get("limit"), f"{prefix}limit")
        first = limit.pop("items", None)
        return Part(
            self.ceiling(limit, f"{prefix}limit"),
            frozenset(self.number(index, f"{prefix}exclude") for index in exclude),
            "ask" if rest == "ask" else "skip",
            None if first is None else self.number(first, f"{prefix}limit.items"),
        )
