"""The gate, which checks that what a node needs fits what is left of its allowance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from engine.core.sizes import Size, Spend, SpendCeiling, ceiling_in
from engine.planning.allowances import Allowance


@dataclass(frozen=True, kw_only=True)
class Demand:
    size: Size = field(default_factory=Size)
    largest: Spend = field(default_factory=dict)
    constants: Mapping[str, str] = field(default_factory=dict)  # digests of the arguments that all items share
    list_digest: str | None = None
    needs_review: bool = False  # only a pin that names this very list will do
    unpriced: tuple[str, ...] = ()  # fields of its items that may hold money which `size` does not count


class Excess(NamedTuple):
    """One way in which a demand does not fit. `name` is a currency or an argument. No approval raises a `limit`."""

    measure: Literal["count", "spend", "largest", "argument", "items", "limit", "unpriced"]
    name: str = ""
    allowed: int = 0
    needed: int = 0


@dataclass(frozen=True)
class SpendLimit:
    """The author's ceiling on the run, and what the run's other nodes have used of it."""

    minor: SpendCeiling | None = None
    used_elsewhere: Spend = field(default_factory=dict)

    def left(self, currency: str, used_here: Spend) -> int | None:
        if self.minor is None:
            return None
        used = self.used_elsewhere.get(currency, 0) + used_here.get(currency, 0)
        return max(ceiling_in(currency, self.minor) - used, 0)


def gate(demand: Demand, allowance: Allowance, used: Size, limit: SpendLimit) -> tuple[Excess, ...]:
    """List how a demand exceeds what is left of an allowance. A currency that nobody approved is allowed nothing."""
    if not demand.size:
        return ()
    left = allowance.size - used
    sizes = [Excess("count", "", max(left.count, 0), demand.size.count)]
    for code, needed in sorted(demand.size.spend.items()):
        sizes.append(Excess("spend", code, max(left.spend.get(code, 0), 0), needed))
        if allowance.largest is not None:
            sizes.append(Excess("largest", code, allowance.largest.get(code, 0), demand.largest[code]))
        if (hard := limit.left(code, used.spend)) is not None:
            sizes.append(Excess("limit", code, hard, needed))
    excess = [size for size in sizes if size.needed > size.allowed]
    excess += [Excess("argument", name) for name, seen in allowance.known.items() if demand.constants.get(name) != seen]
    if allowance.list_digest != demand.list_digest and (allowance.list_digest is not None or demand.needs_review):
        excess.append(Excess("items"))
    if demand.unpriced and allowance.items is None:  # only items that people have seen may move such money
        excess.append(Excess("unpriced", ", ".join(demand.unpriced)))
    return tuple(excess)
