"""Turn the schemas of an OpenAPI document into JSON Schema that stands alone."""

from typing import Any
from urllib.parse import unquote

from engine.core.data import Json

_DEEPEST = 4
_MOST_PARTS = 2000
_COPIED = ("type", "enum", "const", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


class Undraftable(Exception):
    """An operation cannot be drafted. The message says why."""


def resolve(document: Json, part: Any) -> Json:
    """Follow references inside the document. Nothing is fetched."""
    seen = set()
    while isinstance(part, dict) and isinstance(reference := part.get("$ref"), str):
        if not reference.startswith("#/") or reference in seen:
            raise Undraftable(f"the reference {reference} leads outside the document or round in a circle")
        seen.add(reference)
        part = document
        for step in reference[2:].split("/"):
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            if not isinstance(part, dict) or name not in part:
                raise Undraftable(f"the reference {reference} leads nowhere")
            part = part[name]
    return part if isinstance(part, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class Flattener:
    """Inlines a schema's references, keeping its simple checks. Past a depth or size limit it accepts anything."""

    def __init__(self, document: Json) -> None:
        self._document, self._parts = document, 0

    def flatten(self, given: Any, depth: int = 0) -> Json:
        self._parts += 1
        if depth > _DEEPEST or self._parts > _MOST_PARTS:
            return {}
        schema = resolve(self._document, given)
        flat = {key: schema[key] for key in _COPIED if key in schema}
        if isinstance(schema.get("description"), str):
            flat["description"] = schema["description"][:300]
        if schema.get("nullable") is True and isinstance(flat.get("type"), str):
            flat["type"] = [flat["type"], "null"]
        if "items" in schema:
            flat["items"] = self.flatten(schema["items"], depth + 1)
        properties: Json = {}
        required = [name for name in listed(schema.get("required")) if isinstance(name, str)]
        for part in listed(schema.get("allOf")):
            merged = self.flatten(part, depth + 1)
            properties |= merged.pop("properties", {})
            required += merged.pop("required", [])
            flat = merged | flat
        for name, child in resolve(self._document, schema.get("properties")).items():
            if resolve(self._document, child).get("readOnly") is not True:
                properties[name] = self.flatten(child, depth + 1)
        if properties:
            flat["properties"] = properties
        if required := [name for name in dict.fromkeys(required) if name in properties]:
            flat["required"] = required
        return flat
