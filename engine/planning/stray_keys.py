"""Refuse keys that wrong indentation has moved into a call's arguments, or out of them."""

from collections.abc import Iterator

from engine.actions.protocol import Action
from engine.core.errors import Problem
from engine.core.values import at_node, shown, suggestion
from engine.workflow.nodes import CallNode
from engine.workflow.paths import inside

_OF_THE_NODE = ("cond", "once_key", "for_each", "for_each_max_size", "action_class")
# These are also everyday names of an API's fields, so only their place right under `args` is suspect.
_EVERYDAY = ("approval", "connection", "parent", "retry")


def stray_arguments(node: CallNode, action: Action) -> Iterator[Problem]:
    declared = action.schema.get("properties")
    declared = declared if isinstance(declared, dict) else {}
    args = node.args if isinstance(node.args, dict) else {}
    for name in node.other_keys if node.type == "effect" and isinstance(node.args, dict) else ():
        if name in declared and name not in args:
            yield at_node(node.id, f"it is an argument of {action.id}. Indent it under args.", name)
    where = "args" if node.type == "effect" else ""
    for name, value in args.items():
        if name not in declared and name in _OF_THE_NODE + _EVERYDAY:
            yield _belongs_on_node(node, inside(where, name))
        elif action.ignores(name):
            advice = suggestion(name, declared) or f" Its arguments are {', '.join(declared)}."
            yield at_node(node.id, f"{action.id} has no argument {shown(name)}.{advice}", inside(where, name))
        for key, inner in value.items() if isinstance(value, dict) else ():
            if key in _OF_THE_NODE or (key, inner) == ("approval", "require_human"):
                yield _belongs_on_node(node, inside(inside(where, name), key))


def _belongs_on_node(node: CallNode, where: str) -> Problem:
    return at_node(node.id, "it is a key of the node, and does nothing here. Indent it as far as id and type.", where)
