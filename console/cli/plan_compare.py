"""Compare a plan with an earlier one, for `--compare`."""

from collections.abc import Iterator

from engine.actions.protocol import ActionClass
from engine.core import limits
from engine.core.errors import Invalid, Problem
from engine.core.money import format_spend
from engine.core.sizes import SpendCeiling
from engine.core.values import shown
from engine.planning.plan import NodePlan, Plan
from engine.planning.wording import noun_of, size_words
from engine.workflow.reader import read_json


def read_plan(data: bytes, name: str) -> Plan:
    document = read_json(data, name, limits.INPUT_BYTES)
    try:
        plan = Plan.from_json({key: value for key, value in document.items() if key != "review"})
        size_words(plan.count, plan.spend)  # putting it into words shows that its figures are figures
        changes(plan, plan)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Invalid([Problem(name, "this is not a plan as `planpin plan --json` writes one.")]) from None
    return plan


def changes(previous: Plan, plan: Plan) -> list[str]:
    """Describe each way in which the two plans differ, in a sentence."""
    found = []
    if (previous.count, previous.spend) != (plan.count, plan.spend):
        before, after = (size_words(each.count, each.spend, noun_of(each)) for each in (previous, plan))
        found.append(f"In total: {before} → {after}.")
    if previous.decision != plan.decision:
        found.append(f"Decision: {previous.decision} → {plan.decision}.")
    if previous.max_spend != plan.max_spend:
        before, after = (_ceiling(each.max_spend) for each in (previous, plan))
        found.append(f"max_spend_cents: {before} → {after}.")
    for node in plan.nodes:
        old = previous.node(node.id)
        found += [f'Node "{node.id}" is new: {_summary(node)}.'] if old is None else _node_changes(old, node)
    found += [f'Node "{node.id}" is gone: {_summary(node)}.' for node in previous.nodes if plan.node(node.id) is None]
    found += [f"It now reaches {host}." for host in plan.hosts if host not in previous.hosts]
    return found


def _summary(node: NodePlan) -> str:
    undo = ", irreversible" if node.action_class == ActionClass.IRREVERSIBLE else ""
    return f"{node.action}, {size_words(node.count, node.spend, node.noun)}{undo}"


def _node_changes(old: NodePlan, new: NodePlan) -> Iterator[str]:
    def aspects(node: NodePlan) -> dict[str, str]:
        return {
            "action": ", ".join(dict.fromkeys([node.action, *node.uses])),
            "class": node.action_class,
            "connection": ", ".join(sorted(set(node.uses.values()))),
            "size": size_words(node.count, node.spend, node.noun),
            "largest amount": "unknown" if node.largest is None else format_spend(node.largest),
            "checkpoint": "yes" if node.asks else "no",
            "model calls": str(node.model_calls or 0),
        }

    was = aspects(old)
    for aspect, now in aspects(new).items():
        if was[aspect] != now:
            yield f'Node "{new.id}", {aspect}: {was[aspect]} → {now}.'
    for name in dict.fromkeys([*old.known, *new.known]):
        if (name in old.known, old.known.get(name)) != (name in new.known, new.known.get(name)):
            before, after = (shown(node.known[name]) if name in node.known else "not fixed" for node in (old, new))
            yield f'Node "{new.id}", argument {name}: ' + ("changed." if before == after else f"{before} → {after}.")


def _ceiling(ceiling: SpendCeiling | None) -> str:
    if ceiling is None:
        return "none"
    return f"{ceiling:,}" if isinstance(ceiling, int) else format_spend(ceiling)
