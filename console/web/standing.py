"""Standing approvals: asking for one, signing it, seeing what is left of it, revoking it."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_safe

from console.accounts.access import proof_of, role_required, signed_in
from console.approvals import request_summary
from console.approvals import standing as approvals
from console.errors import Forbidden, NeedsProof
from console.models.workflows import SavedWorkflow
from console.runs import commands
from console.teams.access import visible
from console.web.deciding import METHODS, status_of, where_to_prove
from console.web.drafts import keeps_drafts, typed_on
from console.web.lists import paged
from console.web.standing_form import StandingForm
from console.workflows.saved import latest_document, versions_behind
from engine import api
from engine.core.errors import Conflict, Invalid
from engine.models import StandingApproval
from engine.planning.plan import Plan
from engine.workflow.parse import parse

RUNS_SHOWN = 10


@role_required("viewer")
@require_safe
def standing_list(request: HttpRequest) -> HttpResponse:
    page = paged(request, visible(StandingApproval.objects.order_by("-created_at"), signed_in(request)))
    context = {"page": page, "rows": [(standing, approvals.state_of(standing)) for standing in page]}
    return render(request, "standing/list.html", context)


@keeps_drafts
@role_required("author")
@require_http_methods(METHODS)
def standing_new(request: HttpRequest) -> HttpResponse:
    user, typed, form, problem = signed_in(request), typed_on(request), None, ""
    name = request.GET.get("workflow") or typed.get("workflow", "")
    try:
        if name:
            document, name = commands.resolve(name)
            form = StandingForm(parse(document, latest_document), user, typed or None)
        if request.POST and form and form.is_valid():
            return redirect("standing", approvals.request(user, name, **form.terms()).pk)
    except (Invalid, Conflict, Forbidden) as error:
        problem = str(error)
    context = {"name": name, "form": form, "problem": problem, "workflows": SavedWorkflow.objects.all()}
    return render(request, "standing/new.html", context, status=400 if problem or (form and form.errors) else 200)


@role_required("viewer")
@require_http_methods(METHODS)
def standing_page(request: HttpRequest, standing_id: UUID) -> HttpResponse:
    user, status = signed_in(request), 200
    standing = get_object_or_404(visible(StandingApproval.objects.all(), user), pk=standing_id)
    if request.method == "POST":
        try:
            _act(request, standing)
            return redirect(request.path)
        except NeedsProof as error:
            return redirect(where_to_prove(request.path, error.proof))
        except (Invalid, Conflict, Forbidden) as error:
            messages.error(request, str(error))
            standing.refresh_from_db()
            status = status_of(error)

    state, panel = approvals.state_of(standing), approvals.panel_of(standing)
    signatures = approvals.signatures(standing)
    nodes = [node for node in Plan.from_json(standing.document["plan"]).nodes if node.writes]
    context = {
        "standing": standing,
        "document": standing.document,
        "state": state,
        "versions": versions_behind(standing.workflow_digest, standing.workflow_name, standing.created_at),
        "ceilings": [(node, standing.document["ceilings"][node.id]) for node in nodes],
        "systems": request_summary.systems_text(nodes),
        "undoing": request_summary.undoing(nodes),
        "verdict": api.standing_verdict(standing).to_json(),
        "shortfall": panel.shortfall(),
        "why_not": panel.why_not(user),
        "signed": panel.waits_for_others(user, signatures),
        "yet_to_sign": list(panel.yet_to_sign(signatures).values_list("username", flat=True)),
        "decisions": standing.decisions.select_related("user"),
        "left": approvals.left(standing),
        "budgets": approvals.budgets(standing),
        "may_revoke": state in ("requested", "active") and approvals.may_revoke(user, standing),
        "runs": visible(standing.runs.prefetch_related("steps"), user).order_by("-created_at")[:RUNS_SHOWN],
    }
    return render(request, "standing/standing.html", context, status=status)


def _act(request: HttpRequest, standing: StandingApproval) -> None:
    user, posted = signed_in(request), request.POST
    if "revoke" in posted:
        approvals.revoke(standing.pk, by=user)
        return
    approvals.decide(
        standing.pk,
        by=user,
        decision=posted.get("decision", ""),
        digest=posted.get("digest", ""),
        comment=posted.get("comment", ""),
        via="page",
        proof=proof_of(request),
    )
