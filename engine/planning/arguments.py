"""Render a call's arguments, with the care that amounts, addresses and HTML need."""

import html
import re
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any
from urllib.parse import quote

from engine.actions.http import HttpAction
from engine.actions.protocol import Action
from engine.core.errors import Invalid, Problem
from engine.core.values import shown
from engine.workflow.markup import openings_in, with_only
from engine.workflow.nodes import CallNode
from engine.workflow.paths import INPUTS_NODE, TEMPLATE, Path, as_authored, follow, is_item, is_subitem, paths_in, split
from engine.workflow.templates import Binder, Bound, Record, Scope, as_text, joined
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown

Escape = Callable[[str], str]

_ADDRESSES = ("args.path", "args.url")
_MESSAGE = re.compile(r"args\.messages\.\d\.content")


def is_amount(name: str) -> bool:
    return name == "amount" or (name.endswith("_cents") and not name.startswith(("min_", "max_")))


def is_http(action: Action) -> bool:
    return isinstance(action, HttpAction)


class ArgumentBinder(Binder):
    def __init__(self, node: CallNode, action: Action, scope: Scope) -> None:
        super().__init__(scope, fan_out=node.for_each is not None)
        self.node = node
        self.action = action
        self._html = [f"args.{name}" for name in action.html_arguments]

    def varying(self, path: Path) -> Bound | None:
        """Choose how to find a path's value. A stage is rendered for an `ItemScope`, and a plain fan-out for a row."""
        if self.node.stage is None:
            return super().varying(path)
        of_a_stage = path[0] == "errors" or (path[0] == "nodes" and path[1] in self.node.reads_stages)
        if not (of_a_stage or is_item(path) or is_subitem(path)):
            return None

        steps = path[2:] if is_item(path) else None

        def find(scope: Any) -> Any:
            if scope is NOTHING_KNOWN:
                raise NotKnown
            return scope.find(path) if steps is None else follow(scope.item, steps)

        return find

    def needs(self, where: str) -> bool:
        # To some providers no amount means the whole amount.
        return where in ("args", "once_key") or (self.action.writes and is_amount(where.rpartition(".")[2]))

    def bind(self, value: Any, where: str) -> Bound:
        if isinstance(value, str) and where in _ADDRESSES and is_http(self.action):
            return self._address(value, where)
        if isinstance(value, str) and self._html and where in ("args", *self._html):
            return self._with_html(value, where)
        if isinstance(value, dict) and where in self._html and value.keys() == {"markup"}:
            return super().bind(value["markup"], f"{where}.markup")
        if self.node.stage and self.node.stage.model and _MESSAGE.fullmatch(where):
            parts = super().bind(value, where)
            return lambda item: "\n\n".join(map(as_text, parts(item)))
        return super().bind(value, where)

    def escape_for(self, path: Path, where: str, text: str) -> Escape | None:
        """Choose how to escape the value at `path` when it is put into `text`, which stands at `where`."""
        if where in self._html:
            return self._escape_of_page(path) if TEMPLATE.fullmatch(text) else html.escape
        return _percent_encode if where in _ADDRESSES and is_http(self.action) else None

    def _escape_of_page(self, path: Path) -> Escape | None:
        """Choose how to escape a value that is the whole HTML. One from code keeps the tags that the author wrote."""
        if self._is_from_code(path):
            return self._with_authors_tags
        whole_input = len(path) == (2 if path[0] == "ctx" else 4 if path[1].endswith(INPUTS_NODE) else 0)
        return None if whole_input and not self.varying(path) else html.escape

    @cached_property
    def _with_authors_tags(self) -> Escape:
        inputs = () if self.scope.ctx is NOTHING_KNOWN else self.scope.ctx.values()
        return lru_cache(1)(partial(with_only, self.node.tags | openings_in(inputs)))

    def _is_from_code(self, path: Path) -> bool:
        if self.fan_out and is_item(path):
            return all(map(self._from_code, paths_in(self.node.for_each)))
        if self.node.stage and self.varying(path):
            sources = paths_in(self.node.stage.subitems) if is_subitem(path) else [path]
            return bool(sources) and all(source[1] in self.node.stage.from_code for source in sources)
        return self._from_code(path)

    def _from_code(self, path: Path) -> bool:
        record = self.scope.find(path[:2]) if path[0] == "nodes" else None
        return isinstance(record, Record) and record.from_code

    def _with_html(self, text: str, where: str) -> Bound:
        parts = split(text)
        if len(parts) != 1 or isinstance(parts[0], str):
            return joined([self._html_piece(part, where) for part in parts], where)
        value_of, escape = super().bind(text, where), self._escape_of_page(parts[0])
        if escape is None:
            return value_of
        if where != "args":
            return lambda item: _escaped(value_of(item), escape)
        return lambda item: _with_escaped(value_of(item), self.action.html_arguments, escape)

    def _html_piece(self, part: str | Path, where: str) -> Bound:
        if isinstance(part, str):
            return lambda _item: part
        text_of = self.text_at(part, where)
        return lambda item: html.escape(text_of(item))

    def _address(self, value: str, where: str) -> Bound:
        pieces, in_query = [], False
        for index, part in enumerate(split(value)):
            if isinstance(part, str):
                in_query = in_query or "?" in part
                pieces.append(super().bind(part, where))
            elif index == 0 and where == "args.url":
                pieces.append(self.text_at(part, where))  # the address itself, which must lie under a connection's
            else:
                pieces.append(self._encoded(part, where, in_query))
        return joined(pieces, where)

    def _encoded(self, path: Path, where: str, in_query: bool) -> Bound:
        value_of = self.value_at(path, where, needed=True)
        text_of = self.text_at(path, where)

        def encode(item: Any) -> str:
            value, text = value_of(item), text_of(item)
            # No encoding saves these: DELETE /users/ and DELETE /users/.. both name something larger.
            if isinstance(value, dict | list) or (not in_query and text in ("", ".", "..")):
                raise Invalid(
                    [Problem(where, f"{as_authored(path)} is {shown(value)}, which cannot be part of a path.")]
                )
            try:
                return quote(text, safe="")
            except UnicodeEncodeError:
                raise Invalid([Problem(where, f"{as_authored(path)} holds a lone surrogate.")]) from None

        return encode


def _percent_encode(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _escaped(value: Any, escape: Escape) -> Any:
    return escape(value) if isinstance(value, str) else value


def _with_escaped(args: Any, names: tuple[str, ...], escape: Escape) -> Any:
    if not isinstance(args, dict):
        return args
    return args | {name: _escaped(args[name], escape) for name in names if name in args}
