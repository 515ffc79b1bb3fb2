"""Find repeats: writes that move money, and equal one that another run has lately sent."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Greatest
from django.utils import timezone

from engine.core.data import Json, dumps, integer_digest, sorted_dumps
from engine.core.sizes import Size
from engine.models import Attempt, Effect, EffectState, Run, Step
from engine.models.effects import METERED
from engine.planning.allowances import Allowance, Ranges, ranges_of
from engine.store import bulk, rows
from engine.store.frozen import FrozenEffect

_WINDOW = 20_000
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_FIGURES = ("fingerprint", "lowered_fingerprint", "index", "units", "amount", "currency")


@rows.Prepared
def _may_repeat(step_id: int, start: int, end: int) -> QuerySet[Effect, Any]:
    pending = Effect.objects.filter(step=step_id, state=EffectState.PENDING, once_key="", fingerprint__isnull=False)
    return pending.filter(index__gte=start, index__lt=end).order_by().values_list(*_FIGURES)


def fingerprint(connection_name: str, action: str, amount: int, currency: str, args: Json) -> int:
    """Digest what a write does, alike in every run. The currency may be the workflow's, and not among the arguments."""
    return integer_digest(f"{connection_name} {action} {amount} {currency} {sorted_dumps(args)}")


@cache
def _sent_sql(vendor: str) -> str:
    """Write the query. It has no join, which PostgreSQL would take longer to plan than to run."""
    metered = ", ".join(f"'{state}'" for state in METERED)
    return " UNION ".join(
        f"SELECT {column}, step_id, state = 'succeeded' FROM engine_effect WHERE {column} {bulk.among_integers(vendor)}"
        f" AND sent_at >= %s AND state IN ({metered})"
        for column in ("fingerprint", "lowered_fingerprint")
    )


def _first_read_at(run: Run) -> datetime:
    """Tell from when a run's data dates, if it has read any. A retry's may be as old as the run."""
    steps = run.steps.exclude(type__in=["transform", "wait", "each"])
    reading = [step for step in steps if not step.is_call or (step.list_length and not step.tally)]
    times = [step.started_at for step in reading if step.started_at]
    return run.created_at if times and run.round > 1 else min(times, default=_NEVER)


def senders_of(run: Run, fingerprints: Iterable[int]) -> dict[int, str]:
    """Find, for each fingerprint that would be a repeat in `run`, the id of a run that has sent it.

    Another firing of its schedule counts only if `run` read its data before that one had finished paying.
    """
    if not settings.PLANPIN_REPEAT_DAYS or not (wanted := sorted(set(fingerprints))):
        return {}
    since = bulk.moment(timezone.now() - timedelta(days=settings.PLANPIN_REPEAT_DAYS))
    sent = bulk.fetch(rows.Statement(_sent_sql(connection.vendor), [dumps(wanted), since] * 2), 3)
    if not sent:
        return {}
    others = Step.objects.filter(id__in={step for _, step, _ in sent}).exclude(run=run)
    answers = Attempt.objects.filter(step=OuterRef("pk")).order_by("-id").values("at")[:1]
    finished = Greatest("run__ended_at", Subquery(answers))  # a payment can settle after its run was cancelled
    columns = ("id", "run", "run__schedule", "run__ended_at", finished)
    runs = {row[0]: row[1:] for row in others.values_list(*columns)}
    read_at, senders = _first_read_at(run) if run.schedule and runs else _NEVER, {}
    for found, step, succeeded in (row for row in sent if row[1] in runs):
        sender, schedule, ended_at, finished_at = runs[step]
        paid_by = (finished_at or ended_at) if succeeded and ended_at else _NEVER
        if not run.schedule or schedule != run.schedule or paid_by > read_at:
            senders[found] = str(sender)
    return senders


class RepeatCheck:
    """Knows which of some effects are repeats. That holds until another run reserves a call on their connection."""

    def __init__(self, run: Run) -> None:
        self._run, self._read, self._repeats = run, set[int](), set[int]()

    def read_ahead(self, effects: Sequence[FrozenEffect], later: Iterable[FrozenEffect] = ()) -> None:
        """Read about these effects unless all are known, and then about the `later` ones too."""
        if not self._read.issuperset(each.id for each in effects):
            effects = [*effects, *later]
            paying = [each for each in effects if each.fingerprint and not each.once_key]
            prints = [(each.fingerprint, each.lowered_fingerprint) for each in paying]
            sent = senders_of(self._run, filter(None, chain.from_iterable(prints))).keys()
            self._read = {each.id for each in effects}
            self._repeats = {each.id for each, its in zip(paying, prints, strict=True) if not sent.isdisjoint(its)}

    def is_repeat(self, effect: FrozenEffect) -> bool:
        if effect.id not in self._read:
            self.read_ahead([effect])
        return effect.id in self._repeats


@dataclass(frozen=True)
class Repeats:
    """The repeats among a run's waiting writes. `senders` are the ids of runs that sent them before."""

    size: Size = field(default_factory=Size)
    items: Mapping[str, Ranges] = field(default_factory=dict)
    senders: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.items)

    def explain(self) -> str:
        if not self:
            return ""
        count, first, others = self.size.count, uuid.UUID(self.senders[0]).hex[:8], len(self.senders) - 1
        who = f"run {first}" + (f" and {others:,} more have" if others else " has")
        return f"{count:,} of its writes {'repeats' if count == 1 else 'repeat'} what {who} already sent."

    def to_json(self) -> Json:
        """Return its keys in a hold's document."""
        items = {node: [list(span) for span in spans] for node, spans in self.items.items()}
        return {"repeats": self.size.to_json(), "repeated": items} if self else {}


NO_REPEATS = Repeats()


def waiting_repeats(run: Run, steps: Iterable[Step], allowances: Mapping[str, Allowance] = {}) -> Repeats:
    """Find the repeats among these steps' pending writes, apart from those that a person has said to send."""
    count, spend, items, senders = 0, Counter[str](), dict[str, Ranges](), dict[str, None]()
    for step in steps if settings.PLANPIN_REPEAT_DAYS else ():
        allowance, found = allowances.get(step.node, Allowance()), list[int]()
        for start in range(0, step.list_length if step.tally.get(EffectState.PENDING) else 0, _WINDOW):
            waiting = bulk.fetch(_may_repeat.statement(step.id, start, start + _WINDOW), len(_FIGURES))
            sent = senders_of(run, (one for row in waiting for one in row[:2] if one is not None))
            for asked, lowered, index, units, amount, currency in waiting if sent else ():
                if (sender := sent.get(asked) or sent.get(lowered)) and not allowance.may_repeat(index):
                    found.append(index)
                    count, senders[sender] = count + units, None
                    spend[currency] += amount
        if found:
            items[step.node] = ranges_of(found)
    return Repeats(Size(count, dict(sorted((+spend).items()))), items, tuple(senders))
