"""Work out what granting some or all items of an `each` allows each of its stages."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from engine.commands.amounts import Lowered, saving_of, with_amounts
from engine.core.data import Json
from engine.core.sizes import Size, add_spend
from engine.models import Step
from engine.planning.allowances import Allowance, ranges_through
from engine.planning.grants import Priced, select
from engine.planning.plan import EachPlan
from engine.planning.terms import Part
from engine.store.item_demand import StageDemand, at_the_gate, demand_by_stage

Allowances = Mapping[str, Allowance]


def _choose(step: Step, part: Part | None, stages: Allowances) -> tuple[Allowance, dict[str, StageDemand] | None]:
    """Work out the allowance of the `each` itself, and what the chosen items need. That is None if all are chosen."""
    chosen = part and select(step.node, (_priced(*item, stages) for item in at_the_gate(step, stages)), part)
    if not chosen:
        return Allowance(list_digest=step.list_digest, items=ranges_through(step.list_length - 1)), None
    own = Allowance(list_digest=step.list_digest, items=chosen.items, rest=chosen.rest)
    return own, demand_by_stage(most for index, most in at_the_gate(step, stages) if own.covers(index))


def _priced(index: int, most: Json, stages: Collection[str]) -> Priced:
    known = [figures for name, figures in most.items() if figures and name in stages]
    spend: dict[str, int] = {}
    for figures in known:
        spend = add_spend(spend, figures[1])
    return Priced(index, sum(figures[0] for figures in known), spend)


def part_of_plan(step: Step, each: EachPlan, allowances: Allowances, part: Part) -> dict[str, Allowance]:
    """Lower a plan's allowances to what a part of the list needs."""
    own, demands = _choose(step, part, allowances)
    if demands is None:
        return {}
    amended = {}
    for name in demand_by_stage(most for _, most in at_the_gate(step, {})):
        old, needed = allowances[name], demands.get(name, StageDemand()).size
        spend = {code: min(minor, old.size.spend.get(code, 0)) for code, minor in needed.spend.items()}
        amended[name] = replace(old, size=Size(min(needed.count, old.size.count), add_spend({}, spend)))
    return _for_items(each, own, amended)


def items_of_request(
    step: Step, each: EachPlan, seen: Json, part: Part | None, lowered: Mapping[str, Lowered]
) -> tuple[dict[str, Allowance], Size]:
    """Work out the allowances, and the size granted, for a request about the list."""
    asked = seen["stages"] or {}
    amended = {
        name: with_amounts(Allowance.from_json(one["wanted"]), lowered.get(name, {})) for name, one in asked.items()
    }
    (own, demands), total = _choose(step, part, amended), Size()
    for name, stage in asked.items():
        whole = Size.from_json(stage["requested"])
        size = whole - saving_of(lowered.get(name, {})) if demands is None else demands.get(name, StageDemand()).size
        amended[name], total = replace(amended[name], size=amended[name].size - whole + size), total + size
    return _for_items(each, own, amended), total


def _for_items(each: EachPlan, own: Allowance, stages: Allowances) -> dict[str, Allowance]:
    """Hold the stages to the granted items too, where their effects have those numbers, so that a receipt proves it."""
    numbered = {stage["id"] for stage in each.stages if not stage["fans_out"]}
    held = {name: replace(one, items=own.items, rest="ask") for name, one in stages.items() if name in numbered}
    return {**stages, **held, each.id: own}
