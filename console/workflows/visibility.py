"""Hide from a person the schedules, budgets and audit entries that tell of another team's runs."""

from collections.abc import Iterable

from django.db.models import Q, QuerySet

from console.models.accounts import User
from console.models.audit import AuditEntry
from console.models.schedules import Schedule
from console.teams.access import hidden_from, visible
from console.workflows.saved import connections_used, latest_document
from engine.models import Budget, StandingApproval


def visible_schedules(schedules: QuerySet[Schedule], user: User) -> QuerySet[Schedule]:
    """Keep the schedules that a user may see. An owner who has left the team sees their own, to delete it."""
    hidden = hidden_from(user)
    if not hidden:
        return schedules
    workflows = _using(hidden, schedules.values_list("workflow__name", flat=True))
    foreign = Schedule.objects.filter(
        Q(workflow__name__in=workflows) | Q(firings__run__connections__connection__in=hidden)
    )
    return schedules.exclude(pk__in=foreign.exclude(owner=user).values("pk"))


def visible_budgets(budgets: QuerySet[Budget], user: User) -> QuerySet[Budget]:
    hidden = hidden_from(user)
    if not hidden:
        return budgets
    workflows = _using(hidden, Budget.objects.filter(scope=Budget.Scope.WORKFLOW).values_list("target", flat=True))
    return budgets.exclude(scope=Budget.Scope.CONNECTION, target__in=hidden).exclude(
        scope=Budget.Scope.WORKFLOW, target__in=workflows
    )


def visible_entries(entries: QuerySet[AuditEntry], user: User) -> QuerySet[AuditEntry]:
    """Keep the audit entries that a user may see: those of standing approvals and schedules follow their subject."""
    if not hidden_from(user):
        return entries
    standings = visible(StandingApproval.objects.only("workflow_name"), user)
    schedules = visible_schedules(Schedule.objects.all(), user).values("name")
    return entries.filter(
        ~Q(kind__startswith="standing.") | Q(subject__in=[str(standing)[:200] for standing in standings]),
        ~Q(kind__startswith="schedule.") | Q(subject__in=schedules),
    )


def _using(connections: set[str], workflows: Iterable[str]) -> list[str]:
    return [name for name in set(workflows) if connections & connections_used(latest_document(name))]
