"""The plan as a frozen value. Its JSON is what approvers see and pins bind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar

from engine.actions.protocol import ActionClass
from engine.data import Json
from engine.planning.sizes import Money, Spend

T = TypeVar("T")


@dataclass(frozen=True)
class Estimate(Generic[T]):
    kind: Literal["exact", "at_most", "unknown"]
    value: T | None  # None exactly when the kind is unknown


class Item(NamedTuple):
    """One rendered, priced call. `position` is its place in the node's list, from 0."""

    position: int
    args: Json
    units: int  # what it adds to the node's count
    money: Money | None
    recipient: str
    once_key: str | None


@dataclass(frozen=True, kw_only=True)
class NodePlan:
    """A node that calls outside."""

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

    @property
    def writes(self) -> bool:
        return self.action_class != ActionClass.READ


@dataclass(frozen=True, kw_only=True)
class Plan:
    title: str
    decision: Literal["auto_approve", "require_human", "block"]
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    count: Estimate[int]
    spend: Estimate[Spend]
    nodes: tuple[NodePlan, ...]
    systems: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    max_spend: int | None = None  # the author's ceiling on the run, in minor units of each currency
