"""Give a connection to a team, and find the reasons why a team cannot be removed."""

from console.models.teams import Ownership, Team
from engine.core.errors import Invalid, Problem
from engine.core.values import shown, suggestion
from engine.models import Connection


def team_named(name: str) -> Team | None:
    """Find a team by name. An empty name is no team."""
    team = Team.objects.filter(name=name).first()
    if name and team is None:
        advice = suggestion(name, Team.objects.values_list("name", flat=True))
        raise Invalid([Problem("team", f"There is no team {shown(name)}.{advice}")])
    return team


def owner_of(connection: str) -> Team | None:
    return Team.objects.filter(owned__connection=connection).first()


def set_owner(connection: str, team: Team | None) -> None:
    """Give a connection, with its past runs, to a team. With no team they are everybody's."""
    if team is None:
        Ownership.objects.filter(connection=connection).delete()
    elif team != owner_of(connection):
        Ownership.objects.update_or_create(connection=connection, defaults={"team": team})


def reasons_to_keep(team: Team) -> list[str]:
    connections = Connection.objects.filter(name__in=team.owned.values("connection"))
    return [
        *(f'The connection "{connection}" belongs to this team.' for connection in connections),
        *(f'The channel "{channel}" belongs to this team.' for channel in team.channels.all()),
    ]
