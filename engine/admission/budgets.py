"""Work out what a run is known to need from budgets, for its plan, its requests and its gate alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from engine.core.errors import BrokenSeal
from engine.core.money import format_money
from engine.core.sizes import PARTS, Size
from engine.ledger.budgets import UNNAMED, UNPRICED, Budgets, BudgetShare, Draw, budgets_for
from engine.models import EffectState, Hold, HoldKind, Run, Step
from engine.planning.plan import NodePlan, Plan
from engine.store.frozen import CHUNK, pending_chunks
from engine.store.pins import VerifiedPin, verified_pin

_LISTED_FOR_A_PAGE = 20_000  # a longer list is measured by its size, which says nothing of each recipient


def budgets_of(run: Run, plan: Plan, pin: VerifiedPin | None) -> Budgets:
    return Budgets(run, budgets_for(run, plan.connections), pin)


def sized_draws(size: Size, *, unpriced: bool = False) -> list[Draw]:
    money = [Draw(0, minor * PARTS, currency) for currency, minor in size.spend.items()]
    return [Draw(size.count, unpriced=size.count if unpriced else 0), *money]


def waiting_draws(
    budgets: Budgets, step: Step, wanted: Callable[[int], bool] | None = None, **which: str
) -> Iterator[Draw]:
    """Measure a step's pending writes: all of them, or those whose index is `wanted`."""
    for chunk in pending_chunks(step, CHUNK, writes=True, **which) if step.tally.get(EffectState.PENDING) else ():
        effects = [effect for effect in chunk if wanted is None or wanted(effect.index)]
        budgets.identify(step, effects)
        yield from (budgets.draw_of(step, effect, effect.figures) for effect in effects)


def plan_shares(run: Run, plan: Plan, steps: Sequence[Step] = ()) -> list[BudgetShare]:
    """Say how much of each budget a plan could use. Neither it nor the run need be stored."""
    budgets, stored = budgets_of(run, plan, None), {step.node: step for step in steps if step.frozen}

    def draws(node: NodePlan) -> Iterator[Draw]:
        if (step := stored.get(node.id)) and step.list_length <= _LISTED_FOR_A_PAGE:
            return waiting_draws(budgets, step)
        return iter(sized_draws(Size(node.count.value or 0, node.spend.value or {}), unpriced=bool(node.unpriced)))

    shares = budgets.shares((node.uses.values(), draws(node)) for node in plan.nodes if node.writes)
    measured = {share.budget for share in shares}  # one for each recipient applies even if they are not known here
    return shares + [BudgetShare(each, 0, 0) for each in budgets.locked if each.per and each not in measured]


def budget_shares(hold: Hold) -> list[BudgetShare]:
    """Say how much of each budget a request would use. What is unknown in it will be asked about again."""
    run, seen = hold.run, hold.document
    plan = Plan.from_json(seen.get("plan") or run.stored("plan"))
    if hold.kind == HoldKind.PLAN:
        return plan_shares(run, plan, list(run.steps.all()))
    pin, sizes = None, {seen["node"]: seen["requested"], **seen.get("later", {})}
    sizes |= {name: stage["requested"] for name, stage in (seen.get("stages") or {}).items()}
    with suppress(BrokenSeal):
        pin = verified_pin(run)
    budgets, step = budgets_of(run, plan, pin), hold.step

    def draws(node: NodePlan) -> Iterator[Draw]:
        if step and step.node == node.id and step.list_length <= _LISTED_FOR_A_PAGE:
            return waiting_draws(budgets, step)
        return iter(sized_draws(Size.from_json(sizes[node.id]), unpriced=bool(node.unpriced)))

    return budgets.shares((node.uses.values(), draws(node)) for node in plan.nodes if node.id in sizes)


def unit_of(share: BudgetShare) -> str:
    """Return the currency of a share's figures. It is empty for a count."""
    return {"": share.budget.currency, UNNAMED: share.budget.currency, UNPRICED: ""}.get(
        share.unmeasured, share.unmeasured
    )


def explain_share(share: BudgetShare) -> str:
    """Say why a demand is not within a budget. It is empty if it is."""
    budget, unit = share.budget, unit_of(share)
    over, name = format_money(share.over, unit) if unit else f"{share.over:,}", f'The budget "{budget.name}"'
    if not share.over:
        return ""
    if share.unmeasured == UNPRICED:
        return f"{name} cannot count money that has no price, which {over} of the calls may move."
    if share.unmeasured == UNNAMED:
        return f"{name} is for each recipient, and cannot count {over} for which Planpin knows no recipient."
    if share.unmeasured:
        return f"{name} cannot count {over}, since the run has no rate from {unit} to {budget.currency}."
    people = "recipient" if share.recipients_over == 1 else "recipients"
    whom = f" for {share.recipients_over:,} {people}" if budget.per else ""
    return f"{name} has too little left {budget.period_text}{whom}. Going on exceeds it by {over}."
