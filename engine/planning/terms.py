"""What an approver may add to a yes: ceilings, a part of a list, or word of what became of effects in doubt."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from engine.core import limits
from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code
from engine.core.sizes import Spend
from engine.planning.allowances import Rest

OUTCOMES = ("happened", "resend", "unsent")
REPEAT_WORDS = ("skip", "send")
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

    def to_json(self) -> Json:
        return {"limit": self.limit.to_json(), "exclude": sorted(self.exclude), "rest": self.rest}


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

    def __bool__(self) -> bool:
        return bool(self.ceilings or self.parts or self.part or self.outcomes or self.repeats)

    def to_json(self) -> Json:
        named = {
            "ceilings": {node: ceiling.to_json() for node, ceiling in self.ceilings.items()},
            "parts": {node: part.to_json() for node, part in self.parts.items()},
            "outcomes": {effect: word.to_json() for effect, word in self.outcomes.items()},
            "repeats": self.repeats,
        }
        return {key: value for key, value in named.items() if value} | (self.part.to_json() if self.part else {})

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Self:
        """Reads the terms out of a decision's body, and leaves its other keys alone."""
        reader = _Reader()
        part = {key: body[key] for key in _PART_KEYS if body.get(key) is not None}
        ceilings, parts, outcomes = (reader.object(body.get(key), key) for key in ("ceilings", "parts", "outcomes"))
        terms = cls(
            {node: reader.ceiling(value, f"ceilings.{node}") for node, value in ceilings.items()},
            {node: reader.part(value, f"parts.{node}.") for node, value in parts.items()},
            reader.part(part, "") if part else None,
            {effect: reader.word(value, f"outcomes.{effect}") for effect, value in outcomes.items()},
            repeats=reader.repeats(body.get("repeats")),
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
        return Part(
            self.ceiling(part.get("limit"), f"{prefix}limit"),
            frozenset(self.number(index, f"{prefix}exclude") for index in exclude),
            "ask" if rest == "ask" else "skip",
        )
