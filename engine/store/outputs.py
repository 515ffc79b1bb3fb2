"""A finished node's output, whole or a part at a time, for people and agents to read."""

from typing import Any, NamedTuple

from engine.core.data import dumps
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.values import members, shown
from engine.models import Run, StepState
from engine.store.keys import master_key
from engine.store.records import Records
from engine.workflow.nodes import EntryNode
from engine.workflow.parse import parse

PART_CHARACTERS = 20_000
_MOST_KEYS = 100


class OutputPart(NamedTuple):
    """`length` is that of a list, a text or an object. `too_large` names what was left out, to be read by its path."""

    output: Any
    length: int | None
    next_offset: int | None
    too_large: list[str]


def node_output(run: Run, node_id: str) -> Any:
    """Read what later nodes see of a node. The caller has checked who may see the run."""
    if run.erased_at:
        raise Conflict("The data of this run has been erased.")
    steps, workflow = list(run.steps.all()), parse(run.stored("workflow"))
    if any(node.id == node_id and (node.within or isinstance(node, EntryNode)) for node in workflow.nodes):
        raise Conflict(f"{shown(node_id)} is part of another node, and has no output of its own.")
    if not any(step.node == node_id and step.state == StepState.DONE for step in steps):
        raise Conflict(f"The node {shown(node_id)} has not finished, so it has no output.")
    return Records(master_key(), workflow, steps, {})[node_id].output


def part_of(value: Any, path: str = "", offset: int = 0) -> OutputPart:
    """Take about `PART_CHARACTERS` of JSON from the value at a dotted path, from the item or character at `offset`."""
    value = _at(value, path)
    if isinstance(value, str):
        end = offset + PART_CHARACTERS
        return OutputPart(value[offset:end], len(value), end if end < len(value) else None, [])
    if not isinstance(value, list | dict):
        return OutputPart(value, None, None, [])
    keys: list[Any] = list(value if isinstance(value, dict) else range(len(value)))
    taken: dict[Any, Any] = {}
    too_large: list[str] = []
    room = PART_CHARACTERS
    for key in keys[offset:]:
        size = len(dumps(value[key])) + len(str(key)) + 1
        if len(too_large) == _MOST_KEYS or room < size <= PART_CHARACTERS:
            break
        if size > PART_CHARACTERS:
            too_large.append(f"{path}.{key}" if path else str(key))
        taken[key], room = (None, room) if size > PART_CHARACTERS else (value[key], room - size)
    end = offset + len(taken)
    part = taken if isinstance(value, dict) else list(taken.values())
    return OutputPart(part, len(value), end if end < len(value) else None, too_large)


def _at(value: Any, path: str) -> Any:
    """Follow a path. A key may have dots of its own, so the longest one that fits is taken."""
    rest = path
    while rest:
        inner = members(value)
        fitting = [key for key in inner if f"{rest}.".startswith(f"{key}.")]
        if not fitting:
            raise Invalid([Problem("path", f"the output has nothing at {shown(path)}.")])
        key = max(fitting, key=lambda each: len(str(each)))
        value, rest = inner[key], rest[len(str(key)) + 1 :]
    return value
