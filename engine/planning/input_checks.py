"""Report paths that find nothing, and inputs that nothing reads. Either can skip a step unnoticed."""

from collections.abc import Iterator
from contextlib import suppress

from engine.core.data import Json
from engine.core.errors import Problem
from engine.core.values import at_node, nearest, shown, suggestion
from engine.planning.warnings import TYPO_SIMILARITY
from engine.workflow.conditions import tested
from engine.workflow.dependencies import paths_of
from engine.workflow.nodes import Node, Workflow
from engine.workflow.paths import MISSING, Path, as_authored, is_item, is_subitem, paths_in, written
from engine.workflow.templates import Scope
from engine.workflow.unknown import NotKnown

_MOST_NAMED = 50


def check_inputs(workflow: Workflow, inputs: Json) -> tuple[list[Problem], list[str]]:
    """Find missing inputs. One that nearly spells an unread input is an error; any other is null, with a warning."""
    reads = [(node, path) for node in workflow.nodes for path in _paths(node) if path[0] == "ctx"]
    read = {path[1] for _, path in reads if path[1:]}
    unread = [name for name in inputs if name not in read]
    declared = {*workflow.context, *workflow.context_schema}
    problems, warnings = [], []
    absent = [(node, path) for node, path in reads if path[1:] and path[1] not in inputs and path[1] not in declared]
    for node, path in absent[:_MOST_NAMED]:
        if near := nearest(path[1], unread, TYPO_SIMILARITY):
            problems.append(at_node(node.id, f"{written(path)} is not among the inputs. Did you mean {shown(near)}?"))
        else:
            warnings.append(f'Node "{node.id}": {written(path)} is not among the inputs, so it is null.')
    for name in [name for name in unread if name not in declared][:_MOST_NAMED]:
        if near := nearest(name, declared, TYPO_SIMILARITY):
            warnings.append(f"The input {shown(name)} is not used. Did you mean {shown(near)}?")
    for value in inputs.values():
        warnings += [f"{value.source}: {sentence}" for sentence in getattr(value, "warnings", ())]
    return problems, warnings


def absent_fields(node: Node, scope: Scope, *, runs: bool) -> Iterator[str]:
    """Warn of paths that lead into known data and find nothing there."""
    paths = [path for path in (_paths(node) if runs else paths_in(tested(node.cond))) if path[2:]]
    for path in paths[:_MOST_NAMED]:
        with suppress(NotKnown):
            if scope.find(path) is MISSING and (beside := scope.find(path[:-1])) is not MISSING:
                hint = suggestion(path[-1], beside) if isinstance(beside, dict) and len(beside) < 1000 else ""
                yield f"{as_authored(path)} is not there, so it is null.{hint}"


def _paths(node: Node) -> list[Path]:
    return [path for path in paths_of(node) if not (is_item(path) or (node.within and is_subitem(path)))]
