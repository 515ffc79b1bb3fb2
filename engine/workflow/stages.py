"""Turn a node that is written inside an `each` into a stage: a node over the whole list of the `each`."""

from collections.abc import Mapping
from dataclasses import replace

from engine.core.data import data_digest
from engine.core.values import shown
from engine.workflow.fields import Report
from engine.workflow.nodes import CallNode, EachNode, Node, Stage, TransformNode
from engine.workflow.paths import rewrite


def as_stage(node: Node, each: EachNode, earlier: Mapping[str, Node]) -> Node:
    read = [earlier[name] for name in node.reads if name in earlier and earlier[name].within]
    node = replace(node, reads=node.reads | each.reads, reads_stages=frozenset(stage.id for stage in read))
    if not isinstance(node, CallNode):
        return node
    per_item = 1 if node.for_each is None else node.for_each_max_size
    stage = Stage(
        subitems=node.for_each,
        most_subitems=per_item,
        key_names=_key_names(node, each, earlier),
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
        once_key=each.once_key if stage.key_names else node.once_key,
    )


def _key_names(node: CallNode, each: EachNode, earlier: Mapping[str, Node]) -> tuple[str, ...]:
    """Name a stage's keys. An action's first stage has a plain fan-out's, so rewriting a workflow resends nothing.

    The first handler to try the refused action again shares its key. Any other stage has one key by its id and one by
    its arguments as written, so that it is still known when either changes.
    """
    if node.once_key is not None or each.once_key is None:
        return ()
    verb = node.action.rpartition(".")[2]
    alike = {
        name: one.stage.key_names
        for name, one in earlier.items()
        if isinstance(one, CallNode) and one.stage and one.within == each.id and one.action.rpartition(".")[2] == verb
    }
    shared = alike.get(node.handles or "")
    if node.type == "effect" and shared and not any(earlier[name].handles == node.handles for name in alike):
        return shared
    if ("",) not in alike.values():
        return ("",)
    written = data_digest(rewrite(node.args, lambda path: path if path[0] == "ctx" else (path[0], *path[2:])))
    twins = {names for names in alike.values() if names and names[-1].startswith(written)}
    return node.id.removeprefix(f"{each.id}/"), f"{written} {len(twins)}"


def check_handler(refused: Node | None, each: EachNode, where: str, report: Report) -> None:
    """Report a node that is named by `if_refused` or `errors`, and that no provider could refuse for one item."""
    if refused and refused.within != each.id:
        report.add(where, f"node {shown(refused.id)} is not inside this each.")
    elif refused and not isinstance(refused, CallNode):
        report.add(where, f"node {shown(refused.id)} is a {refused.type}, and only a call can be refused.")
