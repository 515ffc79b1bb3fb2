"""Work out allowances from a plan or a frozen list, and an approver's terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

from engine.core.data import data_digest
from engine.core.errors import Invalid
from engine.core.sizes import Size, Spend, SpendCeiling, add_spend, ceiling_in
from engine.core.values import at_node
from engine.planning.allowances import Allowance, Ranges, Rest, ranges_through
from engine.planning.plan import NodePlan
from engine.planning.terms import Ceiling, Part


class Priced(NamedTuple):
    position: int
    units: int
    spend: Spend


@dataclass(frozen=True)
class Selection:
    """A fixed set of a frozen list's items."""

    size: Size
    items: Ranges
    rest: Rest = "skip"


def refuse(node: str, cause: str) -> NoReturn:
    raise Invalid([at_node(node, cause)])


def select(node: str, waiting: Iterable[Priced], part: Part) -> Selection | None:
    """Select the waiting items that `part` grants, in order, up to the first that does not fit. None means all."""
    count, taken, last, full, left_out = 0, 0, -1, False, False
    spend: dict[str, int] = {}
    unseen = set(part.exclude)
    for index, units, money in waiting:
        if index in part.exclude:
            unseen.discard(index)
            left_out = True
            continue
        total = add_spend(spend, money)
        full = (
            full
            or (part.limit.count is not None and count + units > part.limit.count)
            or (part.limit.spend is not None and any(total[code] > part.limit.spend.get(code, 0) for code in total))
            or taken == part.items
        )
        if full:
            if not unseen:
                break
            continue
        count, taken, last, spend = count + units, taken + 1, index, total
    if unseen:
        refuse(node, f"item {min(unseen)} cannot be excluded, since it is not among those that are waiting.")
    if last < 0 and part.rest == "ask":
        refuse(node, "this part holds no item, so the same question would come back at once.")
    if not (full or left_out):
        return None
    return Selection(Size(count, spend), ranges_through(last, part.exclude), part.rest)


def planned_allowance(node: NodePlan, ceiling: Ceiling | None = None) -> Allowance:
    """Allow the plan's own figures, lowered or completed by a ceiling. What stays unknown is allowed nothing."""
    nothing = Allowance(items=(), rest="ask") if node.asks else Allowance()
    ceiling = ceiling or Ceiling()
    if node.unpriced:  # no figure bounds its money, so only a list that people have seen can be allowed
        size = Size(node.count.value or 0, node.priced or {}) if node.frozen and ceiling == Ceiling() else None
    else:
        size = _bounded(node, ceiling)
    if size is None:
        return nothing
    known = {name: data_digest(value) for name, value in node.known.items()}
    return replace(nothing, size=size, largest=node.largest, known=known, unpriced=bool(node.unpriced))


def _bounded(node: NodePlan, ceiling: Ceiling) -> Size | None:
    counts = [count for count in (node.count.value, ceiling.count) if count is not None]
    if node.each and ceiling.spend is not None:
        counts += [ceiling.spend.get(code, 0) // price for code, price in node.each.items() if price]
    if not counts:
        if ceiling.spend:
            refuse(node.id, "its count is unknown, so a ceiling needs a count too.")
        return None
    count = min(counts)
    spends = [spend for spend in (node.spend.value, ceiling.spend) if spend is not None]
    if node.each is not None:
        spends.append({code: price * count for code, price in node.each.items()})
    if not spends and ceiling.count:
        refuse(node.id, "its spend is unknown, so a ceiling needs a spend too.")
    if not spends or not count:
        return None
    lowest = {code: min(spend.get(code, 0) for spend in spends) for code in spends[0]}
    return Size(count, {code: minor for code, minor in lowest.items() if minor})


def within_limit(allowances: Mapping[str, Allowance], limit: SpendCeiling | None) -> dict[str, Allowance]:
    """Lower allowances so that none promises more than the author's ceiling on the run."""
    if limit is None:
        return dict(allowances)

    def lowered(size: Size) -> Size:
        return Size(
            size.count, add_spend({}, {code: min(minor, ceiling_in(code, limit)) for code, minor in size.spend.items()})
        )

    return {node: replace(allowance, size=lowered(allowance.size)) for node, allowance in allowances.items()}
