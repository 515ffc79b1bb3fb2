"""The status page."""

from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from console.accounts.access import role_required, signed_in
from console.models.audit import AuditEntry
from console.models.outbox import Message
from console.operations import state
from console.operations.switch import set_writes_stopped
from console.teams.access import visible
from engine.core.data import printable
from engine.models import Hold, HoldState

LISTED_RUNS = 20


@role_required("viewer")
@require_safe
def status(request: HttpRequest) -> HttpResponse:
    reader = signed_in(request)
    now, holds = state.State.read(reader), visible(Hold.objects.filter(state=HoldState.OPEN), reader)
    in_doubt = (
        visible(state.unknown_effects(), reader).values("step__run", "step__run__title").annotate(count=Count("id"))
    )
    troubled = state.messages(Message.State.WAITING).exclude(error="")
    context = {
        "state": now,
        "open_holds": sum(now.holds.values()),
        "oldest_hold": holds.select_related("run").order_by("opened_at").first(),
        "runs_in_doubt": in_doubt.order_by("-count")[:LISTED_RUNS],
        "mail_error": troubled.order_by("-due_at").values_list("error", flat=True).first(),
        "last_stop": AuditEntry.objects.filter(kind="writes.stopped").order_by("-id").first,
    }
    return render(request, "operations/status.html", context)


@role_required("admin")
@require_POST
def switch_writes(request: HttpRequest) -> HttpResponse:
    wanted = request.POST.get("writes")
    if wanted not in ("stop", "resume"):
        return HttpResponseBadRequest("Say whether writes are to stop or resume.", content_type="text/plain")
    reason = printable(request.POST.get("reason", "").strip(), 500)
    set_writes_stopped(wanted == "stop", by=signed_in(request).username, reason=reason)
    if wanted == "resume":
        messages.success(request, "Writes go on. Each run continues where it stopped.")
    return redirect("status")
