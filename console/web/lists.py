"""What the list pages share: filters by day, pages, and the part that polls."""

from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.core.paginator import Page, Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

PAGE = 40


def paged(request: HttpRequest, rows: QuerySet[Any, Any]) -> "Page[Any]":
    return Paginator(rows, PAGE).get_page(request.GET.get("page"))


def is_poll(request: HttpRequest) -> bool:
    return request.headers.get("HX-Target") == "live"


def render_live(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Render the whole page, or for a poll its partial named `live`."""
    response = render(request, f"{template}#live" if is_poll(request) else template, context)
    response["Cache-Control"] = "no-store"
    return response


class Filters(forms.Form):
    since = forms.DateField(label="From (UTC)", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To (UTC)", required=False, widget=forms.DateInput({"type": "date"}))

    def days(self, column: str) -> Q:
        bounds = (("gte", self.cleaned_data["since"], time.min), ("lte", self.cleaned_data["until"], time.max))
        return Q(**{f"{column}__{side}": datetime.combine(day, at, UTC) for side, day, at in bounds if day})
