"""A workflow once it has been read and checked. Values typed `Any` are the author's JSON, templates and all."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from engine.core.data import Json
from engine.core.errors import Problem
from engine.core.sizes import Size, Spend, SpendCeiling, lowest_ceiling


@dataclass(frozen=True, kw_only=True)
class Retry:
    max: int = 0  # attempts after the first
    backoff_s: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Either a model with criteria, or sandboxed code that assigns `output = {"accept": …, "reason": …}`."""

    model: str | None = None
    criteria: str | None = None
    code: str | None = None
    max_attempts: int = 3
    on_cap: Literal["advance", "hold", "fail"] = "advance"


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The author's hard limits. None means no limit."""

    max_spend_cents: SpendCeiling | None = None
    providers: frozenset[str] | None = None
    allow_irreversible: bool = True
    egress_hosts: frozenset[str] | None = None

    def __and__(self, other: "Capabilities") -> "Capabilities":
        """Take the stricter of each limit."""
        return Capabilities(
            max_spend_cents=lowest_ceiling([self.max_spend_cents, other.max_spend_cents]),
            providers=_common(self.providers, other.providers, lambda name, names: name in names),
            allow_irreversible=self.allow_irreversible and other.allow_irreversible,
            egress_hosts=_common(self.egress_hosts, other.egress_hosts, _host_among),
        )

    def allows_host(self, host: str) -> bool:
        return self.egress_hosts is None or _host_among(host, self.egress_hosts)


def _host_among(host: str, patterns: frozenset[str]) -> bool:
    return host in patterns or any(each.startswith("*.") and host.endswith(each[1:]) for each in patterns)


def _common(
    first: frozenset[str] | None, second: frozenset[str] | None, among: Callable[[str, frozenset[str]], bool]
) -> frozenset[str] | None:
    if first is None or second is None:
        return second if first is None else first
    return frozenset(name for name in first | second if among(name, first) and among(name, second))


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    type: str
    label: str = ""
    parent: str | None = None
    cond: Any = None
    retry: Retry = Retry()
    reads: frozenset[str] = frozenset()  # ids of the nodes whose records it uses
    asks: bool = False  # the author wants a checkpoint before its first write; for an agent, before each
    capabilities: Capabilities = Capabilities()  # those of its own workflow and of every one around it
    module: str | None = None  # the module that its own workflow depends on
    # A node inside an `each` is one of its stages.
    within: str | None = None  # that `each`
    handles: str | None = None  # the stage whose refusals it is for, by its own `if_refused` or its parent's
    reads_stages: frozenset[str] = frozenset()  # those of `reads` that have a result for each item


@dataclass(frozen=True, kw_only=True)
class Stage:
    """What a call has only inside an `each`."""

    subitems: Any = None  # its own `for_each`
    most_subitems: int | None = None
    key_names: tuple[str, ...] = ()  # where its once_key is that of the `each`: what tells it from the other stages'
    tolerated_failures: int | None = None
    model: str | None = None  # it was written as a `model` node
    from_code: frozenset[str] = frozenset()  # the stages that it reads whose results the author's Python makes


@dataclass(frozen=True, kw_only=True)
class CallNode(Node):
    """An `effect` or `http` node. For `http`, `action` is `http.METHOD` and `args` holds path, query and the like."""

    action: str
    args: Any
    provider: str | None = None
    connection: str | None = None
    claimed_class: str | None = None
    for_each: Any = None
    for_each_max_size: int | None = None
    show: tuple[str, ...] = ()
    once_key: str | None = None
    currency: str | None = None  # its own workflow's default, where that names one
    other_keys: tuple[str, ...] = ()  # those that the format does not know
    tags: frozenset[str] = frozenset()  # how the HTML tags begin that the transforms before it spell out
    item_cond: Any = None  # a fan-out's `cond`, where that reads the item
    stage: Stage | None = None  # inside an `each`, whose list is then its `for_each`


@dataclass(frozen=True, kw_only=True)
class EachNode(Node):
    """A small workflow for every item of a list. Its stages follow it in the workflow's nodes."""

    for_each: Any = None
    for_each_max_size: int | None = None
    once_key: str | None = None
    show: tuple[str, ...] = ()
    item_cond: Any = None
    tolerated_failures: int | None = None


@dataclass(frozen=True, kw_only=True)
class TransformNode(Node):
    """A `transform` or `merge` node. With no code its output is its input."""

    input_from: Any = None
    code: str | None = None
    defaults: Json | None = None  # a sub-workflow's context: data, laid under the inputs that it is given
    schema: Json | None = None  # a sub-workflow's context_schema, which those inputs must fit


@dataclass(frozen=True, kw_only=True)
class WaitNode(Node):
    seconds: Any = None
    until: Any = None


@dataclass(frozen=True, kw_only=True)
class JudgedNode(Node):
    judge: Judge | None = None
    connection: str | None = None
    input_from: Any = None


@dataclass(frozen=True, kw_only=True)
class ModelNode(JudgedNode):
    model: str
    system: str = ""
    prompt: Any = None


@dataclass(frozen=True, kw_only=True)
class AgentNode(JudgedNode):
    model: str
    system: str = ""
    tools: tuple[str, ...] = ()
    max_steps: int = 10
    max_tool_calls: int = 10
    max_spend_cents: SpendCeiling | None = None
    timeout_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class TaskNode(JudgedNode):
    runner: str
    max_retries: int | None = None
    timeout_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class ProgramNode(Node):
    """Waits while a program calls through the gateway. Its entries follow it, as its children."""

    rehearse: bool = False


@dataclass(frozen=True)
class Listing:
    """The sum of the writes that a rehearsal listed for one connection."""

    actions: frozenset[str]
    size: Size
    largest: Spend
    unpriced: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EntryNode(Node):
    """One thing that a program may do, on one connection."""

    kind: Literal["action", "path", "model", "rehearsed", "read"]
    connection: str | None = None
    action: str = ""
    method: str = ""
    path: str = ""
    headers: Json = field(default_factory=dict)
    count: int | None = None
    spend: Spend = field(default_factory=dict)
    listing: Listing | None = None  # given only to the planner, once the rehearsal is over


@dataclass(frozen=True, kw_only=True)
class Workflow:
    """A checked workflow. Sub-workflows are inlined in `nodes` and kept in `document`, so that it parses alone."""

    document: Json
    title: str
    nodes: tuple[Node, ...]
    currency: str = "USD"
    context: Json = field(default_factory=dict)
    context_schema: Json = field(default_factory=dict)
    capabilities: Capabilities = Capabilities()
    module: str | None = None
    minimum_versions: tuple[tuple[str, str], ...] = ()  # module and version, those of sub-workflows too
    undo_on_failure: bool = False
    warnings: tuple[str, ...] = ()
    stray_keys: tuple[Problem, ...] = ()  # the planner refuses these in a new run; a stored run must still parse

    def stages_of(self, each: Node) -> list[Node]:
        return [node for node in self.nodes if node.within == each.id]
