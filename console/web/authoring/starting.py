"""The page that starts a run: choose a workflow, give its inputs, see the plan, submit."""

import secrets
from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods

from console.accounts.access import role_required, signed_in
from console.approvals.standing_match import cover_of
from console.errors import Forbidden
from console.models.workflows import SavedWorkflow
from console.runs import commands
from console.web.authoring.inputs_form import InputsForm
from console.web.authoring.previews import PlanPreview
from console.web.deciding import status_of
from console.web.drafts import keeps_drafts, typed_on
from console.workflows.saved import latest_versions, read_workflow
from engine.core.data import data_digest
from engine.core.errors import Conflict, Invalid
from engine.workflow.reader import with_lines


@keeps_drafts
@role_required("author")
@require_http_methods(["GET", "POST"])
def start(request: HttpRequest) -> HttpResponse:
    typed = typed_on(request)
    if not typed:
        return render(request, "authoring/choose.html", {"versions": latest_versions()})
    text = typed.get("text", "").replace("\r\n", "\n")
    try:
        return _inputs_page(request, text, None)
    except Invalid as error:
        context = {"versions": latest_versions(), "text": text, "problems": error.problems}
        return render(request, "authoring/choose.html", context, status=400)


@keeps_drafts
@role_required("author")
@require_http_methods(["GET", "POST"])
def start_saved(request: HttpRequest, workflow_id: int) -> HttpResponse:
    saved = get_object_or_404(SavedWorkflow, pk=workflow_id)
    try:
        return _inputs_page(request, saved.latest.text, saved)
    except Invalid as error:  # a sub-workflow has changed under it
        context = {"versions": latest_versions(), "broken": saved, "problems": error.problems}
        return render(request, "authoring/choose.html", context, status=400)


def _inputs_page(request: HttpRequest, text: str, saved: SavedWorkflow | None) -> HttpResponse:
    """Show the form for a workflow's inputs. Raise `Invalid` only for the workflow itself."""
    user, name = signed_in(request), saved.name if saved else ""
    document, workflow = read_workflow(text)
    form, typed = InputsForm(workflow), typed_on(request)
    # The form keeps its visit's id, so a second click, or going back and clicking again, names the same run.
    visit = typed.get("visit") or secrets.token_hex(8)
    look_first = "look_first" in typed
    context: dict[str, Any] = {"saved": saved, "text": text, "workflow": workflow, "form": form}
    context |= {"visit": visit, "look_first": look_first}
    inputs = form.read(typed, request.FILES) if "visit" in typed or not form.entries else None
    if inputs is None:
        return render(request, "authoring/start.html", context, status=400 if "visit" in typed else 200)

    planned = cache(lambda: commands.plan(user, document, inputs, name))
    try:
        cover = cover_of(workflow, name, planned, user)
        # With the cover in it, a button that read "Submit for approval" cannot start a run that nobody is asked about.
        context["seen"] = seen = data_digest([name, workflow.document, inputs, cover.covered])
        if request.POST.get("do") == "start" and request.POST.get("seen") == seen:
            key = "page:" + data_digest([visit, name, workflow.document, inputs])
            run = commands.start(user, name or document, inputs, idempotency_key=key, look_first=look_first)
            return redirect("run", run.pk)
        plan = planned()
    except Invalid as error:
        problems = error.problems if saved else with_lines(error, text.encode()).problems
        return render(request, "authoring/start.html", context | {"problems": problems}, status=400)
    except (Conflict, Forbidden) as error:
        return render(request, "authoring/start.html", context | {"problems": [error]}, status=status_of(error))
    context |= {"preview": PlanPreview.of(plan), "changed": request.POST.get("do") == "start"}
    context["standing"] = cover.standing if cover.covered and plan.decision == "require_human" else None
    context["has_reads"] = any(not node.writes for node in plan.nodes) and any(node.writes for node in plan.nodes)
    return render(request, "authoring/start.html", context)
