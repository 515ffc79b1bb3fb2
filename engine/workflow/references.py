"""Check that a node's templates refer to inputs and to earlier nodes."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from engine.core.values import shown, suggestion
from engine.workflow.fields import Report
from engine.workflow.paths import INPUTS_NODE, TEMPLATE, Path, is_item, rewrite, split, texts_in, written

_NOT_A_PATH = re.compile(r"""[\[\]|'"*]|\s[-+/]\s""")
_UNCLOSED = re.compile(r"\{\s*+(ctx|nodes)\.\w")
_MOST_SUGGESTIONS = 20  # finding a near name takes time in a long workflow


@dataclass(frozen=True)
class Surroundings:
    """One workflow's names. In a sub-workflow, `prefix` is `outer/` and its inputs are a node's output."""

    prefix: str
    declared: Collection[str]  # the ids that its nodes have, as its author wrote them
    earlier: Collection[str]  # the full ids of the nodes read so far
    inputs: Collection[str]  # the inputs that it declares, or that its caller gives


class References:
    """Checks one node's templates, moves them into the run's one list of nodes, and notes which nodes they read."""

    def __init__(self, around: Surroundings, report: Report) -> None:
        self.around = around
        self.report = report
        self.reads: set[str] = set()

    def take(self, value: Any, where: str, *, fan_out: bool = False) -> Any:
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
        """The full id of an earlier node."""
        full = self.around.prefix + name
        if full not in self.around.earlier:
            if name in self.around.declared:
                self.report.add(where, f"node {shown(name)} has not run by then: nodes run in the order of the list.")
            else:
                hint = suggestion(name, self.around.declared) if len(self.report.problems) < _MOST_SUGGESTIONS else ""
                self.report.add(where, f"there is no node {shown(name)}.{hint}")
        return full

    def _check(self, path: Path, where: str, fan_out: bool) -> None:
        text = shown(written(path))
        if path[0] not in ("ctx", "nodes") or path == ("nodes",):
            self.report.add(where, f"{text} must start with ctx, ctx.item or nodes.ID.")
        elif "" in path or _NOT_A_PATH.search(".".join(path)):
            self.report.add(where, f"{text} is not a dotted path. Filters, brackets and arithmetic need a transform.")
        elif path[0] == "nodes":
            self.node(path[1], where)
        elif is_item(path) and not fan_out and "item" not in self.around.inputs:
            self.report.add(where, f"{text} has no item here: only the arguments and once_key of a for_each do.")
        elif self.around.prefix and path[1:] and not is_item(path) and path[1] not in self.around.inputs:
            self.report.add(where, f"{text} is neither given to the sub-workflow nor in its context or context_schema.")

    def _move(self, path: Path, fan_out: bool) -> Path:
        if path[0] == "nodes" and len(path) > 1:
            path = ("nodes", self.around.prefix + path[1], *path[2:])
        elif path[0] == "ctx" and self.around.prefix and not (fan_out and is_item(path)):
            path = ("nodes", self.around.prefix + INPUTS_NODE, "output", *path[1:])
        if path[0] == "nodes":
            self.reads.update(path[1:2])
        return path
