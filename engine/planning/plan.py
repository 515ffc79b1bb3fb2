"""The plan as a frozen value. Its JSON is what approvers see and pins bind."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from engine.actions.protocol import ActionClass
from engine.core.data import Json
from engine.core.sizes import Money, Spend, SpendCeiling, add_spend, ceiling_in

T = TypeVar("T")
Decision = Literal["auto_approve", "require_human", "block"]


@dataclass(frozen=True)
class Estimate(Generic[T]):
    kind: Literal["exact", "at_most", "unknown"]
    value: T | None  # None exactly when the kind is unknown

    def to_json(self) -> Json:
        return {"kind": self.kind, "value": _plain(self.value)}


UNKNOWN: Estimate[Any] = Estimate("unknown", None)


OnceKeys = tuple[str, ...]  # a call is not sent if another has any of them


class Item(NamedTuple):
    """One rendered, priced call. `position` is its place in the node's list, from 0."""

    position: int
    args: Json
    units: int  # what it adds to the node's count
    money: Money | None
    recipient: str
    once_keys: OnceKeys = ()
    fault: str = ""  # why its row makes no call, in a list that goes on without such rows
    # Only a fallback has these: the digests of the refused writes' once_keys, and the fingerprint of one of its price.
    stands_in_for: tuple[str, ...] = ()
    counts_as: int | None = None


@dataclass(frozen=True, kw_only=True)
class NodePlan:
    """The plan of one node that calls outside."""

    id: str
    type: str
    label: str = ""
    action: str  # a catalog id; `openai.chat` for model and agent nodes, `runner.NAME` for tasks
    action_class: ActionClass  # for an agent, the strictest of its tools; written as "class"
    noun: tuple[str, str]
    count: Estimate[int]  # for an agent, its writes
    spend: Estimate[Spend]
    uses: Mapping[str, str]  # every catalog action that it may call, with the name of that action's connection
    each: Spend | None = None  # the price of one item, when all cost the same and it is known
    largest: Spend | None = None
    known: Json = field(default_factory=dict)  # arguments that are known and the same for every item
    frozen: bool = False  # every item is known, so the list is stored before anyone is asked
    bound: int | None = None
    asks: bool = False
    hangs_on: tuple[str, ...] = ()  # nodes whose conditions are not yet known
    model_calls: int | None = None  # the most that it may make, its judge's too
    model_cost: Estimate[Spend] | None = None
    over_bound: bool = False  # its known list is longer than `bound`
    unpriced: tuple[str, ...] = ()  # fields that are named like money and have no price, so that its spend is unknown
    listed: tuple[str, ...] | None = None  # for a rehearsed connection: those of `uses` that the rehearsal called
    priced: Spend | None = None  # for such a list with `unpriced` fields: the money in it that has a price

    @property
    def actions(self) -> tuple[str, ...]:
        """The actions that it is planned to call."""
        return tuple(dict.fromkeys([self.action, *self.uses])) if self.listed is None else self.listed

    @property
    def writes(self) -> bool:
        return self.action_class != ActionClass.READ

    @property
    def has_own_gate(self) -> bool:
        """Whether a stage can be approved only once its own calls are known, and not with the list of its `each`."""
        return self.asks or bool(self.unpriced)

    @property
    def may_run(self) -> bool:
        return self.count.value != 0 or bool(self.model_calls)

    def to_json(self) -> Json:
        stated = {"class" if name == "action_class" else name: value for name, value in _fields(self).items()}
        if not self.unpriced:  # so that a stored plan reads back to the JSON that its pin binds
            del stated["unpriced"]
        for name in ("listed", "priced"):
            if stated[name] is None:
                del stated[name]
        return stated

    @classmethod
    def from_json(cls, node: Json) -> Self:
        values = {name: _frozen(name, value) for name, value in node.items() if name != "class"}
        return cls(**values, action_class=ActionClass(node["class"]))


@dataclass(frozen=True, kw_only=True)
class EachPlan:
    """An `each`. What its stages do is in their own plans."""

    id: str
    label: str
    count: Estimate[int]  # of its items
    stages: tuple[Json, ...]  # the `id`, `handles` (a stage or None) and `fans_out` of each that calls outside
    frozen: bool  # its list is known, and is stored before anyone is asked
    asks: bool
    ahead: str | None  # the stage whose calls are stored with the list, for approvers to see


@dataclass(frozen=True, kw_only=True)
class Plan:
    title: str
    decision: Decision
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    count: Estimate[int]
    spend: Estimate[Spend]
    nodes: tuple[NodePlan, ...]
    systems: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    max_spend: SpendCeiling | None = None  # the author's ceiling on the run
    forbidden: tuple[str, ...] = ()  # what the workflow's own capabilities rule out; it blocks the run
    each: tuple[EachPlan, ...] = ()
    resembles: tuple[str, ...] = ()  # workflows that make the same writes, under budgets that do not count this run

    @property
    def connections(self) -> set[str]:
        return {name for node in self.nodes for name in node.uses.values() if name}

    @property
    def over_max_spend(self) -> bool:
        """Whether what is certain to be spent is already past the author's ceiling."""
        certain: Spend = {}
        for node in self.nodes:
            if node.spend.kind == "exact":
                certain = add_spend(certain, node.spend.value or {})
        return bool(self.beyond_max_spend(certain))

    def beyond_max_spend(self, spend: Spend) -> dict[str, int]:
        """Return the author's ceiling in each currency in which `spend` is past it."""
        if self.max_spend is None:
            return {}
        return {code: most for code, minor in spend.items() if minor > (most := ceiling_in(code, self.max_spend))}

    def node(self, node_id: str) -> NodePlan | None:
        return self._by_id.get(node_id)

    @cached_property
    def _by_id(self) -> dict[str, NodePlan]:
        return {node.id: node for node in self.nodes}

    def each_of(self, node_id: str) -> EachPlan | None:
        """Find the `each` that has this id, or that this node is a stage of."""
        return next((one for one in self.each if node_id in (one.id, *(stage["id"] for stage in one.stages))), None)

    def to_json(self) -> Json:
        """Leave out newer fields that are empty, so that a stored plan reads back to the JSON that its pin binds."""
        return {name: value for name, value in _fields(self).items() if value or name not in ("each", "resembles")}

    @classmethod
    def from_json(cls, plan: Json) -> Self:
        values = {name: _frozen(name, value) for name, value in plan.items() if name != "nodes"}
        values["each"] = tuple(
            EachPlan(**{name: _frozen(name, value) for name, value in one.items()}) for one in plan.get("each", ())
        )
        return cls(**values, nodes=tuple(map(NodePlan.from_json, plan["nodes"])))


def _fields(record: Plan | NodePlan | EachPlan) -> Json:
    return {each.name: _plain(getattr(record, each.name)) for each in fields(record)}


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate | NodePlan):
        return value.to_json()
    if isinstance(value, EachPlan):
        return _fields(value)
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, ActionClass):
        return value.value
    return dict(value) if isinstance(value, Mapping) else value


def _frozen(name: str, value: Any) -> Any:
    if name in ("count", "spend", "model_cost") and value is not None:
        return Estimate(value["kind"], value["value"])
    return tuple(value) if isinstance(value, list) else value
