"""Measure what a run's arguments come to once rendered, without rendering them.

A template repeats a value at no cost, so a workflow of 1 MB can come to 20 GB.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from engine.core import limits
from engine.core.data import dumps
from engine.core.errors import Invalid
from engine.core.values import at_node
from engine.planning.arguments import ArgumentBinder, Escape
from engine.workflow.nodes import CallNode
from engine.workflow.paths import MISSING, split, texts_in, written
from engine.workflow.templates import as_text
from engine.workflow.unknown import NotKnown

_SMALL = 256  # text up to this length is quicker to measure again than to remember


class RenderedSize:
    """A running total of arguments as JSON, in bytes. What is not yet known counts as nothing."""

    def __init__(self, used_bytes: int = 0) -> None:
        self.used_bytes = used_bytes
        self._measured: dict[tuple[int, Escape | None], tuple[Any, int]] = {}  # holding a value keeps its id its own

    def add(self, node: CallNode, binder: ArgumentBinder, rows: Sequence[Any]) -> None:
        """Count a call for each row. Raise `Invalid` as soon as one call, or the run, is past its limit."""
        uses = Counter(
            (part, binder.escape_for(part, where, text))
            for where, text in texts_in(node.args, "args")
            for part in split(text)
            if isinstance(part, tuple)
        )
        shared = len(dumps(node.args)) - sum(len(written(path)) * times for (path, _), times in uses.items())
        by_row = []
        for (path, escape), times in uses.items():
            if find := binder.varying(path):
                by_row.append((find, escape, times))
            else:
                with suppress(NotKnown):
                    shared += times * self._size(binder.scope.find(path), escape)
        for row in rows:
            size = shared
            for find, escape, times in by_row:
                try:
                    size += times * self._size(find(row), escape)
                except NotKnown:
                    continue
            self.used_bytes += size
            if size > limits.INPUT_BYTES:
                raise _refusal(
                    node, f"one call's arguments come to more than the limit of {limits.INPUT_BYTES >> 20} MB"
                )
            if self.used_bytes > limits.RUN_ARGUMENT_BYTES:
                limit = f"{limits.RUN_ARGUMENT_BYTES >> 30} GB"
                calls = f"{len(rows):,} {'call' if len(rows) == 1 else 'calls'} of about {size:,} bytes"
                raise _refusal(node, f"with its {calls}, the run's arguments come to more than the limit of {limit}")

    def _size(self, value: Any, escape: Escape | None) -> int:
        if isinstance(value, str) and len(value) <= _SMALL:
            return len(dumps(escape(value) if escape else value)) - 2
        if not isinstance(value, str | dict | list):
            return 0 if value is MISSING else len(str(value))
        if known := self._measured.get((id(value), escape)):
            return known[1]
        if escape or isinstance(value, str):
            size = len(dumps(escape(as_text(value)) if escape else value))
        elif isinstance(value, dict):  # part by part, since its parts may be one value many times over
            size = sum(len(key) + 6 + self._size(inner, None) for key, inner in value.items())
        else:
            size = sum(3 + self._size(inner, None) for inner in value)
        if size > 16 * _SMALL:
            self._measured[id(value), escape] = value, size
        return size


def _refusal(node: CallNode, cause: str) -> Invalid:
    return Invalid([at_node(node.id, f"{cause}. Put less in each call, or split the list over several runs.", "args")])
