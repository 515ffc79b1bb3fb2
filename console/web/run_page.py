"""One run: its live page, its items, its downloads, and what people may tell it to do."""

from typing import NamedTuple
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HTMX_STOP_POLLING

from console.accounts.access import role_required, signed_in
from console.models.accounts import User
from console.runs import commands
from console.teams.access import visible
from console.web.each_items import item_counts
from console.web.exports import download
from console.web.failures import causes_of
from console.web.graph_labels import graph_of, outline_of
from console.web.items import whole_number
from console.web.lists import is_poll, render_live
from console.web.programs import program_context
from console.web.progress import Progress, rate_of, size_of, uses_of
from console.web.timeline import timeline_of
from console.workflows.saved import version_of
from engine import api
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid
from engine.models import Effect, EffectState, Run, RunState
from engine.models.effects import STILL_FAILED
from engine.planning.wording import noun_of

PINS_SHOWN = 10
FAILURES_SHOWN = 200


class Verb(NamedTuple):
    label: str
    warning: str = ""  # with one, a page asks first


VERBS = {
    "pause": Verb("Pause"),
    "resume": Verb("Resume"),
    "retry": Verb(
        "Retry the failures",
        "Items that certainly failed are sent again, within the approval, and go on through the rest of the workflow. "
        "Nothing is sent that succeeded, is in doubt, or was paid in another step.",
    ),
    "reconcile": Verb(
        "Settle what is in doubt",
        "This opens a request in which an approver says which of the calls in doubt happened. Nothing is sent, and "
        "the run stays as it ended.",
    ),
    "undo": Verb(
        "Ask for an undo",
        "This makes a new run that offsets what succeeded, as a refund offsets a charge. It needs its own approval, "
        "and its request lists what cannot be undone. After an undo, this run cannot be retried.",
    ),
    "cancel": Verb(
        "Cancel the run",
        "Nothing more is sent. Calls that are already in flight finish and are counted, and what has been done "
        "stays done. A cancelled run cannot be resumed.",
    ),
}


def get_run(request: HttpRequest, run_id: UUID) -> Run:
    return get_object_or_404(visible(Run.objects.prefetch_related("steps"), signed_in(request)), pk=run_id)


def _offered(user: User, run: Run) -> dict[str, Verb]:
    allowed = api.available_commands(run)
    return {name: verb for name, verb in VERBS.items() if name in allowed and not commands.why_not(user, run, name)}


@role_required("viewer")
@require_safe
def run_page(request: HttpRequest, run_id: UUID) -> HttpResponse:
    run = get_run(request, run_id)
    steps, plan, tally = list(run.steps.all()), run.stored_plan(), run.tally
    hold = run.open_hold
    pins = list(run.pins.order_by("-number")[:PINS_SHOWN])
    followed = run.due_at and run.due_at not in [step.bounce_check_at for step in steps]
    at_rest = run.ended and not (hold or tally[EffectState.SENDING] or tally[EffectState.SETTLING] or followed)
    context = {
        "run": run,
        "steps": steps,
        "with_output": [step for step in steps if step.is_call or step.is_each or step.output_seal],
        "plan": plan,
        "hold": hold,
        "noun": noun_of(plan),
        "progress": Progress(tally, rate_of(steps) if run.state == RunState.RUNNING else None),
        "pins": [(pin, size_of(pin)) for pin in pins],
        "uses": uses_of(pins[0] if pins else None, plan, steps),
        "causes": causes_of(steps),
        "item_counts": [(step, item_counts(step)) for step in steps if step.is_each and step.list_length],
        "graph": graph_of(outline_of(run), plan, steps, hold),
        "timeline": timeline_of(run),
        "undos": run.undos.order_by("created_at").prefetch_related("steps"),
        "firing": run.firings.select_related("schedule").first(),
        "version": version_of(run),
        "verbs": _offered(signed_in(request), run),
        "at_rest": at_rest,
    }
    response = render_live(request, "runs/run.html", context | program_context(run, steps))
    if at_rest and is_poll(request):
        response.status_code = HTMX_STOP_POLLING
    return response


@role_required("viewer")
@require_http_methods(["GET", "HEAD", "POST"])
def run_action(request: HttpRequest, run_id: UUID, verb: str) -> HttpResponse:
    run, user = get_run(request, run_id), signed_in(request)
    if verb not in VERBS:
        raise Http404
    if reason := commands.why_not(user, run, verb):
        raise PermissionDenied(reason)
    if request.method != "POST":
        if verb not in api.available_commands(run):
            return redirect("run", run.pk)
        failures = _failures(run) if verb == "retry" else []
        return render(
            request, "runs/run_action.html", {"run": run, "name": verb, "verb": VERBS[verb], "failures": failures}
        )
    try:
        run = commands.act(user, run, verb, **(_retry_terms(run, request.POST) if verb == "retry" else {}))
    except (Conflict, Invalid) as error:
        messages.error(request, str(error))
    return redirect("run", run.pk)


def _failures(run: Run) -> list[Effect]:
    calls = [step for step in run.steps.all() if step.is_call]
    failed = Effect.objects.filter(STILL_FAILED, step__in=calls).select_related("step")
    return list(failed.defer("args", "result", "step__output").order_by("step__position", "index")[:FAILURES_SHOWN])


def _retry_terms(run: Run, form: QueryDict) -> Json:
    """Read the retry form. With no item ticked, every failure is retried."""
    ticked = {step.node: form.getlist(f"only-{step.position}") for step in run.steps.all()}
    only = {node: [whole_number(text) or 0 for text in texts] for node, texts in ticked.items() if texts}
    return {"only": only or None, "recheck": "as-recorded" not in form}


@role_required("viewer")
@require_safe
def run_receipt(request: HttpRequest, run_id: UUID) -> HttpResponseBase:
    run = get_run(request, run_id)
    return download(f"receipt-{run.pk.hex[:8]}.jsonl", "application/x-ndjson", api.receipt_lines(run))
