"""Check that a node's templates refer to inputs and to earlier nodes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from engine.core.values import shown, suggestion
from engine.workflow.fields import Report
from engine.workflow.paths import INPUTS_NODE, TEMPLATE, Path, is_item, is_subitem, rewrite, split, texts_in, written

_NOT_A_PATH = re.compile(r"""[\[\]|'"*]|\s[-+/]\s""")
_UNCLOSED = re.compile(r"\{\s*+(ctx|nodes|errors)\.\w")
_MOST_SUGGESTIONS = 20  # finding a near name takes time in a long workflow


@dataclass(frozen=True)
class Surroundings:
    """One workflow's names. In a sub-workflow, `prefix` is `outer/` and its inputs are a node's output."""

    prefix: str
    declared: Collection[str]  # the ids that its nodes have, as its author wrote them
    earlier: Collection[str]  # the full ids of the nodes read so far
    inputs: Collection[str]  # the inputs that it declares, or that its caller gives
    each: str | None = None  # the `each` that these nodes are in, directly or through a sub-workflow
    stages: Collection[str] = ()  # directly in it: the ids that its nodes have, as its author wrote them
    inside: Mapping[str, str] = field(default_factory=dict)  # for the stages read so far, their `each`

    def full_id(self, name: str) -> str:
        return f"{self.each}/{name}" if name in self.stages else self.prefix + name


class References:
    """Checks one node's templates, moves them into the run's one list of nodes, and notes which nodes they read."""

    def __init__(self, around: Surroundings, report: Report) -> None:
        self.around = around
        self.report = report
        self.reads: set[str] = set()
        self.errors: dict[str, str] = {}  # the nodes whose refusals it reads, and where

    def take(self, value: Any, where: str, *, fan_out: bool = False) -> Any:
        """Check a value's templates. `fan_out`: it is rendered for each item of the node's own `for_each`."""
        for place, text in texts_in(value, where):
            if "{" not in text:
                continue
            if _UNCLOSED.search(TEMPLATE.sub("", text)):
                self.report.add(place, f"{shown(text)} has a template that lacks a brace. Write {{{{ctx.name}}}}.")
            for part in split(text):
                if isinstance(part, tuple):
                    self._check(part, place, fan_out)
        return rewrite(value, lambda path: self._move(path, fan_out))

    def node(self, name: str, where: str) -> str:
        """Return the full id of an earlier node."""
        around = self.around
        full = around.full_id(name)
        if full == around.each:
            self.report.add(where, f"this node is inside {shown(name)}, which has no output until it has ended.")
        elif (each := around.inside.get(full)) not in (None, around.each):
            self.report.add(where, f"node {shown(name)} runs for each item. Read {{{{nodes.{each}.items}}}}.")
        elif full not in around.earlier:
            if name in around.declared or name in around.stages:
                self.report.add(where, f"node {shown(name)} has not run by then: nodes run in the order of the list.")
            else:
                names = [*around.declared, *around.stages] if len(self.report.problems) < _MOST_SUGGESTIONS else []
                hint = suggestion(name, names)
                self.report.add(where, f"there is no node {shown(name)}.{hint}")
        return full

    def _check(self, path: Path, where: str, fan_out: bool) -> None:
        text = shown(written(path))
        if path[0] == "errors" and self.around.each:
            if path[1:] and path[2:] in ((), ("code",), ("message",)):
                self.errors[self.node(path[1], where)] = where
            else:
                self.report.add(where, f"{text} must be errors.ID.code or errors.ID.message.")
        elif path[0] not in ("ctx", "nodes") or path == ("nodes",):
            self.report.add(where, f"{text} must start with ctx, ctx.item or nodes.ID.")
        elif "" in path or _NOT_A_PATH.search(".".join(path)):
            self.report.add(where, f"{text} is not a dotted path. Filters, brackets and arithmetic need a transform.")
        elif path[0] == "nodes":
            self.node(path[1], where)
        elif self.around.stages and (is_item(path) or is_subitem(path)):
            if is_subitem(path) and not fan_out:
                self.report.add(where, f"{text} has no subitem here: only a node with a for_each of its own does.")
        elif is_item(path) and not fan_out and "item" not in self.around.inputs:
            self.report.add(where, f"{text} has no item here: only the args, cond and once_key of a for_each do.")
        elif self.around.prefix and path[1:] and not is_item(path) and path[1] not in self.around.inputs:
            self.report.add(where, f"{text} is neither given to the sub-workflow nor in its context or context_schema.")

    def _move(self, path: Path, fan_out: bool) -> Path:
        if self.around.stages and (is_item(path) or is_subitem(path)):
            return path
        if path[0] in ("nodes", "errors") and len(path) > 1:
            path = (path[0], self.around.full_id(path[1]), *path[2:])
        elif self.around.each and fan_out and is_item(path):  # a fan-out of a sub-workflow that runs for each item
            path = ("ctx", "subitem", *path[2:])
        elif path[0] == "ctx" and self.around.prefix and not (fan_out and is_item(path)):
            path = ("nodes", self.around.prefix + INPUTS_NODE, "output", *path[1:])
        if path[0] == "nodes":
            self.reads.update(path[1:2])
        return path
