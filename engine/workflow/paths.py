"""Find `{{dotted.paths}}` in an author's text, and follow them through data."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from engine.workflow.unknown import NotKnown, Partial

Path = tuple[str, ...]
MISSING: Any = object()
INPUTS_NODE = "(inputs)"  # ends the id of the node whose output is a sub-workflow's `ctx`

# Double braces around anything but a name, as in a JSON example in a prompt, are plain text.
TEMPLATE = re.compile(r"\{\{\s*+([A-Za-z_][^{}\n]*+)\s*+\}\}")


def split(text: str) -> list[str | Path]:
    """Split text into plain text and paths, in order."""
    parts = TEMPLATE.split(text)
    return [_path(part) if index % 2 else part for index, part in enumerate(parts) if part]


def _path(text: str) -> Path:
    return tuple(step.strip() for step in text.split("."))


def written(path: Path) -> str:
    return "{{" + ".".join(path) + "}}"


def as_authored(path: Path) -> str:
    """Write a path for a message, naming a sub-workflow's input as its author named it."""
    in_subworkflow = path[0] == "nodes" and path[1:] and path[1].endswith(f"/{INPUTS_NODE}")
    return written(("ctx", *path[3:]) if in_subworkflow else path)


def is_item(path: Path) -> bool:
    return path[:2] == ("ctx", "item")


def is_subitem(path: Path) -> bool:
    return path[:2] == ("ctx", "subitem")


def inside(where: str, key: object) -> str:
    return f"{where}.{key}" if where else str(key)


def texts_in(value: Any, where: str = "") -> Iterator[tuple[str, str]]:
    """Yield each text in a value, after the dotted place at which it stands."""
    if isinstance(value, str):
        yield where, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(inner, inside(where, key))


def paths_in(value: Any) -> list[Path]:
    return [part for _, text in texts_in(value) for part in split(text) if isinstance(part, tuple)]


def rewrite(value: Any, move: Callable[[Path], Path]) -> Any:
    if isinstance(value, str):
        return TEMPLATE.sub(lambda found: written(move(_path(found[1]))), value)
    if isinstance(value, dict):
        return {key: rewrite(inner, move) for key, inner in value.items()}
    return [rewrite(inner, move) for inner in value] if isinstance(value, list) else value


def follow(value: Any, steps: Path) -> Any:
    """Return the value at the end of the steps, or MISSING."""
    for step in steps:
        if isinstance(value, (dict, Mapping)):  # once for each cell, and a union would be built each time
            value = value[step] if step in value else _get_ignoring_case(value, step)
        elif isinstance(value, list) and step.isascii() and step.isdigit() and len(step) < 10:
            value = value[int(step)] if int(step) < len(value) else MISSING
        else:
            return MISSING
    if type(value) is Partial:
        raise NotKnown
    return value


def _get_ignoring_case(row: Mapping[str, Any], name: str) -> Any:
    """Look up a key in any case. A table's rows are stored as plain objects, so this has to hold for any object."""
    folded = name.casefold()
    keys = [key for key in row if key.casefold() == folded]
    return row[keys[0]] if len(keys) == 1 else MISSING
