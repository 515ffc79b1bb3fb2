"""The workflow format as a JSON Schema, for editors. It checks shapes; only a plan checks meaning."""

from collections.abc import Mapping

from engine.core import limits
from engine.core.data import Json
from engine.workflow.keys import NODE, NODE_TYPES, TYPE, WORKFLOW, Key


def json_schema() -> Json:
    node = _object({**NODE, "type": TYPE})
    node["allOf"] = [
        {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": _object(keys)}
        for name, keys in NODE_TYPES.items()
    ]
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
        "$defs": {"spec": spec, "node": node},
    }


def _object(keys: Mapping[str, Key]) -> Json:
    return {
        "type": "object",
        "properties": {
            name: {"description": key.about, **(_object(key.keys) if key.keys else key.schema)}
            for name, key in keys.items()
        },
        "required": [name for name, key in keys.items() if key.required],
    }
