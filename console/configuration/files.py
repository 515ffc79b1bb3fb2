"""Read a configuration file, place each mistake at its line, and write the same form."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from console.configuration import schema
from engine.actions.strict import cause_of
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.values import MOST_PROBLEMS, suggestion
from engine.workflow.reader import line_finder, read_document

LIMIT_BYTES = 5 * 1024 * 1024
_SECRET_KEYS = ("secret", "password", "token", "key")


class Mistake(NamedTuple):
    path: Sequence[str | int]
    cause: str


class Source:
    """A configuration file whose keys and types are right."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._data = path, data
        document = read_document(data, str(path), LIMIT_BYTES)
        try:
            schema.Configuration.model_validate(document)
        except ValidationError as error:
            raise self.invalid(map(_mistake, error.errors()[:MOST_PROBLEMS])) from None
        self.sections: dict[str, Json] = {name: entries or {} for name, entries in document.items()}

    def invalid(self, mistakes: Iterable[Mistake]) -> Invalid:
        """Build the error that gives each mistake as FILE:LINE: KEY.KEY: cause, which editors can follow."""
        line_of, problems = line_finder(self._data), []
        for path, cause in mistakes:
            line = line_of(path)
            where = f"{self.path}:{line}" if line else str(self.path)
            problems.append(Problem(f"{where}: {'.'.join(map(str, path))}".rstrip(": "), cause, line=line))
        return Invalid(sorted(problems, key=lambda problem: problem.line or 0))


def _mistake(error: Any) -> Mistake:
    path, cause = error["loc"], cause_of(error)
    if error["type"] == "extra_forbidden" and path[-1] in _SECRET_KEYS:
        cause += " The file holds no secret: name its variable in secret_env."
    elif error["type"] == "extra_forbidden":
        cause += suggestion(path[-1], _known_keys())
    elif error["type"] == "string_type" and isinstance(error["input"], int | float):
        cause = "it must be text. Put quotes around it."
    return Mistake(path, cause)


def _known_keys() -> set[str]:
    described = schema.json_schema()
    return {key for shape in (described, *described["$defs"].values()) for key in shape.get("properties", ())}


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        """Quote whatever a reader could take for a number, and keep the lines of a workflow as they are."""
        style = None
        if not text.replace("\n", "").isprintable() or re.fullmatch(r"-?[0-9][0-9.eE+-]*", text):
            style = '"'
        elif "\n" in text:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Writer.add_representer(str, _Writer.represent_text)
_Writer.add_multi_representer(float, lambda writer, number: writer.represent_float(float(number)))


def to_yaml(value: Json) -> str:
    return yaml.dump(value, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=1_000_000)
