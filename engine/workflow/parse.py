"""Parse a document into a Workflow, with its sub-workflows inlined and every mistake named at once."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from engine.core import limits
from engine.core.data import Json
from engine.core.errors import Invalid, Problem
from engine.core.money import currency_code
from engine.core.sizes import lowest_ceiling
from engine.core.values import check_value, shown
from engine.workflow.builders import NodeBuilder
from engine.workflow.fields import Report, read_fields
from engine.workflow.keys import LONGEST_ID, NAME, NODE, NODE_TYPES, STAGE_TYPES, TYPE, WORKFLOW
from engine.workflow.markup import openings_in, openings_in_code
from engine.workflow.nodes import (
    AgentNode,
    CallNode,
    Capabilities,
    EachNode,
    Node,
    ProgramNode,
    TransformNode,
    Workflow,
)
from engine.workflow.paths import INPUTS_NODE, written
from engine.workflow.programs import entries_of
from engine.workflow.reader import too_large
from engine.workflow.references import References, Surroundings
from engine.workflow.stages import as_stage, check_handler

Saved = Callable[[str], Json | None]
_DEEPEST_SUBWORKFLOW = 10


def parse(document: Any, saved: Saved | None = None) -> Workflow:
    if problems := check_value(document, "workflow"):
        raise Invalid(problems)
    parser = _Parser(saved)
    parser.count_bytes(document)
    report = Report()
    header = _read_header(document, report)
    if header is None:
        raise Invalid(report.problems)
    level = _Level("", header.capabilities, header.currency or "USD", header.module, (), asks=False)
    inlined = parser.read_nodes(document, header, level, report)
    if problems := report.problems or check_value(inlined, "workflow, with its sub-workflows"):
        raise Invalid(problems)
    nodes = tuple(parser.nodes.values())
    ceiling = lowest_ceiling(node.capabilities.max_spend_cents for node in nodes)
    return Workflow(
        document=inlined,
        title=header.title,
        nodes=nodes,
        currency=level.currency,
        context=header.context,
        context_schema=header.context_schema,
        capabilities=replace(header.capabilities, max_spend_cents=ceiling),
        module=header.module,
        minimum_versions=tuple(parser.minimum_versions),
        undo_on_failure=header.undo_on_failure,
        warnings=tuple(report.warnings),
        stray_keys=tuple(report.stray_keys),
    )


@dataclass(frozen=True)
class _Header:
    """A document apart from what its nodes say."""

    nodes: list[Any]
    title: str
    currency: str | None
    context: Json
    context_schema: Json
    capabilities: Capabilities
    module: str | None
    minimum_version: str | None
    undo_on_failure: bool


@dataclass(frozen=True)
class _Level:
    """What the nodes of one workflow inherit."""

    prefix: str
    capabilities: Capabilities
    currency: str
    module: str | None
    callers: tuple[str | None, ...]  # the saved names on the way here; None for one written in place
    asks: bool
    own_currency: bool = False  # it differs from the run's
    given: frozenset[str] = frozenset()  # the inputs that its caller gives
    each: EachNode | None = None  # the one that they run in


def _read_header(document: Any, report: Report) -> _Header | None:
    spec = document.get("engine_spec", document) if isinstance(document, dict) else document
    if not isinstance(spec, dict):
        report.add("workflow" if spec is document else "engine_spec", f"it must be an object, not {shown(spec)}.")
        return None
    outer = {} if spec is document else read_fields(document, WORKFLOW, report)
    inner = read_fields(spec, WORKFLOW, report)
    fields = outer | inner
    schema = outer.get("context_schema", {}) | inner.get("context_schema", {})
    for name, field in schema.items():
        if not isinstance(field, dict):
            report.add(f"context_schema.{name}", f"it must be an object with type and required, not {shown(field)}.")
    currency = None
    try:
        currency = currency_code(fields["currency"]) if "currency" in fields else None
    except ValueError as error:
        report.add("currency", str(error))
    if not isinstance(spec.get("nodes"), list) or not spec["nodes"]:
        report.add("nodes", "a workflow needs a list of at least one node.")
        return None
    title = fields.get("title") or fields.get("name") or spec.get("id") or document.get("id")
    return _Header(
        nodes=spec["nodes"],
        title=" ".join(title.split())[:LONGEST_ID] if isinstance(title, str) else "Untitled workflow",
        currency=currency,
        context=outer.get("context", {}) | inner.get("context", {}),
        context_schema={name: field for name, field in schema.items() if isinstance(field, dict)},
        capabilities=_capabilities(outer) & _capabilities(inner),
        module=fields.get("module_dependency", {}).get("id"),
        minimum_version=fields.get("module_dependency", {}).get("minimum_version"),
        undo_on_failure=fields.get("on_failure") == "undo",
    )


def _capabilities(fields: Json) -> Capabilities:
    block = fields.get("capabilities", {})
    lists = {name: frozenset(map(str.lower, value)) for name, value in block.items() if isinstance(value, list)}
    return Capabilities(**(block | lists))


def _declared(nodes: list[Any]) -> set[str]:
    return {node["id"] for node in nodes if isinstance(node, dict) and NAME.fits(node.get("id"))}


class _Parser:
    def __init__(self, saved: Saved | None) -> None:
        self.saved = saved
        self.nodes: dict[str, Node] = {}
        self.minimum_versions: list[tuple[str, str]] = []
        self._ids: set[str] = set()  # those of nodes with mistakes too, so that one mistake is reported once
        self._inside: dict[str, str] = {}
        self._tags = frozenset[str]()
        self._count = 0
        self._bytes = 0

    def count_bytes(self, document: Any) -> None:
        self._bytes += len(json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode())
        if self._bytes > limits.WORKFLOW_BYTES:
            raise too_large("workflow", limits.WORKFLOW_BYTES)

    def read_nodes(self, document: Json, header: _Header, level: _Level, report: Report) -> Json:
        """Add the document's nodes, and return it with each saved name replaced by the workflow that it names."""
        if header.module and header.minimum_version:
            self.minimum_versions.append((header.module, header.minimum_version))
        inputs, each = {*header.context, *header.context_schema, *level.given}, level.each.id if level.each else None
        around = Surroundings(level.prefix, _declared(header.nodes), self._ids, inputs, each, inside=self._inside)
        nodes = self._nodes(header.nodes, level, around, report)
        if "engine_spec" in document:
            return {**document, "engine_spec": {**document["engine_spec"], "nodes": nodes}}
        return {**document, "nodes": nodes}

    def _nodes(self, nodes: list[Any], level: _Level, around: Surroundings, report: Report) -> list[Any]:
        self._count += len(nodes)
        if self._count > limits.NODES:
            raise Invalid([Problem("nodes", f"there are more than the limit of {limits.NODES:,}.")])
        return [self._node(given, number, level, around, report) for number, given in enumerate(nodes, 1)]

    def _node(self, given: Any, number: int, level: _Level, around: Surroundings, report: Report) -> Any:
        report = replace(report, place=f"{report.place}, node {number}".removeprefix(", "))
        if not isinstance(given, dict):
            report.add("", f"it must be an object, not {shown(given)}.")
            return given
        node_id = around.full_id(given["id"] if NAME.fits(given.get("id")) else f"({number})")
        if NAME.fits(given.get("id")):
            report = report.at(node_id)
        node_type = given["type"] if TYPE.fits(given.get("type")) else None
        if node_type is None:
            read_fields({name: given.get(name) for name in ("id", "type")}, {"id": NODE["id"], "type": TYPE}, report)
            self._ids.add(node_id)
            return given
        if level.each and node_type not in STAGE_TYPES:
            report.add("type", f'an each ("{level.each.id}") may hold only {", ".join(STAGE_TYPES)}: not {node_type}.')
            self._ids.add(node_id)
            return given
        keys = {**NODE, "type": TYPE, **NODE_TYPES[node_type], **(STAGE_TYPES[node_type] if level.each else {})}
        fields = read_fields(given, keys, report)
        references = References(around, report)
        builder = NodeBuilder(given, fields, references)
        values = builder.common(node_type)
        values.update(capabilities=level.capabilities, module=level.module)
        values["parent"] = values["parent"] or (level.prefix + INPUTS_NODE if level.prefix else None)
        values["asks"] |= level.asks
        if level.each:
            parent, refused = self.nodes.get(values["parent"]), fields.get("if_refused")
            handles = references.node(refused, "if_refused") if refused else parent and parent.handles
            values.update(within=level.each.id, handles=handles)
            if refused:
                check_handler(self.nodes.get(handles or ""), level.each, "if_refused", report)
        if node_type == "subworkflow":
            inlined = self._subworkflow(node_id, fields, values, level, references)
            self._ids.add(node_id)
            return {**given, "workflow": inlined}
        kind, specific = builder.specific(node_type)
        if kind is CallNode:
            specific["other_keys"] = tuple(name for name in given if name not in fields and given[name] is not None)
            specific["tags"] = self._tags
        if kind is CallNode and level.own_currency:
            specific["currency"] = level.currency
        if kind is AgentNode and level.own_currency:
            report.add("", "an agent spends in the run's currency, and its sub-workflow names another.")
        node = kind(id=node_id, reads=frozenset(references.reads), **values, **specific)
        self._add(node, references, level)
        if isinstance(node, EachNode) and "nodes" in fields:
            return {**given, "nodes": self._stages(node, fields["nodes"], level, around, report)}
        for entry in entries_of(node, fields, report) if isinstance(node, ProgramNode) else ():
            self._add(entry, references, level)
        return given

    def _stages(self, each: EachNode, given: list[Any], level: _Level, around: Surroundings, report: Report) -> Any:
        before, declared = len(self.nodes), _declared(given)
        inner = replace(around, each=each.id, stages=declared or {""})
        inlined = self._nodes(given, replace(level, each=each), inner, report)
        if not given or len(self.nodes) - before > limits.EACH_NODES:
            report.add("nodes", f"an each holds from 1 to {limits.EACH_NODES} nodes, with those of its sub-workflows.")
        return inlined

    def _add(self, node: Node, references: References, level: _Level) -> None:
        report = references.report
        if level.each:
            for name, where in references.errors.items():
                check_handler(self.nodes.get(name), level.each, where, report)
            node, self._inside[node.id] = as_stage(node, level.each, self.nodes), level.each.id
        if node.id in self._ids:
            report.add("id", "an earlier node has the same id.")
        elif set(node.id) & set(".{}") or node.id != node.id.strip():
            report.add("id", "it must have no dot, brace or outer space, so that a template can name it.")
        elif len(node.id) > LONGEST_ID:
            report.add("id", f"with the ids of the nodes around it, it is longer than {LONGEST_ID} characters.")
        self._ids.add(node.id)
        self.nodes[node.id] = node
        if isinstance(node, TransformNode):
            given = node.input_from.values() if isinstance(node.input_from, dict) else [node.input_from]
            if tags := openings_in_code(node.code) | openings_in([*given, *(node.defaults or {}).values()]):
                self._tags |= tags

    def _subworkflow(self, node_id: str, fields: Json, values: Json, outer: _Level, references: References) -> Any:
        """Inline a sub-workflow: a node for its inputs, with its condition, then its nodes, then one for its result."""
        report, named = references.report, fields.get("workflow")
        inputs = references.take(fields.get("inputs", {}), "inputs")
        document = None if named is None else self._document(named, outer, report)
        header = None if document is None else _read_header(document, report)
        if document is None or header is None:
            return named
        for name, field in header.context_schema.items():
            if field.get("required") is True and name not in inputs and header.context.get(name) is None:
                report.add(f"inputs.{name}", "the sub-workflow requires it.")
        if header.undo_on_failure:
            report.warn("on_failure", "only that of the outermost workflow counts.")
        level = _Level(
            prefix=f"{node_id}/",
            capabilities=outer.capabilities & header.capabilities,
            currency=header.currency or outer.currency,
            module=header.module or outer.module,
            callers=(*outer.callers, named if isinstance(named, str) else None),
            asks=values["asks"],
            own_currency=outer.own_currency or header.currency not in (None, outer.currency),
            given=frozenset(inputs),
            each=outer.each,
        )
        start = level.prefix + INPUTS_NODE
        reads = frozenset(references.reads)
        declared: Json = {"defaults": header.context, "schema": header.context_schema}
        self._add(TransformNode(id=start, input_from=inputs, reads=reads, **declared, **values), references, outer)
        inlined = self.read_nodes(document, header, level, report)
        own = (node for node in reversed(self.nodes.values()) if node.within == values.get("within"))
        last = next(node.id for node in own if node.type != "entry")
        result: Json = values | {"parent": start, "cond": None, "input_from": written(("nodes", last, "output"))}
        self._add(TransformNode(id=node_id, reads=frozenset([last]), **result), references, outer)
        return inlined

    def _document(self, named: str | Json, level: _Level, report: Report) -> Json | None:
        if isinstance(named, str) and named in level.callers:
            circle = [name for name in level.callers[level.callers.index(named) :] if name]
            report.add("workflow", f"workflows run each other in a circle: {' → '.join([*circle, named])}.")
        elif len(level.callers) >= _DEEPEST_SUBWORKFLOW:
            report.add("workflow", f"sub-workflows are nested deeper than the limit of {_DEEPEST_SUBWORKFLOW}.")
        elif isinstance(named, dict):
            return named
        elif self.saved is None:
            report.add("workflow", f"{shown(named)} is a saved name, which only a server can look up.")
        elif (document := self.saved(named)) is None:
            report.add("workflow", f"there is no saved workflow {shown(named)}.")
        else:
            self.count_bytes(document)
            return document
        return None
