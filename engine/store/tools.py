"""The stored definitions of MCP servers' tools."""

from collections.abc import Iterable, Mapping

from engine.actions.mcp.provider import NAME, ToolSource
from engine.actions.mcp.settings import OPTION
from engine.core.data import Json
from engine.models import Connection, Tool


def tool_sources(connections: Iterable[Connection]) -> list[ToolSource]:
    servers = {connection.pk: connection for connection in connections if connection.provider == NAME}
    found = Tool.objects.filter(connection__in=servers, definition__isnull=False).order_by("connection", "name")
    return [
        ToolSource(server.name, tool.definition, tool.accepted, server.options.get(OPTION, {}).get(tool.name, {}))
        for tool in (found if servers else ())
        for server in [servers[tool.connection_id]]
    ]


def note_definitions(connection: Connection, definitions: Mapping[str, Json | None]) -> None:
    """Store how the server now defines the tools that are known. Only an admin adds one, or accepts a change."""
    for tool in connection.tools.order_by("name"):
        if tool.name in definitions:
            connection.tools.filter(pk=tool.pk).update(definition=definitions[tool.name])
