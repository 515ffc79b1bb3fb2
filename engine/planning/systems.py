"""Resolve a node's action, connection and runner, and check that the workflow's capabilities allow them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from engine.actions.addresses import is_under
from engine.actions.catalog import Catalog, UnknownAction
from engine.actions.openai import Chat
from engine.actions.protocol import Action, ActionClass
from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import at_node, shown, suggestion
from engine.planning.arguments import is_http
from engine.workflow.nodes import AgentNode, CallNode, Node, TaskNode, Workflow
from engine.workflow.paths import TEMPLATE

_ONLY_AS_A_NODE = f"{Chat.id} runs only as a model or agent node, whose plan bounds its calls and their cost."


@dataclass(frozen=True)
class ConnectionFacts:
    provider: str
    base_url: str
    options: Json = field(default_factory=dict, repr=False)


def action_of(node: CallNode, workflow: Workflow, catalog: Catalog) -> Action:
    try:
        action = catalog.find(node.action, provider=node.provider, module=node.module or workflow.module)
    except UnknownAction as error:
        raise Invalid([at_node(node.id, str(error), "action")]) from None
    if action.id == Chat.id and not (node.stage and node.stage.model):
        raise Invalid([at_node(node.id, _ONLY_AS_A_NODE, "action")])
    for name in action.literal_arguments:
        text = node.args.get(name) if isinstance(node.args, dict) else None
        if not isinstance(text, str) or TEMPLATE.search(text):
            raise Invalid(
                [at_node(node.id, "it must be written out in the workflow, with no template.", f"args.{name}")]
            )
    return action


def tools_of(node: AgentNode, workflow: Workflow, catalog: Catalog) -> list[Action]:
    tools, problems = [], []
    for name in node.tools:
        try:
            tools.append(catalog.find(name, module=node.module or workflow.module))
        except UnknownAction as error:
            problems.append(at_node(node.id, str(error), "tools"))
    problems += [
        at_node(node.id, f"{tool.id} cannot be a tool: an author must write its {tool.literal_arguments[0]}.", "tools")
        for tool in tools
        if tool.literal_arguments
    ]
    problems += [at_node(node.id, _ONLY_AS_A_NODE, "tools") for tool in tools if tool.id == Chat.id]
    if problems:
        raise Invalid(problems)
    return list(dict.fromkeys(tools))


def is_older(version: str, minimum: str) -> bool:
    have, wanted = ([int(part) for part in re.findall(r"[0-9]{1,9}", text)[:3]] for text in (version, minimum))
    return have + [0] * (3 - len(have)) < wanted + [0] * (3 - len(wanted))


class Systems:
    """Gathers what a plan reaches. With no server, `connections` and `runners` are None and nothing is looked up."""

    def __init__(
        self, connections: Mapping[str, ConnectionFacts] | None, runners: Mapping[str, ActionClass] | None
    ) -> None:
        self._connections = connections
        self._runners = runners
        self.names: set[str] = set()
        self.hosts: set[str] = set()
        self.forbidden: list[str] = []

    def connection(self, node: Node, name: str | None, provider: str) -> str:
        name = name or provider
        if self._connections is None:
            return name
        facts = self._connections.get(name)
        if facts is None:
            fitting = [each for each, other in self._connections.items() if other.provider == provider]
            advice = suggestion(name, fitting) or f" An admin can add one for the provider {shown(provider)}."
            raise Invalid([at_node(node.id, f"there is no connection {shown(name)}.{advice}", "connection")])
        if facts.provider != provider:
            cause = f"{shown(name)} is a connection to {facts.provider}, and this needs one to {provider}."
            raise Invalid([at_node(node.id, cause, "connection")])
        return name

    def connection_of(self, node: Node, name: str | None, action: Action) -> str:
        """Find the connection on which a node calls an action. A server's tool has only its own."""
        if action.connection and name not in (None, action.connection):
            cause = f"{action.id} is a tool of {shown(action.connection)}, not of {shown(name)}."
            raise Invalid([at_node(node.id, cause, "connection")])
        return self.connection(node, name or action.connection, action.provider)

    def connection_for_url(self, node: CallNode, url: str | None) -> str:
        """Find the connection for a node's address, of which `url` is as much as is known."""
        if self._connections is None:
            return node.connection or ""
        if node.connection or url is None:
            if not node.connection:
                raise Invalid([at_node(node.id, "its host is not known yet, so name the connection.", "url")])
            names = [self.connection(node, node.connection, "http")]
        else:
            names = [name for name, facts in self._connections.items() if facts.provider == "http"]
        addresses = {name: self._connections[name].base_url.rstrip("/") for name in names}
        over = {name: len(address) for name, address in addresses.items() if url is None or is_under(address, url)}
        closest = sorted(name for name, length in over.items() if length == max(over.values()))
        if len(closest) == 1:
            return closest[0]
        if closest:
            cause = f"it is under the connections {' and '.join(map(shown, closest))}. Name one."
        else:
            cause = f"it is not under the address of {shown(node.connection) if node.connection else 'any connection'}."
        raise Invalid([at_node(node.id, cause, "url")])

    def facts(self, name: str) -> ConnectionFacts | None:
        return (self._connections or {}).get(name)

    def options(self, name: str) -> Json:
        facts = self.facts(name)
        return (facts and facts.options) or {}

    def runner_class(self, node: TaskNode) -> ActionClass:
        if self._runners is None:
            return ActionClass.IRREVERSIBLE
        if node.runner not in self._runners:
            advice = suggestion(node.runner, self._runners) or " An admin can register one."
            raise Invalid([at_node(node.id, f"there is no runner {shown(node.runner)}.{advice}", "runner")])
        return self._runners[node.runner]

    def reach(self, connection: str, url: str | None = None) -> str | None:
        """Note that the run may use a connection, and return its host if that is known."""
        facts = self.facts(connection)
        try:
            host = urlsplit(facts.base_url if facts else url or "").hostname
        except ValueError:
            host = None
        self.names.update(filter(None, [connection]))
        self.hosts.update(filter(None, [host]))
        return host

    def use(self, node: Node, action: Action, connection: str, url: str | None = None) -> None:
        host, allowed = self.reach(connection, url), node.capabilities
        self.hosts.update(action.hosts)
        if is_http(action) and (allowed.egress_hosts == frozenset() or (host and not allowed.allows_host(host))):
            self._forbid(node, f"calls {host or 'a host'}, which is not among the workflow's egress_hosts")
        # An http node needs no place among the providers if it only reads, or if the author has listed its host.
        exempt = is_http(action) and (not action.writes or allowed.egress_hosts is not None)
        if not exempt and allowed.providers is not None and action.provider.lower() not in allowed.providers:
            self._forbid(node, f"uses {action.provider}, which is not among the workflow's providers")

    def check_class(self, node: Node, action_class: ActionClass) -> None:
        if action_class == ActionClass.IRREVERSIBLE and not node.capabilities.allow_irreversible:
            self._forbid(node, "is irreversible, and the workflow sets allow_irreversible to false")

    def _forbid(self, node: Node, what: str) -> None:
        self.forbidden.append(f'Node "{node.id}" {what}.')
