"""Pages for reading: saved workflows and their versions, the catalog, the JSON Schema."""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe

from console.accounts.access import role_required, signed_in
from console.models.workflows import SavedWorkflow
from console.teams.access import visible_actions
from console.web.authoring.fields import as_typed
from console.workflows.saved import latest_versions
from engine.core.data import Json
from engine.workflow import json_schema


class Line(NamedTuple):
    change: str  # added, removed, same, or gap
    old: int | None = None
    new: int | None = None
    text: str = ""


class Argument(NamedTuple):
    name: str
    type: str
    required: bool
    description: str


@role_required("viewer")
@require_safe
def workflows(request: HttpRequest) -> HttpResponse:
    context = {"versions": latest_versions(), "may_write": signed_in(request).has_role("author")}
    return render(request, "authoring/workflows.html", context)


@role_required("viewer")
@require_safe
def workflow(request: HttpRequest, workflow_id: int) -> HttpResponse:
    saved = get_object_or_404(SavedWorkflow, pk=workflow_id)
    versions = {
        str(version.number): version for version in saved.versions.defer("text", "document").order_by("-number")
    }
    version = versions.get(request.GET.get("version", next(iter(versions))))
    if version is None:
        raise Http404
    against = versions.get(request.GET.get("against", str(version.number - 1)))
    context = {
        "saved": saved,
        "versions": list(versions.values()),
        "version": version,
        "against": against,
        "lines": list(changes(against.text, version.text)) if against else [],
        "may_write": signed_in(request).has_role("author"),
    }
    return render(request, "authoring/workflow.html", context)


def changes(old_text: str, new_text: str) -> Iterator[Line]:
    old, new = old_text.split("\n"), new_text.split("\n")
    for index, group in enumerate(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()):
        if index:
            yield Line("gap")
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                shift = new_start - old_start
                yield from (Line("same", at + 1, at + shift + 1, old[at]) for at in range(old_start, old_end))
            else:
                yield from (Line("removed", at + 1, None, old[at]) for at in range(old_start, old_end))
                yield from (Line("added", None, at + 1, new[at]) for at in range(new_start, new_end))


@role_required("viewer")
@require_safe
def catalog(request: HttpRequest) -> HttpResponse:
    search = request.GET.get("q", "").strip()
    actions = sorted(visible_actions(signed_in(request)), key=lambda action: action.provider)
    found = [
        {"provider": action.provider, "action": action, "arguments": _arguments(action.schema)}
        for action in actions
        if search.lower() in f"{action.id} {action.summary}".lower()
    ]
    return render(request, "authoring/catalog.html", {"entries": found, "search": search})


def _arguments(schema: Json) -> list[Argument]:
    """List a schema's arguments. Modules and admins write these schemas, so nothing about their shape is assumed."""
    properties, required = schema.get("properties"), schema.get("required")
    needed = required if isinstance(required, list) else []
    return [
        Argument(name, _type_of(spec), name in needed, str(spec.get("description", "")))
        for name, given in (properties.items() if isinstance(properties, dict) else ())
        for spec in [given if isinstance(given, dict) else {}]
    ]


def _type_of(spec: Json) -> str:
    kinds: Any = spec.get("enum") or spec.get("type") or "any"
    return " or ".join(map(as_typed, kinds)) if isinstance(kinds, list) else str(kinds)


@role_required("viewer")
@require_safe
def schema(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="planpin-workflow.schema.json"'}
    return JsonResponse(json_schema(), headers=headers, json_dumps_params={"indent": 2})
