"""What deserves a look in a frozen list. It is worked out once for each request."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from heapq import nlargest
from itertools import accumulate, count, pairwise
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

from django.core.cache import cache
from django.db.models import Count, QuerySet
from django.dispatch import receiver

from console.teams.access import no_more_private
from console.web.items import current_items, waiting_items
from engine.models import Effect, EffectState, Hold, Run, RunState, Step
from engine.signals import run_erased

TOP = 3
OUTLIER_TIMES = 5
BINS = 8
CHUNK = 20_000
KEEP_SECONDS = 7 * 86_400


class Row(NamedTuple):
    number: int  # from 1
    recipient: str
    amount: int


class Bin(NamedTuple):
    low: int
    high: int  # not included
    items: int


@dataclass(frozen=True)
class Amounts:
    """The items in one currency."""

    currency: str
    items: int
    most: int
    median: int
    largest: tuple[Row, ...] = ()
    outliers: int = 0
    bins: tuple[Bin, ...] = ()
    outlier_times: int = OUTLIER_TIMES

    @property
    def tallest(self) -> int:
        return max(each.items for each in self.bins)


@dataclass(frozen=True)
class Insights:
    last_run: UUID | None
    amounts: tuple[Amounts, ...]
    recipients: int
    first_recipients: tuple[str, ...]
    repeated: int
    most_repeated: tuple[tuple[str, int], ...]
    new_recipients: int | None  # None when there is no earlier list to compare with

    @property
    def other_recipients(self) -> int:
        return self.recipients - len(self.first_recipients)


def last_run_before(run: Run) -> Run | None:
    """The newest earlier run of the same workflow that got its work done, and that all its readers may see."""
    earlier = Run.objects.filter(workflow_name=run.workflow_name, created_at__lt=run.created_at, undoes=None)
    done = no_more_private(earlier, run).filter(state__in=[RunState.SUCCEEDED, RunState.PARTIAL])
    return None if run.undoes_id else done.order_by("-created_at").prefetch_related("steps").first()


def insights_for(hold: Hold, step: Step, last_run: Run | None, *, compute: bool = True) -> Insights | None:
    """A list cannot change while its request is open, so the answer is kept."""
    found: Insights | None = cache.get(_key(hold.pk, step.position))
    if found and found.last_run == (last_run.pk if last_run else None):
        return found
    if not compute:
        return None
    found = _study(step, last_run)
    cache.set(_key(hold.pk, step.position), found, KEEP_SECONDS)
    return found


def _key(hold_id: UUID, position: int) -> str:
    return f"insights:1:{hold_id}:{position}"


@receiver(run_erased)
def forget(run: Run, **_: object) -> None:
    """Insights name recipients, so they go with the rest of a run's data."""
    positions = list(run.steps.filter(list_length__gt=0).values_list("position", flat=True))
    for hold_id in run.holds.values_list("pk", flat=True):
        cache.delete_many([_key(hold_id, position) for position in positions])


def _study(step: Step, last_run: Run | None) -> Insights:
    items = waiting_items(step)
    amounts: dict[str, Counter[int]] = defaultdict(Counter)
    largest: dict[str, list[Row]] = defaultdict(list)
    first: dict[str, None] = {}
    named = 0
    # One pass in list order. Asked for sums by amount, a database hops between an index and a million rows.
    for start in range(0, step.list_length, CHUNK):
        window = items.filter(index__gte=start, index__lt=start + CHUNK).order_by("index")
        for index, recipient, amount, currency in window.values_list("index", "recipient", "amount", "currency"):
            if recipient:
                named += 1
                if len(first) < TOP:
                    first[recipient] = None
            if currency:
                amounts[currency][amount] += 1
                top = largest[currency]
                if len(top) < TOP or amount > top[-1].amount:
                    top[:] = nlargest(TOP, [*top, Row(index + 1, recipient, amount)], key=attrgetter("amount"))

    recipients = items.exclude(recipient="").values_list("recipient")
    repeats = recipients.annotate(times=Count("id")).filter(times__gt=1).order_by("-times", "recipient")
    most_repeated: list[tuple[str, int]] = []
    repeated = 0
    for recipient, times in repeats.iterator():
        repeated, named = repeated + 1, named - (times - 1)
        if len(most_repeated) < TOP:
            most_repeated.append((recipient, times))
    return Insights(
        last_run=last_run.pk if last_run else None,
        amounts=tuple(_amounts(code, amounts[code], largest[code]) for code in sorted(amounts)),
        recipients=named,
        first_recipients=tuple(first),
        repeated=repeated,
        most_repeated=tuple(most_repeated),
        new_recipients=_new_recipients(items.exclude(recipient=""), step, last_run) if named else None,
    )


def _amounts(currency: str, counts: Counter[int], largest: list[Row]) -> Amounts:
    values = sorted(counts)
    below = [0, *accumulate(counts[value] for value in values)]
    size, least, most = below[-1], values[0], values[-1]
    if least == most:
        return Amounts(currency, size, most, most)

    def under(amount: int) -> int:
        return below[bisect_left(values, amount)]

    median = values[bisect_left(below, (size + 1) // 2) - 1]
    return Amounts(
        currency,
        size,
        most,
        median,
        largest=tuple(largest),
        outliers=size - under(median * OUTLIER_TIMES) if size > TOP else 0,
        bins=tuple(Bin(low, high, under(high) - under(low)) for low, high in pairwise(bin_edges(least, most))),
    )


def bin_edges(least: int, most: int) -> list[int]:
    """Round figures that enclose the range: even steps, or growing ones where a few amounts dwarf the rest."""
    if most <= 50 * max(least, 1):
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(step for step in steps if most // step - least // step < BINS)
        return list(range(least // step * step, most + step + 1, step))
    for digits in ((1, 2, 5), (1, 3), (1,)):
        ladder = [0, *(digit * 10**power for power in range(18) for digit in digits)]
        edges = [low for low, high in pairwise(ladder) if high > least and low <= most]
        if len(edges) <= BINS:
            break
    return [*edges, next(edge for edge in ladder if edge > most)]


def _new_recipients(named: QuerySet[Effect], step: Step, last_run: Run | None) -> int | None:
    if last_run is None or last_run.erased_at:
        return None
    before = next((other for other in last_run.steps.all() if other.node == step.node), None)
    if before is None:
        return None
    known = current_items(before).filter(state=EffectState.SUCCEEDED)
    return named.values("recipient").difference(known.values("recipient")).count()
