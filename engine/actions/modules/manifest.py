"""Read a module's manifest, and the admin's overrides of it."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from engine.actions.modules import ModuleSource
from engine.actions.pricing import Price
from engine.actions.protocol import ActionClass
from engine.actions.strict import Strict
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import check_value

_MODULE_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,48}(/[A-Za-z0-9][\w.-]{0,48})?", re.ASCII)
_NAME = re.compile(r"[A-Za-z0-9_][\w.-]{0,99}", re.ASCII)


class Override(Strict):
    """An admin's settings for a command. With no `price` the usual arguments are summed; `false` means no money."""

    action_class: ActionClass | None = Field(None, alias="class", strict=False)
    price: Price | Literal[False] | None = None
    key_lifetime_s: float = Field(0, ge=0)
    paging: Literal[False] | None = None  # false: one page of a list will do


@dataclass(frozen=True)
class Command:
    id: str
    provider: str
    verb: str
    summary: str
    action_class: ActionClass
    schema: Json
    override: Override


@dataclass(frozen=True)
class Module:
    id: str
    version: str
    hosts: tuple[str, ...]
    vault_names: frozenset[str]  # the names by which its handler may ask for the credential
    credential_fields: tuple[str, ...]
    commands: tuple[Command, ...]
    handler: str


def read_module(source: ModuleSource) -> Module:
    """Parse and validate a module's manifest and overrides. Raise `Invalid`."""
    manifest = source.manifest
    if problems := check_value(manifest, "manifest") or list(_outline_problems(source)):
        raise Invalid(problems)
    name = manifest["id"].rpartition("/")[2]
    commands: dict[str, Command] = {}
    for number, given in enumerate(manifest["commands"], 1):
        try:
            command = _read_command(given, f"manifest, command {number}", name, source.overrides or {})
        except Invalid as error:
            problems += error.problems
            continue
        if commands.setdefault(command.id, command) is not command:
            problems.append(Problem(f"manifest, command {number}", f'"{command.id}" is defined twice.'))
    if not problems:
        strays = [stray for stray in source.overrides or {} if stray not in commands]
        problems = [Problem("overrides", f'the module has no command "{stray}".') for stray in strays]
    if problems:
        raise Invalid(problems)
    credential = _object(manifest.get("credential_spec")) or _object(manifest.get("auth"))
    names = [
        name,
        manifest["id"],
        manifest.get("provider"),
        credential.get("provider"),
        credential.get("vault_provider"),
    ]
    destinations = [_object(manifest.get("requires")).get("network"), manifest.get("allowed_destinations")]
    return Module(
        id=manifest["id"],
        version=str(manifest["version"]),
        hosts=tuple(sorted({host.lower() for host in _texts(destinations, "hosts", "host")})),
        vault_names=frozenset(_texts(names)) | {command.provider for command in commands.values()},
        credential_fields=tuple(_texts(credential.get("required"), "name")),
        commands=tuple(commands.values()),
        handler=source.handler,
    )


def _outline_problems(source: ModuleSource) -> Iterator[Problem]:
    manifest = _object(source.manifest)
    if not isinstance(manifest.get("id"), str) or not _MODULE_ID.fullmatch(manifest["id"]):
        yield Problem("manifest, id", "it must read owner/name.")
    if not isinstance(manifest.get("version"), str | int | float):
        yield Problem("manifest, version", 'it must be text such as "1.0.0".')
    if not isinstance(manifest.get("commands"), list) or not manifest["commands"]:
        yield Problem("manifest, commands", "it must be a list of at least one command.")
    if not isinstance(source.overrides or {}, dict):
        yield Problem("overrides", "it must be an object whose keys are ids of commands.")
    try:
        ast.parse(source.handler)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = getattr(error, "lineno", None)
        yield Problem(f"handler, line {line or 1}", f"it is not Python: {getattr(error, 'msg', error)}.", line=line)


def _read_command(given: Any, place: str, module_name: str, overrides: Json) -> Command:
    command = _object(given)
    command_id = command.get("id") or command.get("name")
    if not isinstance(command_id, str) or not _NAME.fullmatch(command_id):
        raise Invalid([Problem(place, 'it needs an "id" of letters, digits, dots, dashes and underscores.')])
    first, dot, rest = command_id.partition(".")
    provider = command.get("provider") or (first if dot else module_name)
    if not isinstance(provider, str) or not _NAME.fullmatch(provider):
        raise Invalid([Problem(f"{place}, provider", "it must be a name.")])
    override = _read_override(overrides.get(command_id, {}), f"overrides, {command_id}")
    action_class = override.action_class or _class_of(command)
    if override.price and action_class == ActionClass.READ:
        raise Invalid([Problem(f"overrides, {command_id}, price", "a read has none; give the command another class.")])
    return Command(
        id=command_id,
        provider=provider,
        verb=(rest or first).replace(".", "_"),
        summary=next(_texts([command.get("title"), command.get("description")]), "")[:200],
        action_class=action_class,
        schema=_schema_of(_object(command.get("input_schema"))),
        override=override,
    )


def _read_override(given: Any, place: str) -> Override:
    if isinstance(price := _object(given).get("price"), dict):
        Price.read(price, f"{place}, price")  # by itself, so that its mistakes are not also listed as "not false"
    return Override.read(given, place)


def _class_of(command: Json) -> ActionClass:
    """Classify a command as a read or a write. One that says nothing, or says both, is a write."""
    mode, side_effects = command.get("mode"), command.get("side_effects")
    reads = mode in ("read", "read_only") or side_effects == "none"
    writes = str(mode).startswith("write") or side_effects == "external" or _is_set(command.get("irreversible"))
    return ActionClass.READ if reads and not writes else ActionClass.IRREVERSIBLE


def _schema_of(given: Json) -> Json:
    """Convert a command's inputs to JSON Schema. A flat one may have a field "type", but never as the text "object"."""
    if given.get("type") == "object":
        fields, required = _object(given.get("properties")), list(_texts(given.get("required")))
    else:
        fields, required = given, [name for name, field in given.items() if _is_set(_object(field).get("required"))]
    properties = {
        name: {key: value for key, value in _object(field).items() if key != "required" or isinstance(value, list)}
        for name, field in fields.items()
    }
    return {"type": "object", "properties": properties, "required": required}


def _is_set(flag: Any) -> bool:
    return flag is True or flag == "true"


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _texts(value: Any, *keys: str) -> Iterator[str]:
    """Yield the texts in a value, through lists and the given keys of objects."""
    if isinstance(value, str) and value:
        yield value
    for child in (
        [value.get(key) for key in keys] if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _texts(child, *keys)
