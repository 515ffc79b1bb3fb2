"""The queue, and the overview that opens the console."""

from django.db.models import Count, F, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from console.accounts.access import role_required, signed_in
from console.approvals.eligibility import waiting_for
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.teams.access import visible
from console.web.lists import paged, render_live
from console.workflows.visibility import visible_budgets
from engine import api
from engine.models import Budget, Hold, HoldState, Run, RunState, StandingApproval
from engine.models.runs import ENDED

GLANCE = 6


def _open_requests(reader: User) -> QuerySet[ApprovalRequest]:
    """List open requests: the reader's own first, then the oldest first."""
    same_set = Q(decisions__digest=F("digest"), decisions__grant_digest=F("grant_digest"))
    return (
        visible(ApprovalRequest.objects.filter(hold__state=HoldState.OPEN), reader)
        .select_related("hold__run")
        .annotate(
            signed=Count("decisions__user", filter=same_set, distinct=True),
            mine=Count("pk", filter=Q(pk__in=waiting_for(reader).values("pk")), distinct=True),
        )
        .order_by("-mine", "hold__opened_at")
    )


def _standing_to_sign(reader: User) -> QuerySet[StandingApproval]:
    requested = StandingApproval.objects.filter(state=StandingApproval.State.REQUESTED, expires_at__gt=timezone.now())
    return visible(requested, reader).order_by("created_at")[:GLANCE]


@role_required("viewer")
@require_safe
def queue(request: HttpRequest) -> HttpResponse:
    reader = signed_in(request)
    latest = visible(Hold.objects.filter(closed_at__isnull=False), reader).order_by("-closed_at").values("pk")[:GLANCE]
    closed = ApprovalRequest.objects.filter(pk__in=latest).select_related("hold__run")
    context = {
        "page": paged(request, _open_requests(reader)),
        "standing": _standing_to_sign(reader),
        "closed": closed.order_by("-hold__closed_at"),
    }
    return render_live(request, "requests/queue.html", context)


@role_required("viewer")
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    reader = signed_in(request)
    runs = visible(Run.objects.prefetch_related("steps"), reader).order_by("-created_at")
    under_way = runs.filter(state__in=[RunState.RUNNING, RunState.PAUSED, RunState.HELD])
    context = {
        "requests": _open_requests(reader)[:GLANCE],
        "mine": waiting_for(reader).count(),
        "open": visible(ApprovalRequest.objects.filter(hold__state=HoldState.OPEN), reader).count(),
        "standing": _standing_to_sign(reader),
        "under_way": under_way[:GLANCE],
        "ended": runs.filter(state__in=ENDED)[:GLANCE],
        "budgets": _budgets(reader),
    }
    return render_live(request, "overview/overview.html", context)


def _budgets(reader: User) -> list[tuple[Budget, int]]:
    shared = visible_budgets(Budget.objects.exclude(scope=Budget.Scope.STANDING), reader)
    return api.budgets_used(list(shared.order_by("name")))
