"""Draft definitions from an OpenAPI 3 document, for an admin to review.

A draft claims nothing that the document cannot show: a write is irreversible and is never resent.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from engine.actions.custom.definition import ACTION_ID, NEEDS_A_PRICE, read_definition
from engine.actions.custom.openapi_schemas import Flattener, Undraftable, listed, resolve
from engine.actions.pricing import declared_money, names_a_currency
from engine.core.data import Json
from engine.core.errors import Invalid
from engine.core.values import snake_case

_METHODS = ("get", "post", "put", "patch", "delete")
_MINOR_UNITS = re.compile(r"(?:cents|minor|minor_?units)$", re.IGNORECASE)
_FACTOR = re.compile(r"quantity|qty|unit_?(?:price|amount|cost)|percent|(?:^|_)(?:per|each)_", re.IGNORECASE)
_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_PAGING = re.compile(r"page|cursor|offset|after|next", re.IGNORECASE)


@dataclass
class Drafts:
    address: str
    actions: list[tuple[str, Json]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def draft_actions(document: Any, provider: str) -> Drafts:
    if not ACTION_ID.fullmatch(f"{provider}.verb"):
        raise Invalid("A provider's name is lower-case letters, digits and underscores, and starts with a letter.")
    if not isinstance(document, dict) or not str(document.get("openapi")).startswith("3."):
        raise Invalid('This is not an OpenAPI 3 document: it needs "openapi": "3.x". Convert a Swagger 2 file first.')
    if not isinstance(document.get("paths"), dict) or not document["paths"]:
        raise Invalid('The document has no "paths".')
    servers = [
        server["url"] for server in listed(document.get("servers")) if isinstance(server, dict) and "url" in server
    ]
    drafts, taken = Drafts(str(servers[0]) if servers else ""), set[str]()
    for path, given in document["paths"].items():
        try:
            item = resolve(document, given)
        except Undraftable as error:
            drafts.skipped.append(f"{path}: {error}.")
            continue
        for method in (method for method in _METHODS if isinstance(item.get(method), dict)):
            action_id = _free_id(provider, item[method].get("operationId"), f"{method} {path}", taken)
            try:
                definition = _draft(document, path, method, item)
                read_definition(action_id, definition)
            except (Undraftable, Invalid) as error:
                drafts.skipped.append(f"{method.upper()} {path}: {' '.join(str(error).split()).rstrip('.')}.")
            else:
                drafts.actions.append((action_id, definition))
                taken.add(action_id)
    return drafts


def _free_id(provider: str, operation_id: Any, fallback: str, taken: set[str]) -> str:
    name = operation_id if isinstance(operation_id, str) and re.match("[A-Za-z]", operation_id) else fallback
    verb = snake_case(name)[:90]
    action_id, number = f"{provider}.{verb}", 1
    while action_id in taken:
        number += 1
        action_id = f"{provider}.{verb}_{number}"
    return action_id


def _draft(document: Json, path: str, method: str, item: Json) -> Json:
    operation, flattener = item[method], Flattener(document)
    encoding, body, joined = _body(document, operation, flattener)
    if body and method in ("get", "delete"):
        raise Undraftable(f"a custom {method.upper()} sends no body")
    properties, required, query, review = body.get("properties", {}), body.get("required", []), [], []
    given = [resolve(document, one) for one in listed(item.get("parameters")) + listed(operation.get("parameters"))]
    for (place, name), parameter in {(str(one.get("in")), str(one.get("name"))): one for one in given}.items():
        if place in ("path", "query"):
            if name in properties:
                raise Undraftable(f'two of its arguments are named "{name}"')
            properties[name] = flattener.flatten(parameter.get("schema"), 1)
            required += [name] if place == "path" or parameter.get("required") is True else []
            query += [name] if place == "query" else []
            joined |= _joining(name, properties[name], parameter, "form" if place == "query" else "simple")
        elif "idempoten" in name.lower():
            review.append(f'It takes the header {name}. Add "idempotency" once you know how long a key is remembered.')
        elif parameter.get("required") is True:
            review.append(f'It needs the {place} {name}. Set it in the connection\'s option "headers".')
    draft: Json = {
        "summary": str(operation.get("summary") or "")[:200],
        "method": method.upper(),
        "path": path,
        "arguments": {"type": "object", "properties": properties, "required": required},
        "class": "read" if method == "get" else "irreversible",
    }
    if method != "get":
        draft["price"] = _price(properties, required, review)
        lists = [name for name, schema in properties.items() if schema.get("type") == "array"]
        review += [f'If "{name}" lists the records that one call touches, name it in "count".' for name in lists]
    elif pages := [name for name in query if _PAGING.search(name)]:
        review.append(f'It may answer in pages ({", ".join(pages[:5])}). Add "paging" to read them all.')
    optional = {"query": query, "joined": joined, "encoding": encoding, "review": review}
    return {key: value for key, value in (draft | optional).items() if value}


def _joining(name: str, schema: Json, described: Json, usual_style: str) -> dict[str, str]:
    """Find the separator of a list that is sent as one value. Only the style `form` repeats its key by default."""
    style = str(described.get("style", usual_style))
    explodes = described.get("explode", style == "form") is True and style != "simple"
    may_be_many = schema.get("type") not in ("string", "integer", "number", "boolean", None) or "items" in schema
    is_joined = style in _SEPARATORS and not explodes and (may_be_many or described.get("explode") is False)
    return {name: _SEPARATORS[style]} if is_joined else {}


def _body(document: Json, operation: Json, flattener: Flattener) -> tuple[str, Json, dict[str, str]]:
    """Return the body's encoding, its schema, and the separators of a form's joined lists."""
    content = resolve(document, resolve(document, operation.get("requestBody")).get("content"))
    if not content:
        return "", {}, {}
    for encoding, marker in (("", "json"), ("form", "x-www-form-urlencoded")):
        for media_type, described in content.items():
            if marker in media_type:
                schema = flattener.flatten(resolve(document, described).get("schema"))
                if "properties" not in schema:
                    raise Undraftable("its body is not an object with named fields")
                fields, joined = resolve(document, resolve(document, described).get("encoding")), dict[str, str]()
                for name in sorted(fields.keys() & schema["properties"].keys()) if encoding else ():
                    joined |= _joining(name, schema["properties"][name], resolve(document, fields[name]), "form")
                return encoding, schema, joined
    raise Undraftable(f"its body is {', '.join(content)}, and only JSON and forms can be sent")


def _price(properties: Json, required: list[str], review: list[str]) -> Json | None:
    """Draft a price, only where the names leave no doubt of the unit and currency, and that the amount is the whole."""
    amounts = [name for name in declared_money(properties) if not names_a_currency(name.rpartition(".")[2])]
    multiplied = any(_FACTOR.search(name) or schema.get("type") == "array" for name, schema in properties.items())
    whole = len(amounts) == 1 and amounts[0] in required and not multiplied
    if whole and _MINOR_UNITS.search(amounts[0]) and "currency" in properties:
        return {"argument": amounts[0], "unit": "minor", "currency_argument": "currency"}
    if named := amounts or declared_money(properties):
        review.append(f'{NEEDS_A_PRICE} ({", ".join(named[:5])}), so its spend is unknown until you add "price".')
    return None
