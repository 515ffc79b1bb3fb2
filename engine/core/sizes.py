"""Sizes: money in minor units, and a count with its spend."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from engine.core.data import Json

Spend = Mapping[str, int]
# An author's ceiling, in minor units. A bare number holds for each currency apart; a currency left out gets nothing.
SpendCeiling = Spend | int
PARTS = 1_000_000  # to a minor unit, where less than one must be counted


class Cost(NamedTuple):
    """What a model's call costs, in `PARTS`. With no currency it has no price."""

    parts: int = 0
    currency: str = ""


class Money(NamedTuple):
    minor: int
    currency: str


def add_spend(first: Spend, second: Spend, times: int = 1) -> dict[str, int]:
    """Return `first + second × times`, currency by currency, without the zeros."""
    sums = {code: first.get(code, 0) + second.get(code, 0) * times for code in sorted({*first, *second})}
    return {code: minor for code, minor in sums.items() if minor}


def max_spend(first: Spend, second: Spend) -> dict[str, int]:
    return {code: max(first.get(code, 0), second.get(code, 0)) for code in sorted({*first, *second})}


def ceiling_in(currency: str, ceiling: SpendCeiling) -> int:
    return ceiling if isinstance(ceiling, int) else ceiling.get(currency, 0)


def lowest_ceiling(ceilings: Iterable[SpendCeiling | None]) -> SpendCeiling | None:
    """Return the ceiling that allows only what all of these allow."""
    given = [each for each in ceilings if each is not None]
    if all(isinstance(each, int) for each in given):
        return min((ceiling_in("", each) for each in given), default=None)
    codes = sorted({code for each in given if not isinstance(each, int) for code in each})
    return {code: min(ceiling_in(code, each) for each in given) for code in codes}


@dataclass(frozen=True)
class Size:
    count: int = 0
    spend: Spend = field(default_factory=dict)

    def __add__(self, other: "Size") -> "Size":
        return Size(self.count + other.count, add_spend(self.spend, other.spend))

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.count - other.count, add_spend(self.spend, other.spend, -1))

    def __bool__(self) -> bool:
        return bool(self.count or self.spend)

    def to_json(self) -> Json:
        return {"count": self.count, "spend": dict(self.spend)}

    @classmethod
    def from_json(cls, size: Json) -> Self:
        return cls(size.get("count", 0), size.get("spend", {}))
