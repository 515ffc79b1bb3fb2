"""One run: its live page, its items, its downloads, and what people may tell it to do."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_safe
from django_htmx.http import HTMX_STOP_POLLING

from console.accounts.access import role_required, signed_in
from console.models.accounts import User
from console.runs import commands
from console.teams.access import visible
from console.web.exports import csv_download, download
from console.web.failures import causes_of, has_failed_calls
from console.web.graph_labels import outline_of, picture, plan_of
from console.web.items import ItemQuery, current_items, page_of
from console.web.lists import is_poll, render_live
from console.web.progress import Progress, rate_of, size_of, uses_of
from console.web.timeline import timeline_of
from engine import api
from engine.core.errors import Conflict, Invalid
from engine.core.money import major_text
from engine.models import EffectState, HoldState, Run, RunState, Step
from engine.planning.wording import noun_of
from engine.workflow.templates import as_text

RESULT_COLUMNS = (
    *("node", "item", "effect", "action", "state", "recipient", "amount", "currency"),
    *("sent", "error", "arguments", "result"),
)
RESULT_CHUNK = 1_000
PINS_SHOWN = 10


class Verb(NamedTuple):
    label: str
    warning: str = ""  # with one, a page asks first


VERBS = {
    "pause": Verb("Pause"),
    "resume": Verb("Resume"),
    "retry": Verb(
        "Retry the failures",
        "Items that certainly failed are sent again as new effects, within the pin. Nothing that succeeded, or whose "
        "outcome is unknown, is sent again.",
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


def _get_run(request: HttpRequest, run_id: UUID) -> Run:
    return get_object_or_404(visible(Run.objects.prefetch_related("steps"), signed_in(request)), pk=run_id)


def _offered(user: User, run: Run, *, asking: bool) -> dict[str, Verb]:
    """The verbs worth a button. The engine has the last word on each."""
    tally, over = run.tally, run.ended and not asking and not run.erased_at
    fits = {
        "pause": run.state == RunState.RUNNING and not run.stop,
        "resume": run.state == RunState.PAUSED,
        "retry": over and run.state in (RunState.PARTIAL, RunState.FAILED) and has_failed_calls(run.steps.all()),
        "reconcile": over and tally["unknown"] > 0,
        "undo": over and tally["succeeded"] > 0 and not run.undoes_id,
        "cancel": not run.ending,
    }
    return {name: verb for name, verb in VERBS.items() if fits[name] and not commands.why_not(user, run, name)}


@role_required("viewer")
@require_safe
def run_page(request: HttpRequest, run_id: UUID) -> HttpResponse:
    run = _get_run(request, run_id)
    steps, plan, tally = list(run.steps.all()), plan_of(run), run.tally
    hold = run.holds.filter(state=HoldState.OPEN).first()
    pins = list(run.pins.order_by("-number")[:PINS_SHOWN])
    at_rest = run.ended and not (hold or tally[EffectState.SENDING] or tally[EffectState.SETTLING] or run.due_at)
    context = {
        "run": run,
        "steps": steps,
        "plan": plan,
        "hold": hold,
        "noun": noun_of(plan),
        "progress": Progress(tally, rate_of(steps) if run.state == RunState.RUNNING else None),
        "pins": [(pin, size_of(pin)) for pin in pins],
        "uses": uses_of(pins[0] if pins else None, plan, steps),
        "causes": causes_of(steps),
        "graph": picture(outline_of(run), plan, steps, hold),
        "timeline": timeline_of(run),
        "undos": run.undos.order_by("created_at"),
        "verbs": _offered(signed_in(request), run, asking=hold is not None),
        "at_rest": at_rest,
    }
    response = render_live(request, "runs/run.html", context)
    if at_rest and is_poll(request):
        response.status_code = HTMX_STOP_POLLING
    return response


@role_required("viewer")
@require_http_methods(["GET", "HEAD", "POST"])
def run_action(request: HttpRequest, run_id: UUID, verb: str) -> HttpResponse:
    run, user = _get_run(request, run_id), signed_in(request)
    if verb not in VERBS:
        raise Http404
    if reason := commands.why_not(user, run, verb):
        raise PermissionDenied(reason)
    if request.method != "POST":
        return render(request, "runs/run_action.html", {"run": run, "name": verb, "verb": VERBS[verb]})
    try:
        run = commands.act(user, run, verb)
    except (Conflict, Invalid) as error:
        messages.error(request, str(error))
    return redirect("run", run.pk)


@role_required("viewer")
@require_safe
def run_items(request: HttpRequest, run_id: UUID, position: int) -> HttpResponse:
    run = _get_run(request, run_id)
    step = next((step for step in run.steps.all() if step.position == position), None)
    if step is None:
        raise Http404
    items = page_of(current_items(step), ItemQuery.read(request.GET))
    context = {"run": run, "step": step, "items": items, "states": EffectState.choices}
    return render(request, "runs/items.html", context)


@role_required("viewer")
@require_safe
def run_results(request: HttpRequest, run_id: UUID) -> HttpResponseBase:
    run = _get_run(request, run_id)
    return csv_download(f"results-{run.pk.hex[:8]}.csv", RESULT_COLUMNS, _results(list(run.steps.all())))


def _results(steps: Sequence[Step]) -> Iterator[list[object]]:
    """Each write as it now stands. Short queries, so that a slow download holds nothing open in the database."""
    for step in steps:
        writes, last = current_items(step).filter(writes=True).order_by("index"), -1
        while chunk := list(writes.filter(index__gt=last)[:RESULT_CHUNK]):
            last = chunk[-1].index
            for effect in chunk:
                amount = major_text(effect.amount, effect.currency) if effect.currency else None
                result = None if effect.result is None else as_text(effect.result)
                yield [
                    *(step.node, effect.index + 1, effect.key, effect.action, effect.state, effect.recipient),
                    *(amount, effect.currency, effect.sent_at, effect.error, as_text(effect.args), result),
                ]


@role_required("viewer")
@require_safe
def run_receipt(request: HttpRequest, run_id: UUID) -> HttpResponseBase:
    run = _get_run(request, run_id)
    return download(f"receipt-{run.pk.hex[:8]}.jsonl", "application/x-ndjson", api.receipt_lines(run))
