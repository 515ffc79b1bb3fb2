"""The tabs and the menu that every page offers to its reader."""

from dataclasses import dataclass
from typing import NamedTuple

from django.http import HttpRequest
from django.urls import reverse

# A label, a URL name, and the role that it needs beyond being let in at all.
TABS = (
    ("Overview", "overview", None),
    ("Queue", "queue", None),
    ("Runs", "runs", None),
    ("Search", "search", None),
    ("Start a run", "start", "author"),
    ("Workflows", "workflows", None),
    ("Schedules", "schedules", None),
    ("Standing", "standing_list", None),
    ("Catalog", "catalog", None),
    ("Audit", "audit", None),
)
MENU = (
    ("Your account", "account", None),
    ("Your deputy", "deputy", "approver"),
    ("Statements", "statements", None),
    ("Status", "status", None),
    ("Admin panel", "admin:index", "admin"),
)


class Place(NamedTuple):
    label: str
    url: str
    current: bool


@dataclass(frozen=True)
class Frame:
    tabs: tuple[Place, ...] = ()
    menu: tuple[Place, ...] = ()


def frame_for(request: HttpRequest | None) -> Frame:
    """Build a reader's tabs and menu. The page for a server error is drawn with no request."""
    user = getattr(request, "user", None)
    if request is None or user is None or not user.is_authenticated:
        return Frame()
    roles = user.roles
    return Frame(
        tabs=_places(TABS, roles, request.path) if roles else (),
        menu=_places(MENU, roles, request.path),
    )


def _places(entries: tuple[tuple[str, str, str | None], ...], roles: set[str], path: str) -> tuple[Place, ...]:
    places = []
    for label, name, role in entries:
        if role is None or role in roles:
            url = reverse(name)
            places.append(Place(label, url, path == url if name == "overview" else path.startswith(url)))
    return tuple(places)
