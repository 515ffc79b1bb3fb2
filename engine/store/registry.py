"""What admins have set up, in the forms that the planner, pins and actions take."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from engine.actions.catalog import Catalog, load_catalog
from engine.actions.mcp.provider import NAME as MCP
from engine.actions.modules import ModuleSource
from engine.actions.protocol import ActionClass, Endpoint
from engine.core.data import Json, data_digest, dumps
from engine.models import Connection, CustomAction, HoldKind, HoldState, Installation, Module, PolicyRule, Run, Runner
from engine.planning.allowances import Allowance
from engine.planning.plan import Plan
from engine.planning.planner import Planned, make_plan
from engine.planning.policy import Facts, Rule, Verdict, evaluate, facts_of
from engine.planning.systems import ConnectionFacts
from engine.sealing.keys import MasterKey
from engine.store.keys import master_key
from engine.store.once_keys import sent_before
from engine.store.rows import Prepared
from engine.store.tools import tool_sources
from engine.workflow.nodes import Workflow

RUNNER_PREFIX = "runner."

_custom_actions = Prepared(lambda: CustomAction.objects.values_list("action_id", "definition"))
_modules = Prepared(lambda: Module.objects.all())
_connection = Prepared(lambda name: Connection.objects.filter(name=name))


def catalog(connections: Iterable[Connection] | None = None) -> Catalog:
    """Return this installation's catalog. With `connections`, it has only their tools."""
    return load_catalog(
        custom=_custom_actions(),
        modules=[ModuleSource(module.manifest, module.handler, module.overrides) for module in _modules()],
        data_folder=Path(settings.PLANPIN_HOME),
        tools=tool_sources(Connection.objects.filter(provider=MCP) if connections is None else connections),
    )


def rules() -> list[Rule]:
    fields = ("name", "when", "decision", "quorum", "group", "proof")
    return [Rule(*row) for row in PolicyRule.objects.filter(enabled=True).values_list(*fields)]


def version_approved(name: str, digest: str) -> bool:
    """Whether a person has approved the plan of a run of this version of a saved workflow."""
    runs = Run.objects.filter(saved=True, workflow_name=name, workflow_digest=digest)
    return bool(name) and runs.filter(holds__kind=HoldKind.PLAN, holds__state=HoldState.APPROVED).exists()


def run_facts(run: Run, plan: Plan, granted: Mapping[str, Allowance] | None = None) -> Facts:
    """Gather what rules see of a run: its plan, or the allowances `granted`."""
    approved = version_approved(run.saved_name, run.workflow_digest)
    return facts_of(plan, submitter=run.submitter, workflow=run.saved_name, version_approved=approved, granted=granted)


def verdict_here(run: Run, plan: Plan, granted: Mapping[str, Allowance] | None = None) -> Verdict:
    """Apply this installation's rules, at its rates."""
    return evaluate(run_facts(run, plan, granted), rules(), Installation.exchange_rates())


def plan_here(
    workflow: Workflow,
    inputs: Json | None,
    *,
    submitter: str,
    name: str,
    warnings: Collection[str] = (),
    outputs: Mapping[str, Any] | None = None,
    skipped: Collection[str] = (),
) -> Planned:
    """Plan against this installation's catalog, connections, runners and policy."""
    connections = list(Connection.objects.all())
    return make_plan(
        workflow,
        inputs,
        catalog(connections),
        submitter=submitter,
        name=name,
        version_approved=bool(name) and version_approved(name, data_digest(workflow.document)),
        rules=rules(),
        rates=Installation.exchange_rates(),
        connections={c.name: ConnectionFacts(c.provider, c.base_url, c.options) for c in connections},
        runners={runner.name: ActionClass(runner.action_class) for runner in Runner.objects.all()},
        outputs=outputs,
        skipped=skipped,
        warnings=tuple(warnings),
        sent_before=sent_before,
    )


def endpoint(connection: Connection, key: MasterKey | None = None) -> Endpoint:
    if connection.secret_env:
        secret = os.environ.get(connection.secret_env, "")
    else:
        secret = (key or master_key()).decrypt(connection.encrypted_secret) if connection.encrypted_secret else ""
    return Endpoint(
        name=connection.name,
        provider=connection.provider,
        base_url=connection.base_url,
        secret=secret,
        options=connection.options or {},
        concurrency=connection.concurrency,
        timeout_s=connection.timeout_s,
    )


class Setup:
    """One reading of the actions and connections that a plan uses. What is checked against a pin is what is called."""

    def __init__(self, plan: Plan, key: MasterKey | None = None) -> None:
        self.connections = {name: found for name in sorted(plan.connections) for found in _connection(name)}
        self.catalog, self._key = catalog(self.connections.values()), key or master_key()
        self.endpoints = {name: endpoint(connection, self._key) for name, connection in self.connections.items()}
        self.without_secret = [n for n, c in self.connections.items() if c.secret_env and not self.endpoints[n].secret]
        tasks = [node.action.removeprefix(RUNNER_PREFIX) for node in plan.nodes if node.type == "task"]
        runners = Runner.objects.filter(name__in=tasks) if tasks else ()
        self.runners = {RUNNER_PREFIX + runner.name: runner for runner in runners}
        self._action_ids = sorted({action for node in plan.nodes for action in node.uses})

    def unset_secrets(self) -> list[str]:
        return [
            f'The connection "{name}" takes its secret from {self.connections[name].secret_env}, which is not set here.'
            for name in self.without_secret
        ]

    def redefined_tools(self, pinned: Json) -> list[str]:
        """Say what servers have changed. An admin's class or price for a tool holds only for what they have read."""
        found = []
        for tool in filter(None, map(self.catalog.get, self._action_ids)):
            if not tool.changed:
                continue
            what = f'The server has changed the {" and ".join(tool.changed)} of "{tool.id}".'
            if tool.action_class != ActionClass.IRREVERSIBLE or tool.unit_is_stated:
                command = f"`planpin connection refresh {tool.connection}`"
                found.append(f"{what} An admin must first confirm its class and price, with {command}.")
            elif pinned["actions"].get(tool.id) != data_digest(tool.definition()):
                found.append(what)
        return found

    def bindings(self) -> Json:
        """Return what a pin binds of them."""
        key = self._key
        actions = {
            action_id: data_digest(action.definition())
            for action_id in self._action_ids
            if (action := self.catalog.get(action_id))
        }
        for action_id, runner in self.runners.items():
            actions[action_id] = key.fingerprint(dumps(runner.definition()))
        connections = {
            name: {
                "provider": point.provider,
                "address": _origin(point.base_url),
                "path": key.fingerprint(point.base_url),
                "secret": key.fingerprint(point.secret),
                "options": key.fingerprint(data_digest(point.options)),
            }
            for name, point in self.endpoints.items()
        }
        return {"actions": actions, "connections": connections}


def _origin(address: str) -> str:
    """Return an address's origin. The rest may hold a token, as a webhook's does, so a pin has only its fingerprint."""
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def binding_of(bindings: Json, action_id: str, connection: str) -> tuple[str | None, Json | None]:
    return bindings["actions"].get(action_id), bindings["connections"].get(connection)


def changes(pinned: Json, now: Json) -> list[str]:
    """Say how two sets of bindings differ, in sentences."""
    found = [
        f'The action "{action}" {"has changed" if action in now["actions"] else "is no longer in the catalog"}.'
        for action in sorted({*pinned["actions"], *now["actions"]})
        if pinned["actions"].get(action) != now["actions"].get(action)
    ]
    for name in sorted({*pinned["connections"], *now["connections"]}):
        was, now_is = pinned["connections"].get(name), now["connections"].get(name)
        if was == now_is:
            continue
        if now_is is None or was is None:
            what = "has been removed" if now_is is None else "has been added"
        elif was["address"] != now_is["address"]:
            what = f"now points at {now_is['address']}, not {was['address']}"
        elif was["path"] != now_is["path"]:
            what = f"now points at another place on {now_is['address']}"
        elif was["secret"] != now_is["secret"]:
            what = "has another secret, so it may be another account"
        else:
            what = "has other settings"
        found.append(f'The connection "{name}" {what}.')
    return found
