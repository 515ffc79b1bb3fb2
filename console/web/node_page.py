"""One node of a run: its calls, its items or its output, and the results files."""

from uuid import UUID

from django.db.models import TextField
from django.db.models.functions import Cast, Substr
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from console.accounts.access import role_required
from console.web import results
from console.web.each_items import each_page, item_counts
from console.web.exports import csv_download
from console.web.items import ItemQuery, current_items, page_of
from console.web.run_page import get_run
from engine import api
from engine.models import EffectState, ItemState, Step

OUTPUT_SHOWN = 100_000  # characters


def _get_step(request: HttpRequest, run_id: UUID, position: int) -> Step:
    step = next((step for step in get_run(request, run_id).steps.all() if step.position == position), None)
    if step is None:
        raise Http404
    return step


@role_required("viewer")
@require_safe
def node_page(request: HttpRequest, run_id: UUID, position: int) -> HttpResponse:
    step, query = _get_step(request, run_id, position), ItemQuery.read(request.GET)
    context = {"run": step.run, "step": step}
    if step.is_each:
        state = request.GET.get("state") if request.GET.get("state") in ItemState.values else ""
        items = step.items.filter(state=state) if state else step.items.all()
        page = each_page(step, items, query.search, query.start)
        names = [api.stage_name(stage) for stage in api.stages_of(step)]
        shown = {"page": page, "names": names, "counts": item_counts(step), "state": state, "search": query.search}
        return render(request, "runs/each.html", context | shown)
    text = Substr(Cast("output", TextField()), 1, OUTPUT_SHOWN + 1)
    output = Step.objects.filter(pk=step.pk).values_list(text, flat=True).get() if step.output_seal else None
    items_shown = {"items": page_of(current_items(step), query), "states": EffectState.choices}
    output_shown = {"output": output and output[:OUTPUT_SHOWN], "is_cut": output and len(output) > OUTPUT_SHOWN}
    return render(request, "runs/items.html", context | items_shown | output_shown)


@role_required("viewer")
@require_safe
def node_results(request: HttpRequest, run_id: UUID, position: int) -> HttpResponseBase:
    step = _get_step(request, run_id, position)
    table = results.by_item(step) if step.is_each else results.by_call(step)
    return csv_download(f"results-{step.run_id.hex[:8]}-{position}.csv", table.header(), table.rows())


@role_required("viewer")
@require_safe
def run_results(request: HttpRequest, run_id: UUID) -> HttpResponseBase:
    table = results.by_write(list(get_run(request, run_id).steps.all()))
    return csv_download(f"results-{run_id.hex[:8]}.csv", table.header(), table.rows())
