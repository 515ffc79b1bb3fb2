"""What deserves a look in a frozen list. The database does the sums, once for each request."""

from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple
from uuid import UUID

from django.core.cache import cache
from django.db.models import Count, Max, Min, Q, QuerySet
from django.dispatch import receiver

from console.views.items import current_items, waiting_items
from engine.models import Effect, EffectState, Hold, Run, RunState, Step
from engine.signals import run_erased

TOP = 3
OUTLIER_TIMES = 5
BINS = 8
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
    least: int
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
    """The newest earlier run of the same workflow that got its work done."""
    earlier = Run.objects.filter(workflow_name=run.workflow_name, created_at__lt=run.created_at, undoes=None)
    done = earlier.filter(state__in=[RunState.SUCCEEDED, RunState.PARTIAL])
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
    ranges = items.exclude(currency="").values_list("currency").annotate(Count("id"), Min("amount"), Max("amount"))
    named = items.exclude(recipient="")
    totals = named.aggregate(rows=Count("id"), people=Count("recipient", distinct=True))
    repeats = named.values_list("recipient").annotate(times=Count("id")).filter(times__gt=1)
    any_repeat = totals["rows"] > totals["people"]
    first = named.order_by("index").values_list("recipient", flat=True)[: TOP * 10]
    return Insights(
        last_run=last_run.pk if last_run else None,
        amounts=tuple(_amounts(items, *figures) for figures in ranges.order_by("currency")),
        recipients=totals["people"],
        first_recipients=tuple(dict.fromkeys(first))[:TOP],
        repeated=repeats.count() if any_repeat else 0,
        most_repeated=tuple(repeats.order_by("-times", "recipient")[:TOP]) if any_repeat else (),
        new_recipients=_new_recipients(named, step, last_run) if totals["people"] else None,
    )


def _amounts(items: QuerySet[Effect], currency: str, size: int, least: int, most: int) -> Amounts:
    if least == most:
        return Amounts(currency, size, least, most, least)
    items = items.filter(currency=currency)
    median = items.order_by("amount").values_list("amount", flat=True)[(size - 1) // 2 :].first() or least
    ranges = list(pairwise(bin_edges(least, most)))
    counts = items.aggregate(
        outliers=Count("id", filter=Q(amount__gte=median * OUTLIER_TIMES)),
        **{f"from_{low}": Count("id", filter=Q(amount__gte=low, amount__lt=high)) for low, high in ranges},
    )
    largest = items.order_by("-amount", "-index").values_list("index", "recipient", "amount")[:TOP]
    return Amounts(
        currency,
        size,
        least,
        most,
        median,
        largest=tuple(Row(index + 1, recipient, amount) for index, recipient, amount in largest),
        outliers=counts["outliers"] if size > TOP else 0,
        bins=tuple(Bin(low, high, counts[f"from_{low}"]) for low, high in ranges),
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
