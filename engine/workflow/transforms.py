"""Run a `transform` or `merge` node."""

from contextlib import suppress
from typing import Any

from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import check_size, in_node
from engine.workflow.inputs import mismatches
from engine.workflow.nodes import TransformNode
from engine.workflow.paths import INPUTS_NODE
from engine.workflow.sandbox import run_code
from engine.workflow.templates import Scope, render
from engine.workflow.unknown import NotKnown, Partial


def run_transform(node: TransformNode, scope: Scope) -> Any:
    try:
        given = render(node.input_from, scope, "input_from")
        check_size(given, "input_from")
    except Invalid as error:
        raise in_node(node.id, error) from None
    if node.defaults is not None:
        check_subworkflow_inputs(node, given)
        given = {**node.defaults, **given}
    return given if node.code is None else run_code(node.code, given, node.id)


def known_part(node: TransformNode, scope: Scope) -> Partial:
    """Render what can be of an object of inputs, so that one that is unknown does not hide the others."""
    defaults = node.defaults or {}
    known = {name: value for name, value in defaults.items() if name not in node.input_from}
    for name, value in node.input_from.items():
        with suppress(NotKnown, Invalid):
            known[name] = render(value, scope)
    return Partial(known, tuple({**defaults, **node.input_from}))


def check_subworkflow_inputs(node: TransformNode, known: Json) -> None:
    """Check a sub-workflow's known inputs against its context_schema."""
    schema = {name: field for name, field in (node.schema or {}).items() if name in known}
    if problems := list(mismatches(schema, node.defaults or {}, known)):
        raise in_node(node.id.removesuffix(f"/{INPUTS_NODE}"), Invalid(problems))
