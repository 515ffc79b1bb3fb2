"""Add up the most that items of an `each` could do."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from engine.core.data import Json, loads
from engine.core.sizes import Size
from engine.models import Step
from engine.planning.allowances import Allowance
from engine.store import bulk
from engine.store.items import waiting, windows


@dataclass
class StageDemand:
    count: int = 0
    spend: dict[str, int] = field(default_factory=dict)
    largest: dict[str, int] = field(default_factory=dict)

    @property
    def size(self) -> Size:
        return Size(self.count, {code: minor for code, minor in sorted(self.spend.items()) if minor})


def at_the_gate(step: Step, allowances: Mapping[str, Allowance]) -> Iterator[tuple[int, Json]]:
    """Read in order the number and the `most` of each item that has yet to pass the gate, at any lowered amount."""
    lowered = {name: allowance.amounts for name, allowance in allowances.items() if allowance.amounts}
    for window in windows(step, waiting(step).filter(admitted=False)):
        for index, text in sorted(map(tuple, bulk.select(window, ["index", "most"]))):
            most = loads(text)
            for name in (name for name in lowered if index in lowered[name] and most.get(name)):
                most[name][1] = dict.fromkeys(most[name][1], lowered[name][index])
            yield index, most


def yet_to_enter(step: Step, stage: Step, own: Allowance) -> Size:
    """Sum the most that a stage could do for the granted items that have not come to it."""
    before = waiting(step).filter(stage__lt=stage.position - step.position)
    found = (row for window in windows(step, before) for row in bulk.select(window, ["index", "admitted", "most"]))
    mosts = (loads(most) for index, admitted, most in found if admitted or own.covers(index))
    return demand_by_stage(mosts).get(stage.node, StageDemand()).size


def demand_by_stage(items: Iterable[Json]) -> dict[str, StageDemand]:
    """Sum items' `most`. A stage that is not known for one of them is left out, and has a gate of its own."""
    sums, unknown = dict[str, StageDemand](), set[str]()
    for most in items:
        for name, figures in most.items():
            if figures is None:
                unknown.add(name)
                continue
            total = sums.get(name) or sums.setdefault(name, StageDemand())
            total.count += figures[0]
            for code, minor in figures[1].items():
                total.spend[code] = total.spend.get(code, 0) + minor
                total.largest[code] = max(total.largest.get(code, 0), figures[2][code])
    return {name: total for name, total in sums.items() if name not in unknown}
