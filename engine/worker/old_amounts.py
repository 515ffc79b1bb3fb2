"""Notice writes that would still use an amount from a list, after an approver has lowered it in another step."""

import re
from collections.abc import Iterator
from typing import Any

from engine.admission.holds import GRANTS_ITEMS
from engine.models import EffectState, HoldState, Step
from engine.store import bulk
from engine.worker.lease import RunLease
from engine.workflow.dependencies import paths_of, with_sources
from engine.workflow.nodes import CallNode, Node
from engine.workflow.paths import Path, follow, is_item, is_subitem, paths_in

_NAMED = 10


def unseen_old_amounts(lease: RunLease, step: Step) -> str:
    """Say which of a step's waiting writes may have the amount from before, unless a person has seen them since."""
    lowered = [one for one in lease.steps if lease.pin.allowance(one.node).amounts and one.id != step.id]
    if not (lowered and step.is_call) or _was_seen(lease, step):
        return ""
    return " ".join(sentence for other in lowered for sentence in _explain(lease, step, other))


def _was_seen(lease: RunLease, step: Step) -> bool:
    lowerings = [
        event.at for event in lease.run.events.filter(kind="effects.lowered") if event.data["node"] != step.node
    ]
    seen = step.holds.filter(kind__in=GRANTS_ITEMS, state=HoldState.APPROVED).filter(
        opened_at__gte=max(lowerings, default=lease.run.created_at)
    )
    return lease.pin.allowance(step.node).list_digest == step.list_digest and seen.exists()


def _explain(lease: RunLease, step: Step, other: Step) -> Iterator[str]:
    nodes, amounts = lease.workflow.nodes, lease.pin.allowance(other.node).amounts
    node, priced = nodes[step.position], nodes[other.position]
    effect = other.effects.filter(index=min(amounts)).exclude(original=None).first()
    if not (effect and isinstance(priced, CallNode) and _origins(lease, node) & _origins(lease, priced)):
        return
    fields = {path[-1].casefold() for path in _changed(priced.args, effect.original["args"], effect.args)}
    between = with_sources({node.id}, nodes) - with_sources({priced.id}, nodes)
    users = [one for one in nodes if one is node or (one.id in between and not isinstance(one, CallNode))]
    if not (used := [field for field in sorted(fields) if any(_uses(one, field, priced) for one in users)]):
        return
    rows = bulk.select(other.effects.all(), ["index", "item"])
    changed, own = {row for index, row in rows if index in amounts}, lease.pin.allowance(step.node).amounts
    others = {row for _, row in rows} - changed
    waiting = bulk.select(step.effects.filter(state=EffectState.PENDING), ["index", "item"])
    if suspects := sorted((index, row) for index, row in waiting if row not in others and index not in own):
        known = all(row in changed for _, row in suspects) and len(suspects) <= _NAMED
        which = f", for item {', '.join(str(index + 1) for index, _ in suspects)}" if known else ""
        yield (
            f'An approver lowered amounts in node "{other.node}", and this step still uses "{used[0]}" as the list '
            f"has it{which}. Leave out whatever that makes wrong."
        )


def _changed(template: Any, before: Any, after: Any, inside: Path = ()) -> Iterator[Path]:
    """Yield the paths that were written for the argument which differs."""
    if isinstance(before, dict | list):
        for key in before if isinstance(before, dict) else range(len(before)):
            if isinstance(template, str):  # it gave this whole object
                yield from _changed(template, before[key], after[key], (*inside, str(key)))
            else:
                yield from _changed(follow(template, (str(key),)), before[key], after[key])
    elif before != after:
        yield from (path + inside for path in paths_in(template))


def _origins(lease: RunLease, node: Node) -> set[Path]:
    """Find the nodes and the inputs that a node's data comes from."""
    sources = with_sources({node.id}, lease.workflow.nodes)
    paths = [path for one in lease.workflow.nodes if one.id in sources for path in paths_of(one)]
    inputs = {path[:2] for path in paths if path[0] == "ctx" and not (is_item(path) or is_subitem(path))}
    return inputs | {("nodes", name) for name in sources}


def _uses(node: Node, field: str, priced: CallNode) -> bool:
    """Whether a node passes on that field, or a whole row, from anywhere but the provider's answers to `priced`."""
    if re.search(rf"""["']{re.escape(field)}["']""", getattr(node, "code", None) or "", re.IGNORECASE):
        return True
    over = next(iter(paths_in(getattr(node, "for_each", None))), ())
    for path in paths_in([getattr(node, name, None) for name in ("args", "input_from", "system", "prompt")]):
        full = (*over, *path[2:]) if is_item(path) else path
        answered = (full[:2] == ("nodes", priced.id) and full[2:3] != ("outcomes",)) or {"result", "nodes"} & {
            *full[2:]
        }
        if path[-1].casefold() in (field, "item", "subitem") and not answered:
            return True
    return False
