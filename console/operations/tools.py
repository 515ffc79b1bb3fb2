"""Read an MCP server's tools into the catalog, for the command line, the admin panel and `apply` alike."""

from collections.abc import Iterator, Mapping

from django.db import transaction

from console.audit import trail
from engine import api
from engine.actions.answers import Stop
from engine.actions.mcp.client import Client
from engine.actions.mcp.definitions import Listing, changed_parts, read_listing
from engine.actions.mcp.settings import OPTION, read_settings
from engine.actions.secrets import safe_cause
from engine.core.data import Json
from engine.core.errors import Conflict
from engine.core.values import shown, suggestion
from engine.models import Connection, Tool


def has_tools(provider: str) -> bool:
    return api.catalog().has_tools(provider)


def fetch_tools(connection: Connection) -> Listing:
    """Ask a server for its tools, storing nothing. Raise `Conflict` with the cause."""
    if not has_tools(connection.provider):
        raise Conflict(f'"{connection.name}" is not a connection to an MCP server, so it has no tools.')
    endpoint, unread = api.endpoint(connection), f'The tools of "{connection.name}" could not be read.'
    if connection.secret_env and not endpoint.secret:
        raise Conflict(f"{unread} The variable {connection.secret_env} is not set here.")
    try:
        return read_listing(Client(endpoint).list_tools())
    except Stop as stop:
        raise Conflict(f"{unread} {safe_cause(str(stop), endpoint.secret)}") from None


@transaction.atomic
def accept_tools(connection: Connection, listing: Listing, *, by: str) -> list[str]:
    """Make the listed tools the connection's actions, and say in sentences what changed."""
    before = dict(connection.tools.values_list("name", "accepted"))
    connection.tools.exclude(name__in=listing.tools).delete()
    for name, definition in sorted(listing.tools.items()):
        both = {"definition": definition, "accepted": definition}
        Tool.objects.update_or_create(connection=connection, name=name, defaults=both)
    differing = {name: changed_parts(before[name], listing.tools[name]) for name in before.keys() & listing.tools}
    changes = {
        "added": sorted(listing.tools.keys() - before),
        "changed": [f"{name} ({', '.join(parts)})" for name, parts in sorted(differing.items()) if parts],
        "removed": sorted(before.keys() - listing.tools),
    }
    if changes := {verb: names for verb, names in changes.items() if names}:
        trail.record(by, "connection.tools_read", connection.name, **changes)
    told = [f"Tools {verb}: {', '.join(names)}." for verb, names in changes.items()]
    unchanged = "No tool has changed." if before else "The server has no tool that can be used."
    return [*(told or [unchanged]), *listing.left_out, *mismatches(connection.options, listing.tools)]


def refresh_tools(connection: Connection, *, by: str) -> list[str]:
    return accept_tools(connection, fetch_tools(connection), by=by)


def stored_tools(connection: Connection) -> dict[str, Json]:
    return dict(connection.tools.values_list("name", "accepted")) if connection.pk else {}


def mismatches(options: Json, tools: Mapping[str, Json]) -> Iterator[str]:
    """Name what the option `tools` says of a tool or an argument that is not there. A typo would lose a price."""
    for name, settings in read_settings(options).items() if tools else ():
        if name not in tools:
            yield f"{OPTION}: the server has no tool {shown(name)}.{suggestion(name, tools)}"
            continue
        declared = tools[name]["inputSchema"].get("properties", {})
        for stray in settings.strays(declared):
            yield f"{OPTION}.{name}: the tool has no argument {shown(stray)}.{suggestion(stray, declared)}"
