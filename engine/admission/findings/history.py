"""How a list differs from the one that its workflow sent last time."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from engine.admission.findings.listing import ACCOUNT, Flag, Listing
from engine.core.data import Json
from engine.core.money import format_money
from engine.core.sizes import Size
from engine.models import Run, RunState
from engine.planning.plan import Plan

GROWTH = 3
JUMP = 5
LATELY = timedelta(days=3)
_RUNS_TRIED = 5


def last_run_before(run: Run, plan: Plan) -> Run | None:
    """Find the workflow's latest run that did its work. It used no other connection, so its readers include ours."""
    earlier = Run.objects.filter(workflow_name=run.workflow_name, created_at__lt=run.created_at, undoes=None)
    done = earlier.filter(state__in=[RunState.SUCCEEDED, RunState.PARTIAL]).order_by("-created_at")
    for other in () if run.undoes_id else done[:_RUNS_TRIED]:
        if other.stored_plan().connections <= plan.connections:
            return other
    return None


class Change:
    """A waiting list beside what the same node sent in the last run. Items are paired by their recipients."""

    def __init__(self, now: Listing, before: Listing) -> None:
        self._now, self._before = now, before
        self._was = dict(zip(before.payees, before.payee_places, strict=True))
        known = zip(now.payee_places, map(self._was.get, now.payees), strict=True)
        self._pairs = {place: was for place, was in known if was is not None}

    def to_json(self) -> Json:
        now, before, payees = self._now, self._before, set(self._now.payees)
        if not (payees and self._was):
            return {}
        changed = len({was for place, was in self._pairs.items() if now.amounts[place] != before.amounts[was]})
        return {"new": len(payees - self._was.keys()), "gone": len(self._was.keys() - payees), "changed": changed}

    def flags(self, size: Size, last: Run) -> Iterator[Flag]:
        yield from self._jumps()
        yield from self._accounts()
        yield from self._growth(size)
        if timezone.now() - (last.ended_at or last.created_at) < LATELY:
            yield from self._sent_before(last)

    def _jumps(self) -> Iterator[Flag]:
        now, before = self._now, self._before
        jumps = [
            place
            for place, was in self._pairs.items()
            if now.amounts[place] >= JUMP * before.amounts[was] > 0 and now.currencies[place] == before.currencies[was]
        ]
        if jumps:
            top = max(jumps, key=now.amounts.__getitem__)
            said = f"{now.label(top)} is {now.money(top)}, and was {before.money(self._pairs[top])}"
            yield now.flag("jump", jumps, f"{now.some(len(jumps))} far above the last run's: {said}.")

    def _accounts(self) -> Iterator[Flag]:
        now, before = self._now, self._before
        earlier = {(column.path, column.is_argument): column for column in before.columns}
        for column in now.columns:
            old = earlier.get((column.path, column.is_argument))
            if old is None or not ACCOUNT.fullmatch(column.plain):
                continue
            if moved := [place for place, was in self._pairs.items() if old.keys[was] not in (0, column.keys[place])]:
                first = moved[0]
                said = (
                    f"{now.label(first)} has {now.cell(column, first)}, and had {before.cell(old, self._pairs[first])}"
                )
                text = f'{now.some(len(moved))} with another "{column.name}" than in the last run: {said}.'
                yield now.flag("new_account", moved, text)
                return

    def _growth(self, size: Size) -> Iterator[Flag]:
        now, was = self._now, self._before.step.used
        everything, noun = range(len(now)), now.noun[1]
        if was.spend and size.spend and was.spend.keys().isdisjoint(size.spend):
            text = f"These {noun} are in {', '.join(size.spend)}, and the last run's were in {', '.join(was.spend)}."
            yield now.flag("odd_currency", everything, text)
        grown = [
            f"{format_money(minor, code)}, {minor / last:,.0f} times the last run's {format_money(last, code)}"
            for code, minor in size.spend.items()
            if minor >= GROWTH * (last := was.spend.get(code, 0)) > 0
        ]
        if size.count >= GROWTH * was.count > 0 and size.count >= was.count + 10:
            grown.insert(0, f"{size.count:,} {noun}, {size.count / was.count:,.0f} times the last run's {was.count:,}")
        if grown:
            yield now.flag("growth", everything, f"It is {grown[0]}.")

    def _sent_before(self, last: Run) -> Iterator[Flag]:
        """Find what `repeats` cannot: a write that moves no money, or the same money in other words."""
        now, before, contents = self._now, self._before, set(self._before.contents)
        again = {place for place, content in enumerate(now.contents) if content in contents}
        again |= {place for place, was in self._pairs.items() if now.amounts[place] == before.amounts[was] > 0}
        if again:
            day = last.ended_at or last.created_at
            text = f"{now.some(len(again))} went out already, in the last run on {day.day} {day:%B}"
            yield now.flag(
                "sent_before", list(again), f"{text}: {now.label(min(again))}{', …' if len(again) > 1 else '.'}"
            )
