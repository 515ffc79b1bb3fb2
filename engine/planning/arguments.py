"""Rendering a call's arguments, with the care that amounts and addresses need."""

from typing import Any
from urllib.parse import quote

from engine.actions.http import HttpAction
from engine.actions.protocol import Action
from engine.core.errors import Invalid, Problem
from engine.core.values import shown
from engine.workflow.paths import Path, as_authored, split
from engine.workflow.templates import Binder, Bound, Scope, joined

_ADDRESSES = ("args.path", "args.url")


def is_amount(name: str) -> bool:
    return name == "amount" or (name.endswith("_cents") and not name.startswith(("min_", "max_")))


def is_http(action: Action) -> bool:
    return isinstance(action, HttpAction)


class ArgumentBinder(Binder):
    def __init__(self, action: Action, scope: Scope, *, fan_out: bool) -> None:
        super().__init__(scope, fan_out=fan_out)
        self.action = action

    def needs(self, where: str) -> bool:
        # To some providers no amount means the whole amount.
        return where in ("args", "once_key") or (self.action.writes and is_amount(where.rpartition(".")[2]))

    def bind(self, value: Any, where: str) -> Bound:
        if where not in _ADDRESSES or not isinstance(value, str) or not is_http(self.action):
            return super().bind(value, where)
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
