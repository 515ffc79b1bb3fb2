"""Hold a run whose known demand passes a budget, and lift that hold once there is room."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NoReturn

from django.utils import timezone

from engine.actions.openai import Chat
from engine.admission.budgets import budgets_of, explain_share, sized_draws, unit_of, waiting_draws
from engine.admission.doubt import resume_doubt
from engine.core.sizes import Size
from engine.ledger.budgets import Budgets, BudgetShare, Draw, model_draw
from engine.ledger.earmarks import earmark
from engine.ledger.holds import close_hold
from engine.ledger.runs import start_run
from engine.models import HoldKind, HoldState, RunState, Step
from engine.models.effects import Kind
from engine.models.holds import BudgetDetails
from engine.planning.gate import Demand
from engine.store.frozen import pending_chunks
from engine.store.prices import most_cost_of
from engine.worker.known_demand import later_demand, later_writers, unlisted_demand, waiting_size
from engine.worker.lease import RunLease, Suspend


def claim_budgets(lease: RunLease, step: Step) -> None:
    """Return only if all that the run is known to need fits every budget, and is earmarked in those for a total."""
    totals = [share for share in check_budgets(lease, step) if not (share.unmeasured or share.budget.per)]
    if totals and (step.list_length > 1 or later_writers(lease, step)):  # one call cannot stop half way
        with lease.commit("earmark") as run:
            if not earmark(run, lease.pin, totals):
                raise Suspend(timezone.now())  # a rival has just taken the room


def check_budgets(lease: RunLease, step: Step) -> list[BudgetShare]:
    """Return only if all that the run is known to need, from this step on, fits every budget."""
    # An agent that has run out would otherwise ask again at each of its model's calls.
    calls = (lease.node_plan(step).model_calls or 1) if step.type == "agent" else 1
    shares, unlisted = _shares(lease, step, calls)
    if short := [share for share in shares if not share.fits]:
        first, unit = short[0], unit_of(short[0])
        limit, over = 0 if first.unmeasured else first.budget.limit, {share.key: share.over for share in short}
        details = BudgetDetails(first.budget.id, first.budget.name, unit, limit, first.used, first.over, over)
        later = later_demand(lease, step, unlisted)
        lease.hold(step, " ".join(map(explain_share, short)), details, Demand(size=waiting_size(step)), later=later)
    return shares


def hold_for_budget(lease: RunLease, step: Step) -> NoReturn:
    """Hold after a budget has refused a reservation, unless another run has given some back meanwhile."""
    check_budgets(lease, step)
    raise Suspend(timezone.now() + timedelta(seconds=0.5))


def lift_budget_hold(lease: RunLease) -> datetime | None:
    """Let a run go on if its budgets now have room. Else say when to look again: periods turn on the hour."""
    hold = lease.run.open_hold if lease.run.state == RunState.HELD else None
    if hold is None or hold.kind != HoldKind.BUDGET:
        return None
    next_hour = timezone.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    shares, _ = _shares(lease, next(step for step in lease.steps if step.pk == hold.step_id))
    if not all(share.fits for share in shares):
        return next_hour
    with lease.commit("lift") as run:
        hold.run = run
        close_hold(hold, HoldState.CANCELLED, comment="The budget has room now, so the run went on within it.")
        resume_doubt(run)
        start_run(run)
    raise Suspend(None)


def _shares(lease: RunLease, step: Step, model_calls: int = 1) -> tuple[list[BudgetShare], dict[str, Size]]:
    budgets = budgets_of(lease.run, lease.plan, lease.pin)
    if not budgets.locked:
        return [], {}
    unlisted = unlisted_demand(lease, step, freeze=lease.run.state == RunState.RUNNING)
    return budgets.shares(_demand(lease, budgets, step, unlisted, model_calls)), unlisted


def _demand(
    lease: RunLease, budgets: Budgets, step: Step, unlisted: dict[str, Size], model_calls: int
) -> Iterator[tuple[Collection[str], Iterable[Draw]]]:
    uses = lease.node_plan(step).uses
    if endpoint := lease.setup.endpoints.get(uses.get(Chat.id, "")):
        chats = (effect for chunk in pending_chunks(step, action=Chat.id) for effect in chunk)
        yield [uses[Chat.id]], [model_draw(most_cost_of(chat, endpoint.options)) for chat in chats] * model_calls
    for each in (step, *later_writers(lease, step)):
        node, allowance = lease.node_plan(each), lease.pin.allowance(each.node)
        if each.node in unlisted:
            yield node.uses.values(), sized_draws(unlisted[each.node], unpriced=bool(node.unpriced))
        elif each.type == "agent":  # each of its tools has a connection of its own
            for tool, name in node.uses.items():
                yield [name], waiting_draws(budgets, each, allowance.covers, action=tool)
        elif (
            action := lease.setup.catalog.get(node.action)
        ) and action.measured:  # until a trial, its count is a bound
            tried = set(each.attempts.filter(budget=Kind.MEASURE).values_list("effect__index", flat=True))
            yield node.uses.values(), waiting_draws(budgets, each, set(filter(allowance.covers, tried)).__contains__)
        else:
            yet_to_ask = each is not step and allowance.items == () and allowance.rest == "ask"
            connections = [] if each.type == "task" else list(node.uses.values())
            yield connections, waiting_draws(budgets, each, None if yet_to_ask else allowance.covers)
