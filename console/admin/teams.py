"""Teams and deputies."""

from django.contrib import admin
from django.http import HttpRequest

from console.accounts.access import signed_in
from console.admin.base import Audited
from console.admin.forms import RowBoxes, RowForm
from console.admin.panel import site
from console.admin.readonly import ReadOnly
from console.approvals import deputies
from console.models.accounts import User
from console.models.approvals import Delegation
from console.models.teams import Team
from console.teams.ownership import reasons_to_keep
from engine.models import Connection


class TeamForm(RowForm):
    members = RowBoxes(User.objects.all(), help_text="Give the team a connection on that connection's page.")


@admin.register(Team, site=site)
class Teams(Audited):
    about = "Only a team's members use its connections, and see and decide the runs that use them."
    form = TeamForm
    fields = ["name", "members"]
    list_display = ["name", "member_names", "connection_names"]

    @admin.display(description="members")
    def member_names(self, team: Team) -> str:
        return ", ".join(user.username for user in team.members.all())

    @admin.display(description="connections")
    def connection_names(self, team: Team) -> str:
        return ", ".join(map(str, Connection.objects.filter(name__in=team.owned.values("connection"))))

    def reasons_to_keep(self, row: Team) -> list[str]:
        return reasons_to_keep(row)


@admin.register(Delegation, site=site)
class Delegations(ReadOnly):
    about = "Approvers name their own. You can end a period early."
    label = "deputies"
    shown = ("principal", "deputy", "starts_at", "ends_at")
    list_display = shown
    list_select_related = ["principal", "deputy"]
    verbs = {"end": "End it now"}

    def verbs_for(self, row: Delegation) -> list[str]:
        return ["end"]

    def end(self, request: HttpRequest, delegation: Delegation) -> str:
        deputies.end(delegation, by=signed_in(request))
        return "It has ended."
