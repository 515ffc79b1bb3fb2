"""A workflow once it has been read and checked. Values typed `Any` are the author's JSON, templates and all."""

from dataclasses import dataclass, field
from typing import Any, Literal

from engine.data import Json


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
class Node:
    id: str
    type: str
    label: str = ""
    parent: str | None = None
    cond: Any = None
    retry: Retry = Retry()
    reads: frozenset[str] = frozenset()  # ids of the nodes whose records it uses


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
    once_key: str | None = None
    asks: bool = False  # the author wants a checkpoint before its first write


@dataclass(frozen=True, kw_only=True)
class TransformNode(Node):
    """A `transform` or `merge` node. With no code its output is its input."""

    input_from: Any = None
    code: str | None = None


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
    asks: bool = False  # disposition "airlock": a person approves each write
    max_steps: int = 10
    max_tool_calls: int = 10
    max_spend_cents: int | None = None
    timeout_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class TaskNode(JudgedNode):
    runner: str
    max_retries: int | None = None
    timeout_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The author's hard limits. None means no limit."""

    max_spend_cents: int | None = None
    providers: frozenset[str] | None = None
    allow_irreversible: bool = True
    egress_hosts: frozenset[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Workflow:
    """Sub-workflows are already inlined in `nodes`, and `document` holds them, so it parses alone to the same thing."""

    document: Json
    title: str
    nodes: tuple[Node, ...]
    currency: str = "USD"
    context: Json = field(default_factory=dict)
    context_schema: Json = field(default_factory=dict)
    capabilities: Capabilities = Capabilities()
    module: str | None = None
    module_minimum_version: str | None = None
    undo_on_failure: bool = False
