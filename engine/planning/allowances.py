"""What one node may do, as a pin states it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal, Self

from engine.core.data import Json
from engine.core.sizes import Size, Spend

Rest = Literal["skip", "ask"]
Ranges = tuple[tuple[int, int], ...]


def ranges_through(last: int, excluded: Iterable[int] = ()) -> Ranges:
    """Return the indexes from 0 to `last` but for the excluded ones, as inclusive ranges in order."""
    ranges, start = [], 0
    for gap in [*sorted(index for index in excluded if index <= last), last + 1]:
        if start < gap:
            ranges.append((start, gap - 1))
        start = gap + 1
    return tuple(ranges)


def ranges_of(indexes: Iterable[int]) -> Ranges:
    ranges: list[tuple[int, int]] = []
    for index in sorted(set(indexes)):
        ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == index - 1 else index, index))
    return tuple(ranges)


def indexes_in(ranges: Ranges) -> Iterator[int]:
    return (index for first, last in ranges for index in range(first, last + 1))


_first = itemgetter(0)


def _within(ranges: Ranges, index: int) -> bool:
    place = bisect_right(ranges, index, key=_first)
    return place > 0 and index <= ranges[place - 1][1]


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """What a node may do in its whole life, so an amendment includes what was sent. The default allows nothing."""

    size: Size = field(default_factory=Size)
    largest: Spend | None = None  # None: only the spend limits a single amount
    known: Mapping[str, str] = field(default_factory=dict)  # digests of the arguments that approvers saw
    list_digest: str | None = None  # the frozen list that they saw, if there was one
    items: Ranges | None = None  # None: any item
    rest: Rest = "skip"  # what becomes of the items outside `items`
    unpriced: bool = False  # its items may move money that `size` does not count
    repeats: Ranges = ()  # the items that a person said to send although another run has sent the same
    amounts: Mapping[int, int] = field(default_factory=dict)  # the most for each item whose amount people lowered
    named: tuple[int, ...] = ()  # a program's calls that people granted one by one; no other call gets their room

    def covers(self, index: int) -> bool:
        return self.items is None or self.names(index)

    def names(self, index: int) -> bool:
        """Whether people have seen this very item."""
        return _within(self.items or (), index) or index in self.named

    def may_repeat(self, index: int) -> bool:
        return _within(self.repeats, index)

    def to_json(self) -> Json:
        return self.size.to_json() | {
            "largest": None if self.largest is None else dict(self.largest),
            "known": dict(self.known),
            "list": self.list_digest,
            "items": None if self.items is None else [list(span) for span in self.items],
            "rest": self.rest,
            **({"unpriced": True} if self.unpriced else {}),
            **({"repeats": [list(span) for span in self.repeats]} if self.repeats else {}),
            **({"amounts": {str(index): minor for index, minor in self.amounts.items()}} if self.amounts else {}),
            **({"named": list(self.named)} if self.named else {}),
        }

    @classmethod
    def from_json(cls, stated: Json) -> Self:
        return cls(
            size=Size.from_json(stated),
            largest=stated["largest"],
            known=stated["known"],
            list_digest=stated["list"],
            items=None if stated["items"] is None else tuple((first, last) for first, last in stated["items"]),
            rest=stated["rest"],
            unpriced=stated.get("unpriced", False),
            repeats=tuple((first, last) for first, last in stated.get("repeats", ())),
            amounts={int(index): minor for index, minor in stated.get("amounts", {}).items()},
            named=tuple(stated.get("named", ())),
        )


def total_of(allowances: Mapping[str, Allowance]) -> Size:
    return sum((allowance.size for allowance in allowances.values()), Size())
