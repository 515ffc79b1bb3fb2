"""The workflow format as a JSON Schema, for editors. It checks shapes; only a plan checks meaning."""

from collections.abc import Mapping

from engine.core import limits
from engine.core.data import Json
from engine.workflow.keys import NODE, NODE_TYPES, STAGE_TYPES, TYPE, WORKFLOW, Key


def json_schema() -> Json:
    node = _node(NODE_TYPES)
    stage = _node({name: NODE_TYPES[name] | keys for name, keys in STAGE_TYPES.items()})
    spec: Json = _object(WORKFLOW) | {"required": ["nodes"]}
    spec["properties"]["nodes"] = {
        "description": "They run one at a time, in this order.",
        "type": "array",
        "items": {"$ref": "#/$defs/node"},
        "minItems": 1,
        "maxItems": limits.NODES,
    }
    listing = _object(WORKFLOW)
    listing["properties"]["engine_spec"] = {"$ref": "#/$defs/spec"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Planpin workflow",
        "type": "object",
        "if": {"required": ["engine_spec"]},
        "then": listing,
        "else": {"$ref": "#/$defs/spec"},
        "$defs": {"spec": spec, "node": node, "stage": stage},
    }


def _node(types: Mapping[str, Mapping[str, Key]]) -> Json:
    node, shapes = _object({**NODE, "type": TYPE}), {name: _object(keys) for name, keys in types.items()}
    node["properties"]["type"]["enum"] = list(types)
    if "each" in shapes:
        stages = {"items": {"$ref": "#/$defs/stage"}, "minItems": 1, "maxItems": limits.EACH_NODES}
        shapes["each"]["properties"]["nodes"] |= stages
    node["allOf"] = [
        {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": shape}
        for name, shape in shapes.items()
    ]
    return node


def _object(keys: Mapping[str, Key]) -> Json:
    return {
        "type": "object",
        "properties": {
            name: {"description": key.about, **(_object(key.keys) if key.keys else key.schema)}
            for name, key in keys.items()
        },
        "required": [name for name, key in keys.items() if key.required],
    }
