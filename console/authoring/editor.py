"""The editor: it plans as its user types, and saves versions."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from console.accounts.access import role_required, signed_in
from console.authoring.fields import inputs_of
from console.authoring.previews import PlanPreview
from console.authoring.saved import latest_document, read_workflow, save_workflow
from console.models.workflows import SavedWorkflow
from console.views.items import whole_number
from engine import api
from engine.data import Json
from engine.errors import Conflict, Invalid
from engine.planning.planner import make_plan
from engine.workflow.reader import read_document, with_lines

STARTER = """\
title: Refund a list of payments
currency: USD
context_schema:
  rows: {type: table, required: true}
nodes:
  - id: refund
    type: effect
    action_id: stripe.refund_create
    for_each: "{{ctx.rows}}"
    args:
      payment_intent: "{{ctx.item.payment}}"
      amount: "{{ctx.item.amount}}"
"""
STARTER_INPUTS = 'rows:\n  - {payment: pi_1, amount: "19.99"}\n'


@role_required("author")
@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, workflow_id: int | None = None) -> HttpResponse:
    saved = None if workflow_id is None else get_object_or_404(SavedWorkflow, pk=workflow_id)
    draft = _posted(request) if request.method == "POST" else _opened(request, saved)
    draft |= {"saved": saved, "name": saved.name if saved else request.POST.get("name", "").strip()}
    status = 200
    if request.POST.get("do") == "save":
        try:
            by, based_on = signed_in(request).username, draft["based_on"] if saved else 0
            version = save_workflow(draft["name"], draft["text"], by=by, based_on=based_on)
        except Invalid as error:
            named = [str(problem) for problem in error.problems if problem.place == "name"]
            status, draft["refusal"] = 400, " ".join(["Not saved.", *(named or ["Mend the mistakes first."])])
        except Conflict as error:
            status, draft["refusal"] = 409, f"Not saved. {error}"
            if saved:
                draft |= {"based_on": saved.latest.number, "overtaken": True}
        else:
            messages.success(request, f"Saved as version {version.number}.")
            return redirect(version.workflow)
    return render(request, "authoring/editor.html", draft | _outcome(request, draft), status=status)


@role_required("author")
@require_POST
def plan_draft(request: HttpRequest) -> HttpResponse:
    draft = _posted(request) | {"name": request.POST.get("name", "").strip()}
    return render(request, "authoring/outcome.html", _outcome(request, draft))


def _opened(request: HttpRequest, saved: SavedWorkflow | None) -> Json:
    if saved is None:
        return {"text": STARTER, "sample": STARTER_INPUTS, "based_on": 0}
    latest = saved.latest
    version = saved.versions.filter(number=whole_number(request.GET.get("version", "")) or latest.number).first()
    if version is None:
        raise Http404
    return {"text": version.text, "sample": "", "based_on": latest.number}


def _posted(request: HttpRequest) -> Json:
    texts = {name: request.POST.get(name, "").replace("\r\n", "\n") for name in ("text", "sample")}
    return texts | {"based_on": whole_number(request.POST.get("based_on", "")) or 0}


def _outcome(request: HttpRequest, draft: Json) -> dict[str, Any]:
    """The plan, or the mistakes. Until there are sample inputs, every input counts as unknown."""
    try:
        document, workflow = read_workflow(draft["text"], draft["name"])
    except Invalid as error:
        return {"problems": error.problems}
    try:
        inputs = read_document(draft["sample"].encode(), "sample inputs") if draft["sample"].strip() else {}
    except Invalid as error:  # its lines are not the workflow's
        return {"problems": [str(problem) for problem in error.problems]}
    given = inputs if isinstance(inputs, dict) else {}
    lacking = [one for one in inputs_of(workflow) if one.default is None and one.key not in given]
    needed = [one.key for one in lacking if one.required or one.kind == "list"]
    submitter, name = signed_in(request).username, draft["name"]
    try:
        if needed:
            plan = make_plan(workflow, None, api.catalog(), submitter=submitter, name=name, rules=api.rules()).plan
        else:
            plan = api.plan(document, inputs, submitter=submitter, name=name, saved=latest_document)
    except Invalid as error:
        return {"problems": with_lines(error, draft["text"].encode()).problems}
    return {"preview": PlanPreview.of(plan), "needed": needed}
