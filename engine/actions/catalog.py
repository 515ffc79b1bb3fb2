"""Every action that a workflow may name: installed providers', custom HTTP actions, modules' and MCP servers'."""

import difflib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from engine.actions.entry_points import installed_providers
from engine.actions.mcp.provider import NAME, McpProvider, ToolSource
from engine.actions.modules import ModuleSource
from engine.actions.protocol import Action, Provider
from engine.core.data import Json, dumps, printable
from engine.core.errors import Invalid

logger = logging.getLogger(__name__)

NO_ACTION = "There is no action"


class UnknownAction(LookupError):
    """No single action has this name. The message is for the workflow's author, and lists near matches."""


class Catalog:
    def __init__(self, providers: Iterable[Provider], modules: Mapping[str, str] | None = None) -> None:
        """Index the actions. Of providers that share a name, the first speaks for it. `modules` maps to versions."""
        self._providers: dict[str, Provider] = {}
        self._actions: dict[str, Action] = {}
        self._spelled: dict[str, list[Action]] = defaultdict(list)
        self._modules = modules or {}
        for provider in providers:
            self._providers.setdefault(provider.name, provider)
            for action in provider.actions:
                if self._actions.setdefault(action.id, action) is not action:
                    logger.error("The action %s is defined twice; the first definition stands.", action.id)
                    continue
                for spelling in action.spellings():
                    self._spelled[spelling].append(action)

    def get(self, action_id: str) -> Action | None:
        return self._actions.get(action_id)

    def actions(self) -> list[Action]:
        return [self._actions[action_id] for action_id in sorted(self._actions)]

    def provider(self, name: str) -> Provider | None:
        return self._providers.get(name)

    def providers(self) -> list[Provider]:
        return [self._providers[name] for name in sorted(self._providers)]

    def has_tools(self, provider: str) -> bool:
        return isinstance(self.provider(provider), McpProvider)

    def tools_of(self, connection: str) -> list[Action]:
        return [action for action in self.actions() if action.connection == connection]

    def module_version(self, module_id: str) -> str | None:
        return self._modules.get(module_id)

    def find(self, name: str, *, provider: str | None = None, module: str | None = None) -> Action:
        """Find the action that `name` means: in the workflow's module first, then in no module, then in any other."""
        spellings = [name, f"{provider}.{name}", f"{provider}_{name}"] if provider else [name]
        found = list(dict.fromkeys(action for spelling in spellings for action in self._spelled.get(spelling, ())))
        if module and module not in self._modules:
            # Another module's action of the same name may take other arguments.
            found = [action for action in found if not action.module]
        rivals = [action for action in found if module and action.module == module]
        rivals = rivals or [action for action in found if not action.module and provider in (None, action.provider)]
        rivals = rivals or [action for action in found if action.module]
        if len(rivals) > 1:
            rivals = [action for action in rivals if action.provider == provider] or rivals
        if len(rivals) == 1:
            return rivals[0]
        shown = f'"{printable(name, 200)}"'
        if rivals:
            choices = " or ".join(sorted(action.id for action in rivals))
            raise UnknownAction(f"{shown} could mean {choices}. Write one of these, or set module_dependency.")
        if found:
            raise UnknownAction(f'{shown} belongs to the provider "{found[0].provider}", not to "{provider}".')
        if module and module not in self._modules:
            raise UnknownAction(f'{NO_ACTION} {shown}, and the module "{module}" is not installed.')
        raise UnknownAction(f"{NO_ACTION} {shown}.{self._near_matches(spellings)}")

    def _near_matches(self, spellings: list[str]) -> str:
        near = [match for name in spellings[:2] for match in difflib.get_close_matches(name[:200], self._spelled, 6)]
        ids = list(dict.fromkeys(action.id for match in near for action in self._spelled[match]))
        return f" Did you mean {' or '.join(ids[:3])}?" if ids else ""


def load_catalog(
    custom: Iterable[tuple[str, Json]] = (),
    modules: Iterable[ModuleSource] = (),
    data_folder: Path | None = None,
    tools: Iterable[ToolSource] = (),
) -> Catalog:
    """Return the catalog for these sources. It is cached, and built again only when they differ."""
    sources = tuple((dumps(source.manifest), source.handler, dumps(source.overrides)) for source in modules)
    return _build(installed_providers(), dumps(list(custom)), sources, data_folder, dumps(list(tools)))


@lru_cache(maxsize=16)
def _build(
    installed: tuple[Provider, ...],
    custom: str,
    modules: tuple[tuple[str, str, str], ...],
    data_folder: Path | None,
    tools: str,
) -> Catalog:
    """Build the catalog, leaving out any invalid source that got past the admin forms, so that the rest still works."""
    providers, versions = list(installed), {}
    for action_id, definition in json.loads(custom):
        try:
            providers.append(_custom_provider(action_id, definition))
        except Invalid as error:
            logger.error("The custom action %s was left out: %s", action_id, error)
    for manifest, handler, overrides in modules:
        from engine.actions.modules.action import ModuleProvider
        from engine.actions.modules.manifest import read_module

        try:
            module = read_module(ModuleSource(json.loads(manifest), handler, json.loads(overrides)))
        except Invalid as error:
            logger.error("A module was left out: %s", error)
            continue
        versions[module.id] = module.version
        names = sorted({command.provider for command in module.commands})
        providers += [ModuleProvider(name, module, data_folder) for name in names]
    return Catalog([*providers, McpProvider(NAME, tuple(_tool_actions(tools)))], versions)


def _tool_actions(sources: str) -> Iterator[Action]:
    for source in json.loads(sources):
        from engine.actions.mcp.tool import ToolAction

        try:
            yield ToolAction(ToolSource(*source))
        except Invalid as error:
            logger.error("A tool of %s was left out: %s", source[0], error)


def _custom_provider(action_id: str, definition: Json) -> Provider:
    from engine.actions.custom.action import CustomHttpAction
    from engine.actions.http import HttpProvider

    action = CustomHttpAction(action_id, definition)
    return HttpProvider(action.provider, (action,))
