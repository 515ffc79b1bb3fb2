"""RailCall modules: a manifest of commands, and a handler that runs in a subprocess."""

from dataclasses import dataclass, field

from engine.core.data import Json


@dataclass(frozen=True)
class ModuleSource:
    manifest: Json
    handler: str = ""
    overrides: Json = field(default_factory=dict)
