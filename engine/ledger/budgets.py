"""Budgets that many runs share: what is left of them, and reserving from them."""

from collections import Counter
from datetime import date, datetime
from typing import NamedTuple

from django.db.models import Q, QuerySet
from django.utils import timezone

from engine.core.data import Json
from engine.core.sizes import Size
from engine.ledger.runs import update_run
from engine.models import Budget, BudgetUse, Hold, HoldKind, Run
from engine.planning.plan import Plan
from engine.store import rows


def budgets_for(run: Run, connections: list[str]) -> QuerySet[Budget]:
    return Budget.objects.filter(
        Q(scope=Budget.Scope.CONNECTION, target__in=connections)
        | Q(scope=Budget.Scope.WORKFLOW, target=run.workflow_name)
        | Q(scope=Budget.Scope.SUBMITTER, target=run.submitter)
        | Q(scope=Budget.Scope.STANDING, target=str(run.standing_id))
    )


def measure(budget: Budget, size: Size) -> int:
    return size.spend.get(budget.currency, 0) if budget.currency else size.count


def budget_used(budget: Budget) -> int:
    use = budget.uses.filter(period_start=budget.period_start(timezone.now())).first()
    return use.used if use else 0


class BudgetShare(NamedTuple):
    budget: Budget
    used: int
    wanted: int


def budget_shares(hold: Hold) -> list[BudgetShare]:
    """How much of each budget a request would use. What is unknown in it will be asked about again."""
    nodes = Plan.from_json(hold.document.get("plan") or hold.run.stored("plan")).nodes
    if hold.kind == HoldKind.PLAN:
        sizes = [(node, Size(node.count.value or 0, node.spend.value or {})) for node in nodes if node.writes]
    else:
        sizes = [
            (node, Size.from_json(hold.document["requested"])) for node in nodes if node.id == hold.document["node"]
        ]
    shares = []
    for budget in budgets_for(hold.run, [name for node, _ in sizes for name in node.uses.values()]):
        anywhere = budget.scope != Budget.Scope.CONNECTION
        wanted = sum(measure(budget, size) for node, size in sizes if anywhere or budget.target in node.uses.values())
        if wanted:
            shares.append(BudgetShare(budget, budget_used(budget), wanted))
    return shares


class Budgets:
    """The budgets that bear on one run's writes through one connection, locked for one transaction.

    `leave` is the pin's: by how much this run may exceed each of them.
    """

    def __init__(self, run: Run, locked: list[Budget], leave: Json) -> None:
        self._run, self.locked, self._leave, self._now = run, locked, leave, timezone.now()
        self._uses: dict[tuple[int, date], BudgetUse] = {}
        self._over = Counter[str](run.over_budgets)

    @classmethod
    def lock(cls, run: Run, connection: str, leave: Json) -> "Budgets":
        return cls.of(run, leave, *rows.run(cls.locking(run, connection)))

    @staticmethod
    def locking(run: Run, connection: str) -> rows.Statement:
        return rows.locking_all(budgets_for(run, [connection]))

    @classmethod
    def of(cls, run: Run, leave: Json, locked: rows.Answer | None = None) -> "Budgets":
        """From the answer to `locking`."""
        ids = [budget_id for (budget_id,) in locked.found] if locked else []
        return cls(run, list(Budget.objects.filter(id__in=ids)) if ids else [], leave)

    def _use(self, budget: Budget, moment: datetime) -> BudgetUse:
        key = (budget.id, budget.period_start(moment))
        if key not in self._uses:
            self._uses[key] = BudgetUse.objects.get_or_create(budget=budget, period_start=key[1])[0]
        return self._uses[key]

    def left(self, budget: Budget) -> int:
        name = str(budget.id)
        unused_leave: int = max(self._leave.get(name, 0) - self._over[name], 0)
        return max(budget.limit - self._use(budget, self._now).used, 0) + unused_leave

    def lacking(self, size: Size) -> Budget | None:
        return next((budget for budget in self.locked if measure(budget, size) > self.left(budget)), None)

    def book(self, change: Size, reserved_at: datetime) -> None:
        """Add to, or with a negative size give back to, the period in which the reservation was taken."""
        for budget in self.locked:
            if (amount := measure(budget, change)) and budget.created_at <= reserved_at:
                use, name = self._use(budget, reserved_at), str(budget.id)
                before, use.used = use.used, max(use.used + amount, 0)
                beyond = max(use.used - budget.limit, 0) - max(before - budget.limit, 0)
                self._over[name] = max(self._over[name] + beyond, 0)

    def save(self) -> None:
        for use in self._uses.values():
            use.save(update_fields=["used"])
        if (over := dict(+self._over)) != self._run.over_budgets:
            update_run(self._run, over_budgets=over)
