"""Which nodes and values a node depends on."""

from collections.abc import Iterable, Sequence

from engine.workflow.conditions import tested
from engine.workflow.nodes import CallNode, Node
from engine.workflow.paths import Path, paths_in

_TEMPLATED = ("args", "for_each", "once_key", "input_from", "system", "prompt", "seconds", "until")


def paths_of(node: Node) -> list[Path]:
    """List the paths that a node's templates name."""
    conds = [tested(node.cond), tested(getattr(node, "item_cond", None))]
    subitems = node.stage.subitems if isinstance(node, CallNode) and node.stage else None
    return list(dict.fromkeys(paths_in([conds, subitems, *(getattr(node, name, None) for name in _TEMPLATED)])))


def with_sources(ids: Iterable[str], nodes: Sequence[Node]) -> set[str]:
    """These nodes, and all that they read or have as a parent, however indirectly, with the stages of an `each`."""
    found = set(ids)
    for node in reversed(nodes):
        if node.id in found or node.within in found:
            found |= node.reads | {name for name in (node.id, node.parent, node.within) if name}
    return found
