"""Who may see and use what a team owns.

Something that uses the connections of several teams belongs to those who are in all of them. Admins see everything,
but use and decide only as members.
"""

from collections.abc import Iterable
from typing import TypeVar

from django.db.models import Exists, Model, OuterRef, QuerySet

from console.errors import Forbidden
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Decision
from console.models.teams import Ownership, RunConnection, StandingConnection, Team
from engine import api
from engine.actions.protocol import Action
from engine.models import Effect, Hold, Run, StandingApproval

M = TypeVar("M", bound=Model)
Teams = frozenset[Team | None]  # None is a team that has been removed, so nobody is in it

_PATH_TO_RUN: dict[type[Model], str] = {
    Run: "pk",
    Hold: "run",
    Effect: "step__run",
    ApprovalRequest: "hold__run",
    Decision: "request__hold__run",
}


def visible(rows: QuerySet[M], user: User) -> QuerySet[M]:
    """Keep the rows that this person may see. Every page, export and endpoint reads runs and their parts so."""
    return rows if user.has_role("admin") else usable(rows, user)


def usable(rows: QuerySet[M], user: User) -> QuerySet[M]:
    """Keep the rows that use no connection of a team which this person is not in."""
    return _avoiding(rows, closed_to(user))


def _avoiding(rows: QuerySet[M], closed: set[str]) -> QuerySet[M]:
    if not closed:
        return rows
    if rows.model is StandingApproval:
        return rows.filter(~Exists(StandingConnection.objects.filter(standing=OuterRef("pk"), connection__in=closed)))
    run = OuterRef(_PATH_TO_RUN[rows.model])
    return rows.filter(~Exists(RunConnection.objects.filter(run=run, connection__in=closed)))


def may_see(user: User, thing: Run | StandingApproval) -> bool:
    return user.has_role("admin") or not why_not_use(user.username, connections_of(thing))


def closed_to(user: User) -> set[str]:
    """Return the names of the connections that this person may not use."""
    return set(Ownership.objects.exclude(team__members=user).values_list("connection", flat=True))


def hidden_from(user: User) -> set[str]:
    """Return the names of the connections whose runs this person may not see."""
    return set() if user.has_role("admin") else closed_to(user)


def visible_actions(user: User) -> list[Action]:
    """List the catalog by id, without the tools of servers that belong to another team."""
    hidden = hidden_from(user)
    return [action for action in api.catalog().actions() if action.connection not in hidden]


def connections_of(thing: Run | StandingApproval) -> set[str]:
    return set(thing.connections.values_list("connection", flat=True))


def teams_of(thing: Run | StandingApproval) -> Teams:
    return teams_owning(thing.connections.values_list("connection", flat=True))


def teams_owning(connections: Iterable[str]) -> Teams:
    return frozenset(each.team for each in Ownership.objects.filter(connection__in=connections).select_related("team"))


def in_all(people: QuerySet[User], teams: Teams) -> QuerySet[User]:
    for team in teams:
        people = people.filter(teams=team) if team else people.none()
    return people


def why_not_use(username: str, connections: Iterable[str]) -> str | None:
    foreign = Ownership.objects.filter(connection__in=connections).exclude(team__members__username=username)
    if owned := foreign.select_related("team").first():
        owner = f"the team {owned.team}" if owned.team else "a team that has been removed"
        return f'The connection "{owned.connection}" belongs to {owner}, and {username} is not a member.'
    return None


def require_use(username: str, connections: Iterable[str]) -> None:
    if reason := why_not_use(username, connections):
        raise Forbidden(reason)
