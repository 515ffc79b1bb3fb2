"""Budgets that many runs share: which apply to a demand, what is left of each, and reserving from them.

Sums here are in parts, a million to a minor unit or a write, since a model's call often costs less than a cent.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from itertools import compress
from typing import Any, NamedTuple

from django.db import connection as database
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from engine.core.data import dumps
from engine.core.rates import NO_RATES, Rates
from engine.core.sizes import PARTS, Cost
from engine.models import Budget, BudgetUse, Installation, Run, Step
from engine.store import bulk, rows
from engine.store.frozen import CHUNK, Figures, FrozenEffect
from engine.store.pins import VerifiedPin
from engine.store.recipients import recipients_of

EVERYONE = 0  # the recipient of a budget that is not for each recipient
UNPRICED, UNNAMED = "unpriced", "unnamed"
_STANDING = Budget.Scope.STANDING.value
_USES = BudgetUse._meta.db_table
_OR_ADD = f"""
    WHERE true ON CONFLICT (budget_id, hour) WHERE recipient = {EVERYONE}
    DO UPDATE SET used = {_USES}.used + excluded.used, parts = {_USES}.parts + excluded.parts
"""


class Draw(NamedTuple):
    """What one call, or a list that is known only by its size, takes from budgets."""

    writes: int = 0
    parts: int = 0
    currency: str = ""
    unpriced: int = 0  # calls that may move money which has no price
    recipients: tuple[int, ...] | None = None  # None if they are not known yet, or it is a model's call
    is_model: bool = False


# One thing that a budget keeps count of: the budget's id, what is unmeasured, and the recipient. What a budget cannot
# measure (a currency that has no rate, `UNPRICED` or `UNNAMED`) has an account of its own, with a limit of nothing.
Account = tuple[int, str, int]
Entries = list[tuple[Account, int]]  # the parts that a draw adds to each account that it touches


def _total(budget_id: int) -> Account:
    return budget_id, "", EVERYONE


def _key(account: Account) -> str:
    """Name an account as a pin's `budgets` does. All recipients share one permission to exceed."""
    return f"{account[0]} {account[1]}".strip()


class Earmark(NamedTuple):
    """What is left of the room that a total budget has set aside for a run, within the limit that it had then."""

    parts: int
    hour: int
    limit: int


class BudgetShare(NamedTuple):
    """What a demand takes of a budget. Of several recipients, `used` and `wanted` are the highest one's."""

    budget: Budget
    used: int
    wanted: int
    unmeasured: str = ""
    over: int = 0  # by how much it would go beyond the limit, for all recipients together
    recipients_over: int = 0
    fits: bool = True  # within the limit, or within the run's leave to exceed it
    parts: int = 0  # `wanted`, not rounded
    effect_id: int | None = None  # a write whose only recipient is that highest one

    @property
    def key(self) -> str:
        return _key((self.budget.id, self.unmeasured, EVERYONE))


@lru_cache(maxsize=1024)
def _budgets_on(connections: tuple[str, ...], workflows: tuple[str, ...]) -> rows.Prepared[Budget]:
    def query(submitter: str, standing: str) -> QuerySet[Budget]:
        return Budget.objects.filter(
            Q(scope=Budget.Scope.CONNECTION, target__in=connections)
            | Q(scope=Budget.Scope.WORKFLOW, target__in=workflows)
            | Q(scope=Budget.Scope.SUBMITTER, target=submitter)
            | Q(scope=Budget.Scope.STANDING, target=standing)
        ).order_by("pk")

    return rows.Prepared(query)


def budgets_for(run: Run, connections: Iterable[str]) -> list[Budget]:
    query = _budgets_on(tuple(sorted(connections)), (run.workflow_name, *run.counts_as))
    return query(run.submitter, str(run.standing_id))


def budgets_used(budgets: Sequence[Budget]) -> list[tuple[Budget, int]]:
    """Pair each budget with what is reserved or spent in this period, rounded up: 0 if it is for each recipient."""
    now, current = timezone.now(), Q(pk=None)
    for period, budget in {budget.period: budget for budget in budgets}.items():
        current |= Q(budget__period=period, hour__gte=budget.first_hour(now))
    uses = BudgetUse.objects.filter(current, budget__in=budgets, recipient=EVERYONE).values_list("budget")
    found = {pk: used + _whole(parts) for pk, used, parts in uses.annotate(Sum("used"), Sum("parts"))}
    return [(budget, max(int(found.get(budget.pk, 0)), 0)) for budget in budgets]


def budget_used(budget: Budget) -> int:
    return budgets_used([budget])[0][1]


def model_draw(cost: Cost) -> Draw:
    return Draw(0, cost.parts, cost.currency, unpriced=not cost.currency, is_model=True)


class Budgets:
    """The budgets that bear on a run. To reserve from them, get them from `lock` or `of`, for one transaction.

    The pin has the rates, and by how much the run may exceed each budget. Without one the current rates apply.
    """

    def __init__(self, run: Run, locked: list[Budget], pin: VerifiedPin | None = None) -> None:
        self._run, self.locked, self._pin, self._now = run, locked, pin, timezone.now()
        if locked:
            self._by_id = {budget.id: budget for budget in locked}
            self._leave: dict[str, int] = pin.document["budgets"] if pin else {}
            self._rates = pin.rates if pin else Installation.exchange_rates()
            self._over = Counter[str](run.over_budgets)
            self._used: dict[Account, int] = {}
            self._changes = defaultdict[tuple[int, int, int], int](int)
            self._recipients: dict[int, tuple[int, ...]] = {}
            self._for_each = [budget for budget in locked if budget.per]
            self._unbooked: dict[Account, int] = {}  # earmarked totals, as they were read
            self._earmarks = {
                budget.id: Earmark(*mark)
                for budget in locked
                if (mark := run.earmarks.get(str(budget.id))) and mark[1] >= budget.first_hour(self._now)
            }

    @classmethod
    def lock(cls, run: Run, connection: str, pin: VerifiedPin) -> "Budgets":
        return cls.of(run, pin, connection, *rows.run(cls.locking(run, connection)))

    @staticmethod
    def locking(run: Run, *connections: str) -> rows.Statement:
        query = _budgets_on(connections, (run.workflow_name, *run.counts_as))
        return rows.for_update(query.statement(run.submitter, str(run.standing_id)), Budget._meta.db_table)

    @classmethod
    def of(cls, run: Run, pin: VerifiedPin, connection: str, locked: rows.Answer | None = None) -> "Budgets":
        """Build those that bear on one connection from the answer to `locking`."""
        found = map(_budget_in, locked.found if locked else ())
        return cls(run, _bearing_on([connection], found), pin)

    # Measuring

    def identify(self, step: Step, effects: Sequence[FrozenEffect]) -> None:
        """Find in bulk the recipients of these effects, if a budget needs them."""
        if self._for_each and (unread := [each for each in effects if each.id not in self._recipients]):
            self._recipients.update(zip([each.id for each in unread], recipients_of(step, unread), strict=True))

    def read_ahead(self, step: Step, effects: Sequence[FrozenEffect]) -> None:
        """Read in bulk what these effects' recipients have used."""
        self.identify(step, effects)
        for budget in self._for_each:
            self._read(budget, [digest for each in effects for digest in self._recipients[each.id]])

    def draw_of(self, step: Step, effect: FrozenEffect, figures: Figures) -> Draw:
        if self._for_each and effect.id not in self._recipients:
            self.read_ahead(step, [effect])
        count, amount, currency = figures
        unpriced = bool(effect.fingerprint and not effect.amount)
        return Draw(count, amount * PARTS, currency, unpriced, self._recipients.get(effect.id))

    def _entries(self, draw: Draw, budgets: Iterable[Budget], at: datetime) -> Entries:
        writes, money, currency, unpriced, recipients, is_model = draw
        entries: Entries = []
        for budget in budgets:
            signed = budget.scope == _STANDING  # for writes, and for each currency apart
            if (signed and is_model) or (budget.per and recipients is None):
                continue
            parts: int | None = money
            if not budget.currency:
                parts = writes * PARTS
            elif unpriced and not signed:
                entries.append(((budget.id, UNPRICED, EVERYONE), unpriced * PARTS))
            elif money and currency != budget.currency:
                parts = 0 if signed else self._rates_at(at).convert(money, currency, budget.currency)
            if parts is None and not self._has_its_own(budget, currency):
                entries.append(((budget.id, currency, EVERYONE), money))
            elif parts and budget.per and recipients:
                each = parts if budget.currency or len(recipients) == 1 else PARTS
                for recipient in recipients:
                    entries.append(((budget.id, "", recipient), each))
            elif parts:
                entries.append(((budget.id, UNNAMED if budget.per else "", EVERYONE), parts))
        return entries

    def _has_its_own(self, budget: Budget, currency: str) -> bool:
        return any(
            (each.scope, each.target, each.currency) == (budget.scope, budget.target, currency) for each in self.locked
        )

    def _rates_at(self, reserved_at: datetime) -> Rates:
        """Find the rates of a reservation, so that it is given back as it was taken."""
        if self._pin is None or reserved_at >= self._pin.issued_at:
            return self._rates
        pins = (VerifiedPin(pin.document) for pin in self._run.pins.reverse())
        return next((pin.rates for pin in pins if pin.issued_at <= reserved_at), NO_RATES)

    def _read(self, budget: Budget, recipients: Iterable[int]) -> None:
        pk, used = budget.id, self._used
        unread = sorted({each for each in recipients if (pk, "", each) not in used})
        for start in range(0, len(unread), CHUNK):
            found = _read_uses(budget, some := unread[start : start + CHUNK], self._now)
            used |= {(pk, "", each): found.get(each, 0) for each in some}
        if unread and (mark := self._earmarks.get(pk)):  # it stays the run's, though others had leave to exceed
            total = _total(pk)
            used[total] = self._unbooked[total] = min(used[total], max(mark.limit, budget.limit) * PARTS) - mark.parts

    def _used_of(self, account: Account) -> int:
        if account not in self._used:
            budget_id, unmeasured, recipient = account
            if unmeasured:
                self._used[account] = self._over[_key(account)] * PARTS
            else:
                self._read(self._by_id[budget_id], [recipient])
        return self._used[account]

    def _room(self, account: Account) -> int:
        """Count the parts that an account has left, which are fewer than none beyond its limit."""
        used = self._used_of(account)
        return -used if account[1] else self._by_id[account[0]].limit * PARTS - used

    def _beyond(self, account: Account, parts: int) -> int:
        """Count the whole units by which adding `parts` takes an account further beyond its limit."""
        room = self._room(account)
        return 0 if room >= parts and room >= 0 else _whole(max(parts - room, 0)) - _whole(max(-room, 0))

    def _leave_left(self, key: str) -> int:
        return max(self._leave.get(key, 0) - self._over[key], 0)

    def shares(self, demand: Iterable[tuple[Collection[str], Iterable[Draw]]]) -> list[BudgetShare]:
        """Say which budgets a demand draws on, and what is left of each. Draws come with their connections."""
        wanted, groups = defaultdict[Account, int](int), defaultdict[tuple[int, str], list[Account]](list)
        for connections, draws in demand if self.locked else ():
            budgets = _bearing_on(connections, self.locked)
            for draw in draws if budgets else ():
                for account, parts in self._entries(draw, budgets, self._now):
                    wanted[account] += parts
        for account in wanted:
            groups[account[:2]].append(account)
        shares = []
        for (budget_id, unmeasured), accounts in sorted(groups.items()):
            budget = self._by_id[budget_id]
            self._read(budget, [] if unmeasured else [recipient for _, _, recipient in accounts])
            left = [self._room(account) - wanted[account] for account in accounts]
            top, short = accounts[left.index(min(left))], compress(accounts, [room < 0 for room in left])
            over = [beyond for account in short if (beyond := self._beyond(account, wanted[account]))]
            sizes = 0 if unmeasured else _whole(self._used_of(top)), _whole(wanted[top])
            fits = sum(over) <= self._leave_left(_key(top))
            theirs = (pk for pk, named in self._recipients.items() if named == top[2:])
            effect = next(theirs, None) if budget.per else None
            shares.append(BudgetShare(budget, *sizes, unmeasured, sum(over), len(over), fits, wanted[top], effect))
        return shares

    # Reserving

    def lacking(self, draw: Draw) -> Budget | None:
        """Find a budget that a draw does not fit, even with the run's leave to exceed it."""
        over: dict[str, int] = {}
        for account, parts in self._entries(draw, self.locked, self._now):
            if beyond := self._beyond(account, parts):
                key = _key(account)
                over[key] = over.get(key, 0) + beyond
                if over[key] > self._leave_left(key):
                    return self._by_id[account[0]]
        return None

    def counts_left(self, draw: Draw) -> Iterator[int]:
        """Say how many writes each budget of a count still allows a call whose own count is not known."""
        counting = [budget for budget in self.locked if not budget.currency]
        for account, _ in self._entries(draw._replace(writes=1), counting, self._now):
            yield max(self._room(account) // PARTS, 0) + self._leave_left(_key(account))

    def book(self, draw: Draw, sign: int, reserved_at: datetime) -> None:
        """Add to, or with a sign of -1 give back to, the period in which the reservation was taken."""
        older = [budget for budget in self.locked if budget.created_at <= reserved_at]
        for account, parts in self._entries(draw, older, reserved_at):
            budget_id, unmeasured, recipient = account
            hour, first = _hours(self._by_id[budget_id].period, reserved_at, self._now)
            if not unmeasured:
                self._changes[budget_id, recipient, hour] += sign * parts
            if unmeasured or hour >= first:
                if beyond := self._beyond(account, sign * parts):
                    self._over[_key(account)] = max(self._over[_key(account)] + beyond, 0)
                self._used[account] += sign * parts

    def set_aside(self, wanted: Mapping[int, int]) -> bool:
        """Make the run's earmarks these parts, by budget, less what goes beyond a limit. False if one is short."""
        for budget in self.locked:
            total, parts = _total(budget.id), wanted.get(budget.id, 0)
            if parts and self._beyond(total, parts) > self._leave_left(_key(total)):
                return False
            parts = parts and min(parts, max(self._room(total), 0))
            self._earmark(budget.id, Earmark(parts, budget.hour_of(self._now), budget.limit))
        return True

    def _earmark(self, budget_id: int, mark: Earmark) -> None:
        if old := self._earmarks.get(budget_id):
            self._changes[budget_id, EVERYONE, old.hour] -= old.parts
        self._changes[budget_id, EVERYONE, mark.hour] += mark.parts
        self._earmarks[budget_id] = mark

    def saving(self) -> list[rows.Statement]:
        """Build the statements that store what was booked, what is left of earmarks, and any excess."""
        if not self.locked:
            return []
        for budget_id, mark in self._earmarks.items():
            total = _total(budget_id)
            if total in self._unbooked:  # what its writes took comes out of it, and what they gave back goes in
                drawn = self._used[total] - self._unbooked.pop(total)
                self._earmark(budget_id, mark._replace(parts=max(mark.parts - drawn, 0)))
        run, statements = self._run, []
        marks = {key: mark for key, mark in run.earmarks.items() if int(key) not in self._by_id}
        for budget_id, mark in self._earmarks.items():
            # One that is used up stays, to take back a write that must be sent again. Beyond a limit, leave does that.
            if mark.parts or not self._over[_key(_total(budget_id))]:
                marks[str(budget_id)] = list(mark)
        if (dict(+self._over), marks) != (run.over_budgets, run.earmarks):
            run.over_budgets, run.earmarks = dict(+self._over), marks
            statements.append(rows.saving(run, "over_budgets", "earmarks"))
        if changes := [(*where, *divmod(parts, PARTS)) for where, parts in self._changes.items() if parts]:
            sql, params = bulk.inserting(BudgetUse, ("budget_id", "recipient", "hour", "used", "parts"), changes)
            statements.append(rows.Statement(f"{sql} {_OR_ADD}", params))
        self._changes.clear()
        return statements


def _bearing_on(connections: Collection[str], budgets: Iterable[Budget]) -> list[Budget]:
    return [each for each in budgets if each.scope != Budget.Scope.CONNECTION or each.target in connections]


def _whole(parts: int) -> int:
    return -(-parts // PARTS)


@lru_cache(maxsize=16)
def _hours(period: str, reserved_at: datetime, now: datetime) -> tuple[int, int]:
    budget = Budget(period=period)
    return budget.hour_of(reserved_at), budget.first_hour(now)


@lru_cache(maxsize=1024)
def _budget_in(row: tuple[Any, ...]) -> Budget:
    """Read a locked budget once for as long as none of its columns changes."""
    return Budget.objects.get(pk=row[0])


@cache
def _uses_sql(vendor: str) -> str:
    return f"""
        SELECT recipient, SUM(used), SUM(parts) FROM {_USES}
        WHERE budget_id = %s AND hour >= %s AND recipient {bulk.among_integers(vendor)} GROUP BY recipient
    """


def _read_uses(budget: Budget, recipients: Sequence[int], now: datetime) -> dict[int, int]:
    params = [budget.id, budget.first_hour(now), dumps(recipients)]
    found = bulk.fetch(rows.Statement(_uses_sql(database.vendor), params), 3)
    return {recipient: max(int(used) * PARTS + int(parts), 0) for recipient, used, parts in found}
