"""The plan of each entry of a program: its stated bounds or, after a rehearsal, the writes that were listed."""

from dataclasses import replace
from functools import partial
from typing import NoReturn

from engine.actions.catalog import Catalog, UnknownAction
from engine.actions.incoming import Routed, Served
from engine.actions.openai import Chat
from engine.actions.protocol import Action, ActionClass, BadArgument
from engine.actions.requests import encode_headers
from engine.core.errors import Invalid
from engine.core.values import at_node, shown
from engine.planning.calls import has_price
from engine.planning.plan import UNKNOWN, Estimate, NodePlan
from engine.planning.systems import Systems
from engine.workflow.keys import WRITING_METHODS
from engine.workflow.nodes import EntryNode, ProgramNode, Workflow

_NO_ROUTE = "a program cannot call it: the gateway knows Stripe's charges and refunds, custom actions and MCP tools."


def routed_actions(catalog: Catalog, provider: str) -> list[Routed]:
    return [action for action in catalog.actions() if action.provider == provider and isinstance(action, Routed)]


def rehearsed_program(workflow: Workflow) -> ProgramNode | None:
    return next((node for node in workflow.nodes if isinstance(node, ProgramNode) and node.rehearse), None)


def plan_entry(node: EntryNode, workflow: Workflow, catalog: Catalog, systems: Systems, runs: bool) -> NodePlan:
    planner = _EntryPlanner(node, workflow, catalog, systems)
    planned = {
        "action": planner.by_action,
        "path": planner.by_path,
        "model": planner.model,
        "rehearsed": planner.rehearsed,
        "read": planner.read,
    }[node.kind]()
    if not runs:
        return replace(planned, count=Estimate("exact", 0), spend=Estimate("exact", {}), model_cost=None)
    for action_id in planned.actions:
        if action := catalog.get(action_id):
            systems.use(node, action, planned.uses[action_id])
    return planned


class _EntryPlanner:
    def __init__(self, node: EntryNode, workflow: Workflow, catalog: Catalog, systems: Systems) -> None:
        self.node, self.workflow, self.catalog, self.systems = node, workflow, catalog, systems

    def refuse(self, key: str, cause: str) -> NoReturn:
        raise Invalid([at_node(self.node.id, cause, key)])

    def provider(self) -> str:
        """Check that the entry's connection exists and speaks HTTP, and name its provider."""
        name = self.node.connection or ""
        facts = self.systems.facts(name)
        provider = facts.provider if facts else "http"
        self.systems.connection(self.node, name, provider)
        if facts and not facts.base_url.startswith(("http://", "https://")):
            self.refuse("connection", f"{shown(name)} is not an HTTP API, so the gateway cannot stand in for it.")
        if provider == Chat.provider and self.node.kind in ("path", "rehearsed"):
            self.refuse("connection", f"{shown(name)} serves models. Allow it with only a connection and a spend.")
        if self.catalog.has_tools(provider) and self.node.kind == "path":
            self.refuse("connection", f"{shown(name)} is an MCP server. Allow each of its tools as an action.")
        return provider

    def reading_tools(self, connection: str) -> dict[str, str]:
        """Name an MCP server's reads for `uses`. They are pinned too, so that a changed one is drift."""
        return {tool.id: connection for tool in self.catalog.tools_of(connection) if not tool.writes}

    def planned(self, action: Action, connection: str = "") -> NodePlan:
        node, connection = self.node, connection or self.node.connection or ""
        return NodePlan(
            id=node.id,
            type=node.type,
            label=node.label,
            action=action.id,
            action_class=action.action_class,
            noun=action.noun,
            count=UNKNOWN if node.count is None else Estimate("at_most", node.count),
            spend=Estimate("at_most", node.spend) if node.spend else Estimate("exact", {}),
            uses={action.id: connection} | self.reading_tools(connection),
            asks=node.asks and action.writes,
        )

    def by_action(self) -> NodePlan:
        node = self.node
        try:
            action = self.catalog.find(node.action, module=node.module or self.workflow.module)
        except UnknownAction as error:
            self.refuse("action", str(error))
        if not action.writes:
            self.refuse("action", f"{action.id} only reads. Name its connection in reads, or give a model a spend.")
        if not isinstance(action, Served):
            self.refuse("action", f"{action.id}: {_NO_ROUTE}")
        if has_price(action, self.workflow.currency) != bool(node.spend):
            needed = f"it is missing. {action.id} moves money, so say how much, as in {{USD: 1999}}."
            self.refuse("spend", f"{action.id} has no price, so it would limit nothing." if node.spend else needed)
        connection = self.systems.connection_of(node, node.connection, action)
        siblings = [each for each in self.workflow.nodes if isinstance(each, EntryNode) and each.parent == node.parent]
        for other in siblings[: siblings.index(node)]:
            if (
                other.action in action.spellings()
                and (other.connection or action.connection or action.provider) == connection
            ):
                self.refuse("action", f'"{other.id}" allows it already. Add the two up in one entry.')
        return self.planned(action, connection)

    def by_path(self) -> NodePlan:
        self.provider()
        try:
            encode_headers(self.node.headers)
        except BadArgument as error:
            self.refuse(error.name, f"{error.cause}.")
        return self.planned(self.catalog.find(f"http.{self.node.method}"))

    def read(self) -> NodePlan:
        if not self.catalog.has_tools(self.provider()):
            return self.planned(self.catalog.find("http.GET"))
        if not (reads := self.reading_tools(name := self.node.connection or "")):
            self.refuse("connection", f"no tool of {shown(name)} is a read. An admin can say which are.")
        return self.planned(self.catalog.find(min(reads)))

    def model(self) -> NodePlan:
        node = self.node
        name = self.systems.connection(node, node.connection, Chat.provider)
        if self.systems.facts(name):
            priced = {price["currency"].upper() for price in self.systems.options(name).get("prices", {}).values()}
            if unpriced := sorted(node.spend.keys() - priced):
                cause = f"{shown(name)} has no price in {unpriced[0]}, so nothing would count against it."
                self.refuse("spend", f"{cause} An admin can set the connection's option prices.")
        planned = self.planned(self.catalog.find(Chat.id))
        return replace(planned, spend=Estimate("exact", {}), model_calls=node.count, model_cost=planned.spend)

    def rehearsed(self) -> NodePlan:
        """Plan a rehearsed entry. Its pin binds all the connection's writes: the real start may ask for one more."""
        node, name, provider = self.node, self.node.connection or "", self.provider()
        known = [*routed_actions(self.catalog, provider), *self.catalog.tools_of(name)]
        actions = [each for each in known if each.writes]
        if not self.catalog.has_tools(provider):
            actions += [self.catalog.find(f"http.{method}") for method in WRITING_METHODS]
        if not actions:
            self.refuse("connection", f"{shown(name)} has no tool that writes. Name it in reads.")
        listed = [action for action in actions if node.listing and action.id in node.listing.actions]
        planned = partial(
            replace,
            self.planned((listed or actions)[0]),
            uses=dict.fromkeys((action.id for action in actions), name) | self.reading_tools(name),
            listed=tuple(action.id for action in listed),
            noun=listed[0].noun if len(listed) == 1 else ("write", "writes"),
            action_class=ActionClass.strictest(ActionClass.REVERSIBLE, *(action.action_class for action in listed)),
        )
        if node.listing is None:
            return planned(spend=UNKNOWN)
        size, unpriced = node.listing.size, node.listing.unpriced
        return planned(
            count=Estimate("exact", size.count),
            spend=UNKNOWN if unpriced else Estimate("exact", size.spend),
            largest=node.listing.largest,
            unpriced=unpriced,
            priced=size.spend if unpriced else None,
            frozen=True,
        )
