"""Pages for rows that nobody edits. They show the fields that they list and no other."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.text import capfirst

from console.admin.base import Pages
from console.admin.panel import site
from console.runs.search import ids_starting
from console.templatetags.pages import when
from engine.core.data import printable
from engine.models import Run
from engine.models.fields import JsonText

_LONGEST = 20_000  # characters of one value


class ReadOnly(Pages):
    shown: Sequence[str]
    heavy: tuple[str, ...] = ()  # columns that a list must not load
    record_template = "admin/record.html"

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def get_queryset(self, request: HttpRequest) -> models.QuerySet[Any]:
        return super().get_queryset(request).defer(*self.heavy)

    def facts(self, row: Any) -> list[tuple[str, str]]:
        return [_fact(row, name) for name in self.shown]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method not in ("GET", "HEAD"):
            raise PermissionDenied("Records cannot be changed.")
        row = self.row(request, object_id)
        context = {
            **site.each_context(request),
            "pages": self,
            "title": printable(str(row), 200),
            "facts": self.facts(row),
            "buttons": self.buttons(row),
            **self.more_about(request, row),
        }
        return TemplateResponse(request, self.record_template, context)


class OfRun(ReadOnly):
    """Pages for a run's parts, searched by the run's id, which is indexed. A text search would read every row."""

    run_path = "run"
    run_ordering: tuple[str, ...] = ()  # an index's order within one run, where a run can have very many
    search_fields = ["pk"]
    search_help_text = "A run's id, or its first 8 characters"

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not search_term:
            return queryset, False
        run_id = _run_starting(search_term)
        if run_id is None:
            return queryset.none(), False
        rows = self.of_run(queryset, run_id)
        return rows.order_by(*self.run_ordering) if self.run_ordering else rows, False

    def of_run(self, rows: models.QuerySet[Any], run_id: UUID) -> models.QuerySet[Any]:
        return rows.filter(**{self.run_path: run_id})


def _run_starting(text: str) -> UUID | None:
    """Find the one run whose id starts with the text. Lists show only the start of an id."""
    span = ids_starting(text)
    found = list(Run.objects.filter(pk__range=span).values_list("pk", flat=True)[:2]) if span else []
    return found[0] if len(found) == 1 else None


def _fact(row: models.Model, name: str) -> tuple[str, str]:
    field, value = row._meta.get_field(name), getattr(row, name)
    label = capfirst(str(getattr(field, "verbose_name", name)))
    if value is None or value == "":
        return label, "–"
    if isinstance(field, JsonText):
        text = "".join(islice(json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value), _LONGEST))
        return label, format_html("<pre>{}</pre>", printable(text, _LONGEST))
    if isinstance(field, models.DateTimeField):
        return label, when(value)
    if isinstance(value, bool):
        return label, "yes" if value else "no"
    if isinstance(value, models.Model) and site.is_registered(type(value)):
        pages = site.get_model_admin(type(value))
        assert isinstance(pages, Pages)
        return label, format_html('<a href="{}">{}</a>', pages.url("change", value.pk), value)
    text = printable(str(value), _LONGEST)
    return label, format_html("<pre>{}</pre>", text) if "\n" in text else text
