"""The list of runs, and its export."""

from collections.abc import Iterator

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from console.accounts.access import role_required, signed_in
from console.models.accounts import User
from console.teams.access import visible
from console.web.exports import csv_download
from console.web.lists import Filters, paged
from engine.core.money import major_text
from engine.models import EffectState, Run, RunState

COLUMNS = ("run", "title", "workflow", "submitter", "state", "started", "ended", *EffectState.values, "spent", "error")
STATES = [("", "Any"), *((state, label.capitalize()) for state, label in RunState.choices if state != RunState.DRAFT)]


class RunFilters(Filters):
    q = forms.CharField(label="Title or workflow", required=False, max_length=200)
    submitter = forms.CharField(label="Started by", required=False, max_length=150)
    state = forms.ChoiceField(required=False, choices=STATES)

    field_order = ["q", "submitter", "state"]

    def runs(self, reader: User) -> QuerySet[Run]:
        if not self.is_valid():
            return Run.objects.none()
        given = self.cleaned_data
        runs = visible(Run.objects.filter(self.days("created_at")), reader)
        if given["q"]:
            runs = runs.filter(Q(title__icontains=given["q"]) | Q(workflow_name__icontains=given["q"]))
        if given["submitter"]:
            runs = runs.filter(submitter__iexact=given["submitter"])
        if given["state"]:
            runs = runs.filter(state=given["state"])
        return runs.order_by("-created_at").prefetch_related("steps", "undos__steps")


@role_required("viewer")
@require_safe
def run_list(request: HttpRequest) -> HttpResponse:
    filters = RunFilters(request.GET)
    context = {"filters": filters, "page": paged(request, filters.runs(signed_in(request)))}
    return render(request, "runs/list.html", context, status=200 if filters.is_valid() else 400)


@role_required("viewer")
@require_safe
def run_export(request: HttpRequest) -> HttpResponseBase:
    filters = RunFilters(request.GET)
    return (
        csv_download("runs.csv", COLUMNS, _rows(filters.runs(signed_in(request))))
        if filters.is_valid()
        else run_list(request)
    )


def _rows(runs: QuerySet[Run]) -> Iterator[list[object]]:
    for run in runs.iterator(chunk_size=200):
        spent = "; ".join(f"{major_text(minor, code)} {code}" for code, minor in run.spent.items())
        about = [run.pk, run.title, run.workflow_name, run.submitter, run.state, run.created_at, run.ended_at]
        yield [*about, *run.tally.values(), spent, run.error]
