"""The editor: it plans as its user types, and saves versions."""

from dataclasses import dataclass, replace
from typing import Any, Self

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from console.accounts.access import role_required, signed_in
from console.errors import Forbidden
from console.models.workflows import SavedWorkflow
from console.web.authoring.fields import inputs_of
from console.web.authoring.previews import PlanPreview
from console.web.drafts import find_draft, keeps_drafts
from console.web.items import whole_number
from console.workflows.saved import latest_document, read_workflow, save_workflow
from engine import api
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid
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


@dataclass(frozen=True)
class Draft:
    name: str
    text: str
    sample: str
    based_on: int  # the version that its author began from, or 0

    @classmethod
    def typed(cls, form: QueryDict) -> Self:
        name, text, sample = (form.get(key, "").replace("\r\n", "\n") for key in ("name", "text", "sample"))
        return cls(name.strip(), text, sample, whole_number(form.get("based_on", "")) or 0)


@keeps_drafts
@role_required("author")
@require_http_methods(["GET", "POST"])
def edit(request: HttpRequest, workflow_id: int | None = None) -> HttpResponse:
    saved = None if workflow_id is None else get_object_or_404(SavedWorkflow, pk=workflow_id)
    kept = find_draft(request) if request.method == "GET" else None
    typed = kept or request.POST
    draft = Draft.typed(typed) if typed else _opened(request, saved)
    draft = replace(draft, name=saved.name) if saved else replace(draft, based_on=0)
    status, refusal = 200, ""
    if request.POST.get("do") == "save":
        try:
            version = save_workflow(draft.name, draft.text, by=signed_in(request).username, based_on=draft.based_on)
        except Invalid as error:
            named = [f"For its name, {problem.cause}" for problem in error.problems if problem.place == "name"]
            status, refusal = 400, " ".join(named) or "Mend the mistakes that are listed under Plan."
        except Forbidden as error:
            status, refusal = 403, str(error)
        except Conflict as error:
            status, refusal = 409, str(error)
            draft = replace(draft, based_on=saved.latest.number) if saved else draft
        else:
            messages.success(request, f"Saved as version {version.number}.")
            return redirect(version.workflow)
    context = {"draft": draft, "saved": saved, "kept": kept, "refusal": refusal, "overtaken": saved and status == 409}
    return render(request, "authoring/editor.html", context | _outcome(request, draft), status=status)


@keeps_drafts
@role_required("author")
@require_POST
def plan_draft(request: HttpRequest) -> HttpResponse:
    return render(request, "authoring/outcome.html", _outcome(request, Draft.typed(request.POST)))


def _opened(request: HttpRequest, saved: SavedWorkflow | None) -> Draft:
    if saved is None:
        return Draft("", STARTER, STARTER_INPUTS, 0)
    latest = saved.latest
    version = saved.versions.filter(number=whole_number(request.GET.get("version", "")) or latest.number).first()
    if version is None:
        raise Http404
    return Draft(saved.name, version.text, "", latest.number)


def _outcome(request: HttpRequest, draft: Draft) -> dict[str, Any]:
    """Return the plan, or the mistakes. While a needed input has no sample, every input counts as unknown."""
    try:
        document, workflow = read_workflow(draft.text, draft.name)
    except Invalid as error:
        return {"problems": error.problems}
    try:
        inputs = _sample_inputs(draft.sample)
    except Invalid as error:  # its lines are not the workflow's
        return {"problems": [str(problem) for problem in error.problems]}
    lacking = [one for one in inputs_of(workflow) if one.default is None and one.key not in inputs]
    needed = [one.key for one in lacking if one.required or one.kind == "list"]
    submitter, name = signed_in(request).username, draft.name
    try:
        if needed:
            plan = api.plan_here(workflow, None, submitter=submitter, name=name).plan
        else:
            plan = api.plan(document, inputs, submitter=submitter, name=name, saved=latest_document)
    except Invalid as error:
        return {"problems": with_lines(error, draft.text.encode()).problems, "sampled": bool(inputs and not needed)}
    return {"preview": PlanPreview.of(plan), "needed": needed}


def _sample_inputs(text: str) -> Json:
    inputs = read_document(text.encode(), "sample inputs") if text.strip() else {}
    if not isinstance(inputs, dict):
        raise Invalid('sample inputs: give each under its name, as in rows: [{amount: "19.99"}].')
    return inputs
