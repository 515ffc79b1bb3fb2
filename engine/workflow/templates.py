"""Render templates. They are expanded once, in the author's text only: a value that is put in is never read again."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import TOO_LARGE, LongNumber
from engine.workflow.nodes import CallNode, EachNode, Node, TransformNode
from engine.workflow.paths import MISSING, Path, as_authored, follow, inside, is_item, is_subitem, split
from engine.workflow.unknown import NOTHING_KNOWN, NotKnown, Partial

Bound = Callable[[Any], Any]  # from the item of a fan-out to the rendered value


@dataclass(slots=True)
class Scope:
    """What templates can read. A skipped node's record is None."""

    ctx: Mapping[str, Any]
    records: Mapping[str, Any]

    def find(self, path: Path) -> Any:
        """Return the value at a path, or MISSING. Every path into a skipped node is null."""
        if path == ("ctx",):
            return dict(self.ctx)
        try:
            root = {"ctx": self.ctx, "nodes": self.records}[path[0]][path[1]]
        except (KeyError, IndexError):
            return MISSING
        steps = path[2:]
        if path[0] == "nodes" and root is None:
            return None
        if isinstance(root, Record):
            if steps[:1] == ("output",):
                return follow(root.output, steps[1:])
            if steps[:1] == ("outcomes",) and root.fans_out:
                return follow(root.outcomes, steps[1:])
            if isinstance(root.output, Partial):
                raise NotKnown
        return follow(root, steps)


@dataclass(slots=True)
class ItemScope(Scope):
    """What templates can read for one item. In an `each` that includes what the earlier stages made of it."""

    item: Any = None
    number: int = 0  # the item's place in its list
    results: Json = field(default_factory=dict)  # records by stage: None if it did not run, or `NOTHING_KNOWN`
    errors: Mapping[str, Any] | None = None  # refusals by stage; None where they are not known yet
    subitem: Any = MISSING
    subitem_name: str = ""  # tells the subitem from the item's others, whatever their order
    times: int | None = 1  # how many calls it stands for while its subitems are not known

    def find(self, path: Path) -> Any:
        if is_item(path):
            return follow(self.item, path[2:])
        if is_subitem(path) and self.subitem is not MISSING:
            return follow(self.subitem, path[2:])
        if path[0] == "errors":
            error = (NOTHING_KNOWN if self.errors is None else self.errors).get(path[1])
            return error and follow(error, path[2:])
        own = path[0] == "nodes" and path[1] in self.results
        return Scope.find(Scope(self.ctx, self.results) if own else self, path)


class Record(dict[str, Any]):
    """What a node leaves for later ones. `nodes.ID.output` reads `output`, even if a field has that name."""

    read_outcomes: Callable[[], list[Json]] | None = None

    def __init__(self, fields: Json, output: Any, *, fans_out: bool = False, from_code: bool = False) -> None:
        super().__init__(fields)
        self.output, self.fans_out = output, fans_out
        self.from_code = from_code  # the author's own Python made it

    @cached_property
    def outcomes(self) -> list[Json]:
        """What became of each item of a fan-out. Only a run's ledger knows it, and a plan does not."""
        if self.read_outcomes is None:
            raise NotKnown
        return self.read_outcomes()


def record_of(node: Node, output: Any) -> Any:
    fields = output if isinstance(output, dict) else {}
    if isinstance(node, EachNode):
        return Record({"items": output}, output)
    if not isinstance(node, CallNode) or (node.stage and node.stage.model and node.stage.subitems is None):
        from_code = isinstance(node, TransformNode) and node.code is not None
        return Record({**fields, "output": output}, output, from_code=from_code)
    if (node.stage.subitems if node.stage else node.for_each) is None:
        return Record({**fields, "_": output}, output)
    return Record({"items": output}, output, fans_out=not node.stage)


def render(value: Any, scope: Scope, where: str = "") -> Any:
    return Binder(scope).bind(value, where)(None)


def as_text(value: Any) -> str:
    """Write a value for use in longer text: text as it is, anything else as JSON."""
    if isinstance(value, str):
        return value
    return value.text if isinstance(value, LongNumber) else json.dumps(value, ensure_ascii=False)


class Binder:
    """Compiles templates against one scope. Whatever does not depend on the item is looked up once, here."""

    def __init__(self, scope: Scope, *, fan_out: bool = False) -> None:
        self.scope = scope
        self.fan_out = fan_out

    def bind(self, value: Any, where: str) -> Bound:
        if isinstance(value, dict):
            fields = [(key, self.bind(inner, inside(where, key))) for key, inner in value.items()]
            return lambda item: {key: bound(item) for key, bound in fields}
        if isinstance(value, list):
            entries = [self.bind(inner, inside(where, index)) for index, inner in enumerate(value)]
            return lambda item: [entry(item) for entry in entries]
        if not isinstance(value, str) or "{{" not in value:
            return _constant(value)
        parts = split(value)
        if len(parts) == 1 and isinstance(parts[0], tuple):
            return self.value_at(parts[0], where, needed=self.needs(where))
        pieces = [_constant(part) if isinstance(part, str) else self.text_at(part, where) for part in parts]
        return joined(pieces, where)

    def varying(self, path: Path) -> Bound | None:
        """Choose how to find a path's value for an item, if it depends on the item."""
        steps = path[2:]
        return (lambda item: follow(item, steps)) if self.fan_out and is_item(path) else None

    def needs(self, where: str) -> bool:
        """Whether a lone template at this place is an error, rather than null, when its path is not there."""
        return False

    def value_at(self, path: Path, where: str, *, needed: bool) -> Bound:
        if find := self.varying(path):
            return lambda item: _settled(find(item), path, where, needed)
        return _constant(_settled(self.scope.find(path), path, where, needed))

    def text_at(self, path: Path, where: str) -> Bound:
        if find := self.varying(path):
            return lambda item: got if type(got := find(item)) is str else as_text(_settled(got, path, where, True))
        value = self.value_at(path, where, needed=True)
        return lambda item: as_text(value(item))


def _settled(value: Any, path: Path, where: str, needed: bool) -> Any:
    if needed and (value is MISSING or value is None):
        cause = "is not there" if value is MISSING else "is null"
        raise Invalid([Problem(where, f"{as_authored(path)} {cause}.")])
    return None if value is MISSING else value


def joined(pieces: list[Bound], where: str) -> Bound:
    def join(item: Any) -> str:
        texts, length = [], 0
        for piece in pieces:
            texts.append(piece(item))
            length += len(texts[-1])
            if length > limits.INPUT_BYTES:
                raise Invalid([Problem(where, TOO_LARGE)])
        return "".join(texts)

    return join


def _constant(value: Any) -> Bound:
    return lambda _item: value
