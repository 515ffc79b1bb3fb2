"""Turn a node that is written inside an `each` into a stage: a node over the whole list of the `each`."""

from collections.abc import Mapping
from dataclasses import replace

from engine.core.values import shown
from engine.workflow.fields import Report
from engine.workflow.nodes import CallNode, EachNode, Node, Stage, TransformNode


def as_stage(node: Node, each: EachNode, earlier: Mapping[str, Node]) -> Node:
    read = [earlier[name] for name in node.reads if name in earlier and earlier[name].within]
    node = replace(node, reads=node.reads | each.reads, reads_stages=frozenset(stage.id for stage in read))
    if not isinstance(node, CallNode):
        return node
    per_item = 1 if node.for_each is None else node.for_each_max_size
    stage = Stage(
        subitems=node.for_each,
        most_subitems=per_item,
        key_name=_key_name(node, each, earlier),
        tolerated_failures=each.tolerated_failures,
        model=node.args["model"] if node.type == "model" else None,
        from_code=frozenset(one.id for one in read if isinstance(one, TransformNode) and one.code is not None),
    )
    return replace(
        node,
        type="effect" if node.type == "model" else node.type,
        stage=stage,
        show=node.show or each.show,
        for_each=each.for_each,
        for_each_max_size=each.for_each_max_size and per_item and each.for_each_max_size * per_item,
        once_key=node.once_key if stage.key_name is None else each.once_key,
    )


def _key_name(node: CallNode, each: EachNode, earlier: Mapping[str, Node]) -> str | None:
    """Name a stage's key. An action's first stage has a plain fan-out's, so rewriting a workflow resends nothing.

    The first handler to try the refused action again shares its key, so that no later run sends the first way too.
    """
    if node.once_key is not None or each.once_key is None:
        return None
    verb = node.action.rpartition(".")[2]
    alike = {
        name: one.stage.key_name
        for name, one in earlier.items()
        if isinstance(one, CallNode) and one.stage and one.within == each.id and one.action.rpartition(".")[2] == verb
    }
    shared = alike.get(node.handles or "")
    is_first = not any(earlier[name].handles == node.handles for name in alike)
    if node.type == "effect" and shared is not None and is_first:
        return shared
    return node.id.removeprefix(f"{each.id}/") if "" in alike.values() else ""


def check_handler(refused: Node | None, each: EachNode, where: str, report: Report) -> None:
    """Report a node that is named by `if_refused` or `errors`, and that no provider could refuse for one item."""
    if refused and refused.within != each.id:
        report.add(where, f"node {shown(refused.id)} is not inside this each.")
    elif refused and not isinstance(refused, CallNode):
        report.add(where, f"node {shown(refused.id)} is a {refused.type}, and only a call can be refused.")
