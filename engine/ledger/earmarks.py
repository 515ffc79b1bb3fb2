"""Set aside from budgets what a run is known to need, so that no rival leaves it with half its job done.

An earmark counts as used from the start. The run's writes then draw on it, and its end gives back the rest.
"""

from collections.abc import Sequence

from django.db import transaction

from engine.ledger.budgets import Budgets, BudgetShare, Earmark
from engine.ledger.runs import lock_run, update_run, wake
from engine.models import Budget, Hold, HoldKind, HoldState, Run
from engine.store import rows
from engine.store.pins import VerifiedPin


def earmark(run: Run, pin: VerifiedPin | None, shares: Sequence[BudgetShare]) -> bool:
    """Replace a locked run's earmarks with these shares of total budgets. False if one no longer fits."""
    ids = {*map(int, run.earmarks), *(share.budget.id for share in shares)}
    budgets = Budgets(run, list(Budget.objects.filter(pk__in=ids).select_for_update(no_key=True)), pin)
    if budgets.locked and not budgets.set_aside({share.budget.id: share.parts for share in shares}):
        return False
    rows.run(*budgets.saving())
    return True


def release_earmarks(run: Run) -> None:
    if any(Earmark(*mark).parts for mark in run.earmarks.values()):
        earmark(run, None, [])
        transaction.on_commit(wake_budget_holds, robust=True)
    if run.earmarks:
        update_run(run, earmarks={})


def wake_budget_holds() -> None:
    """Have workers look again at the runs that wait for a budget. Call it outside any transaction."""
    for run_id in Hold.objects.filter(kind=HoldKind.BUDGET, state=HoldState.OPEN).values_list("run_id", flat=True):
        with transaction.atomic():
            wake(lock_run(run_id))
