"""Which nodes a node depends on."""

from collections.abc import Iterable, Sequence

from engine.workflow.nodes import Node


def with_sources(ids: Iterable[str], nodes: Sequence[Node]) -> set[str]:
    """These nodes, and all that they read or have as a parent, however indirectly. Sources always come earlier."""
    found = set(ids)
    for node in reversed(nodes):
        if node.id in found:
            found |= node.reads | ({node.parent} if node.parent else set())
    return found
