"""A run's inputs: what was given, over the workflow's defaults, checked against its `context_schema`."""

from collections.abc import Callable, Iterator
from typing import Any

from engine.core.data import Json, printable
from engine.core.errors import Invalid, Problem
from engine.core.values import check_value, is_whole, shown
from engine.workflow.nodes import Workflow

_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "string": ("text", lambda value: isinstance(value, str)),
    "number": ("a number", lambda value: is_whole(value) or isinstance(value, float)),
    "integer": ("a whole number", is_whole),
    "boolean": ("true or false", lambda value: isinstance(value, bool)),
    "array": ("a list", lambda value: isinstance(value, list)),
    "table": ("a table, or a list of objects", lambda value: isinstance(value, list)),
    "object": ("an object", lambda value: isinstance(value, dict)),
}


def resolve_inputs(workflow: Workflow, given: Json) -> Json:
    if not isinstance(given, dict):
        raise Invalid([Problem("inputs", f"they must be an object, not {shown(given)}.")])
    problems = [problem for key in given for problem in check_value(key, "inputs")]
    problems += [problem for key, value in given.items() for problem in check_value(value, _place(key))]
    problems += mismatches(workflow.context_schema, workflow.context, given)
    if problems:
        raise Invalid(problems)
    return {**workflow.context, **given}


def mismatches(schema: Json, defaults: Json, given: Json) -> Iterator[Problem]:
    for key, field in schema.items():
        if given.get(key, defaults.get(key)) is None:
            if field.get("required") is True:
                yield Problem(_place(key), "it is required, and none was given.")
        elif key in given and (cause := _mismatch(given[key], field, defaults.get(key))):
            yield Problem(_place(key), cause)


def _place(key: object) -> str:
    return f'input "{printable(str(key), 60)}"'


def _mismatch(value: Any, field: Json, default: Any) -> str | None:
    wanted, fits = _TYPES.get(str(field.get("type")), ("", lambda _: True))
    # Some authors declare a boolean and write its default as the text "false"; what is like the default is taken.
    if not fits(value) and not (type(value) is type(default) and default != ""):
        return f"it must be {wanted}, not {shown(value)}."
    if isinstance(field.get("enum"), list) and value not in field["enum"]:
        return f"{shown(value)} is not one of {', '.join(map(shown, field['enum']))}."
    return None
