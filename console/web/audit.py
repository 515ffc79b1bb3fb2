"""The audit trail: changes to the installation and decisions on requests, in one order of time."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from datetime import datetime
from itertools import islice

from django import forms
from django.db.models import Q, QuerySet, Value
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from console.accounts.access import role_required, signed_in
from console.approvals.decision_words import decision_text
from console.audit.trail import with_money
from console.models.accounts import User
from console.models.approvals import Decision
from console.models.audit import AuditEntry
from console.teams.access import visible
from console.web.exports import csv_download
from console.web.lists import Filters, paged
from console.workflows.visibility import visible_entries
from engine.core.data import printable
from engine.workflow.templates import as_text

COLUMNS = ("at", "by", "kind", "subject", "details", "request")
DECISIONS = "request"
BATCH = 500
NOTHING = Q(pk__lt=0)

Key = tuple[datetime, int, bool]  # when, the row's id, and whether it is a decision


@dataclass(frozen=True)
class Line:
    at: datetime
    by: str
    kind: str
    subject: str
    details: str
    request: str = ""

    @property
    def what(self) -> str:
        return self.kind.replace(".", " ").replace("_", " ").capitalize()


def _topics() -> list[tuple[str, str]]:
    kinds = AuditEntry.objects.order_by().values_list("kind", flat=True).distinct()
    topics = sorted({DECISIONS, *(kind.partition(".")[0] for kind in kinds)})
    return [("", "Anything"), *((topic, topic.replace("_", " ").capitalize()) for topic in topics)]


class AuditFilters(Filters):
    q = forms.CharField(label="Subject", required=False, max_length=200)
    by = forms.CharField(label="Who", required=False, max_length=150)
    topic = forms.ChoiceField(label="About", required=False, choices=_topics)

    field_order = ["q", "by", "topic"]

    def conditions(self) -> tuple[Q, Q]:
        """Return the filters for changes and for decisions."""
        if not self.is_valid():
            return NOTHING, NOTHING
        given = self.cleaned_data
        changes = self.days("at") & Q(subject__icontains=given["q"])
        decisions = self.days("at") & Q(request__hold__run__title__icontains=given["q"])
        if given["by"]:
            changes &= Q(by__iexact=given["by"])
            decisions &= Q(user__username__iexact=given["by"])
        if given["topic"]:
            changes &= Q(kind=given["topic"]) | Q(kind__startswith=f"{given['topic']}.")
        return changes, decisions if given["topic"] in ("", DECISIONS) else NOTHING


def _keys(filters: AuditFilters, reader: User) -> QuerySet[AuditEntry, Key]:
    of_changes, of_decisions = filters.conditions()
    changes = (
        visible_entries(AuditEntry.objects.filter(of_changes), reader).order_by().values_list("at", "id", Value(False))
    )
    decisions = visible(Decision.objects.filter(of_decisions), reader).order_by().values_list("at", "id", Value(True))
    return changes.union(decisions, all=True).order_by("-at", "-id")


def _lines(keys: Iterable[Key], detailed: bool) -> Iterator[Line]:
    """Yield the trail's lines. A change's details name addresses, commands and rules, so they are for admins alone."""
    remaining = iter(keys)
    while batch := list(islice(remaining, BATCH)):
        entries = AuditEntry.objects.in_bulk([pk for _, pk, decided in batch if not decided])
        related = Decision.objects.select_related("user", "on_behalf_of", "request__hold__run")
        decisions = related.in_bulk([pk for _, pk, decided in batch if decided])
        for _, pk, decided in batch:
            yield _decision(decisions[pk]) if decided else _change(entries[pk], detailed)


def _change(entry: AuditEntry, detailed: bool) -> Line:
    data = with_money(entry.data) if entry.kind.startswith("budget.") else entry.data
    details = "; ".join(f"{name}: {_value(value)}" for name, value in data.items()) if detailed else ""
    return Line(entry.at, entry.by, entry.kind, entry.subject, printable(details, 10_000))


def _value(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"from", "to"}:
        return f"{as_text(value['from'])} → {as_text(value['to'])}"
    return as_text(value)


def _decision(made: Decision) -> Line:
    hold = made.request.hold
    verb = "approved" if made.decision == Decision.Choice.APPROVE else "rejected"
    parts = [decision_text(made, hold) if made.size else "", f"by {made.via}", made.comment]
    if made.on_behalf_of:
        parts.insert(0, f"as the deputy of {made.on_behalf_of}")
    details = "; ".join(filter(None, parts))
    return Line(made.at, made.user.username, f"{DECISIONS}.{verb}", hold.run.title, details, str(hold.pk))


@role_required("viewer")
@require_safe
def audit(request: HttpRequest) -> HttpResponse:
    filters = AuditFilters(request.GET)
    page = paged(request, _keys(filters, signed_in(request)))
    context = {"filters": filters, "page": page, "lines": list(_lines(page, signed_in(request).has_role("admin")))}
    return render(request, "audit/audit.html", context, status=200 if filters.is_valid() else 400)


@role_required("viewer")
@require_safe
def audit_export(request: HttpRequest) -> HttpResponseBase:
    filters = AuditFilters(request.GET)
    if not filters.is_valid():
        return audit(request)
    lines = _lines(_keys(filters, signed_in(request)).iterator(), signed_in(request).has_role("admin"))
    return csv_download("audit.csv", COLUMNS, map(astuple, lines))
