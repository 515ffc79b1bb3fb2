"""Estimates in words. A bound reads "at most", and what is unknown never reads as 0."""

from collections.abc import Sequence

from engine.core.money import format_spend
from engine.core.sizes import Spend
from engine.planning.plan import EachPlan, Estimate, Plan

WRITES = ("write", "writes")
ITEMS = ("item", "items")


def noun_of(plan: Plan) -> Sequence[str]:
    """Name what the plan's total counts: charges if all its writes are charges."""
    nouns = {node.noun for node in plan.nodes if node.writes and node.may_run}
    return nouns.pop() if len(nouns) == 1 else WRITES


def count_words(count: Estimate[int], noun: Sequence[str] = WRITES) -> str:
    if count.value is None:
        return f"an unknown number of {noun[1]}"
    return f"{_bound(count.kind)}{count.value:,} {noun[count.value != 1]}"


def spend_words(spend: Estimate[Spend]) -> str:
    if spend.value is None:
        return "amount unknown"
    return (_bound(spend.kind) if spend.value else "") + format_spend(spend.value)


def size_words(count: Estimate[int], spend: Estimate[Spend], noun: Sequence[str] = WRITES) -> str:
    """Word a count with its spend: `at most 1 charge, at most $50.00`."""
    return count_words(count, noun) + ("" if spend.value == {} else f", {spend_words(spend)}")


def _bound(kind: str) -> str:
    return "at most " if kind == "at_most" else ""


def flow_words(plan: Plan, each: EachPlan) -> str:
    """Word a flow: `200 items: each at most one charge, then one write; or, if charge is refused, one mail`."""
    planned = [(stage, node) for stage in each.stages if (node := plan.node(stage["id"])) and node.may_run]

    def branch(handles: str | None) -> str:
        stages = [(stage, node) for stage, node in planned if stage["handles"] == handles]
        return ", then ".join(node.noun[1] if stage["fans_out"] else f"one {node.noun[0]}" for stage, node in stages)

    words = f"{count_words(each.count, ITEMS)}: each at most {branch(None) or 'nothing'}"
    for refused in dict.fromkeys(stage["handles"] for stage, _ in planned if stage["handles"]):
        words += f"; or, if {refused.removeprefix(f'{each.id}/')} is refused, {branch(refused)}"
    return words
