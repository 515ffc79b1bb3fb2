"""What a model, an agent or a task is given to work on."""

from typing import Any

from engine.core.errors import Invalid
from engine.core.values import in_node
from engine.worker.lease import RunLease
from engine.workflow.nodes import JudgedNode, ModelNode, Node
from engine.workflow.templates import render


def rendered(lease: RunLease, node: Node, value: Any, where: str) -> Any:
    try:
        return render(value, lease.scope(), where)
    except Invalid as error:
        raise in_node(node.id, error) from None


def given_to(lease: RunLease, node: JudgedNode) -> list[Any]:
    """Render a node's prompt and its input, as far as it has them."""
    written = {"prompt": node.prompt if isinstance(node, ModelNode) else None, "input_from": node.input_from}
    return [rendered(lease, node, value, where) for where, value in written.items() if value is not None]


def input_of(lease: RunLease, node: JudgedNode) -> Any:
    """Return a node's input as one value: a list only for a model that has both a prompt and an input."""
    given = given_to(lease, node)
    return given if len(given) > 1 else next(iter(given), None)
