"""Which inputs a workflow takes, and how each is asked for."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from engine.core.data import dumps
from engine.workflow.nodes import CallNode, Workflow
from engine.workflow.templates import as_text

Kind = Literal["text", "number", "choice", "list", "object", "any"]

_DECLARED: dict[str, Kind] = {
    "string": "text",
    "number": "number",
    "integer": "number",
    "boolean": "choice",
    "array": "list",
    "table": "list",
    "object": "object",
}
_BY_DEFAULT: dict[type, Kind] = {
    str: "text",
    int: "number",
    float: "number",
    bool: "choice",
    list: "list",
    dict: "object",
}
_USED = re.compile(r"\{\{\s*ctx\.([^.{}\s\"\\]+)")


@dataclass(frozen=True)
class Input:
    key: str
    kind: Kind
    label: str
    description: str
    required: bool
    default: Any
    choices: list[Any]

    @property
    def takes_file(self) -> bool:
        return self.kind in ("list", "object", "any")


def inputs_of(workflow: Workflow) -> list[Input]:
    """List a workflow's inputs: those declared, those with a default, and those that its templates merely use."""
    used = [key for key in _USED.findall(dumps(workflow.document)) if key not in ("item", "subitem")]
    return [_input(workflow, key) for key in dict.fromkeys([*workflow.context_schema, *workflow.context, *used])]


def _input(workflow: Workflow, key: str) -> Input:
    schema, default = workflow.context_schema.get(key, {}), workflow.context.get(key)
    kind = _DECLARED.get(str(schema.get("type"))) or _BY_DEFAULT.get(type(default))
    lists = [node.for_each for node in workflow.nodes if isinstance(node, CallNode)]
    if kind is None and any(isinstance(over, str) and over.strip("{} ") == f"ctx.{key}" for over in lists):
        kind = "list"
    choices = ["true", "false"] if default in ("true", "false") else [True, False]
    if isinstance(schema.get("enum"), list):
        kind, choices = "choice", schema["enum"]
    return Input(
        key=key,
        kind=kind or "any",
        label=str(schema.get("title") or key[:1].upper() + key[1:].replace("_", " ")),
        description=str(schema.get("description") or ""),
        required=schema.get("required") is True and default is None,
        default=default,
        choices=choices,
    )


def as_typed(value: Any) -> str:
    return "" if value is None else as_text(value)
