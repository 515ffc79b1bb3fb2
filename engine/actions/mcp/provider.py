"""The provider of connections to MCP servers. Its actions are the tools that have been read from them."""

from typing import NamedTuple

from engine.actions.answers import Stop
from engine.actions.http import HttpProvider
from engine.actions.mcp.settings import OPTION, read_settings
from engine.actions.protocol import BadArgument, Endpoint, Failed, Succeeded
from engine.core.data import Json

NAME = "mcp"


class ToolSource(NamedTuple):
    """A stored tool. `accepted` is the definition that an admin last read, and `settings` what they say of it."""

    connection: str
    definition: Json
    accepted: Json
    settings: Json


class McpProvider(HttpProvider):
    def check_options(self, options: Json) -> None:
        if "probe_path" in options:
            raise BadArgument("probe_path", "an MCP server is tested by listing its tools")
        super().check_options({name: value for name, value in options.items() if name != OPTION})
        read_settings(options)

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        from engine.actions.mcp.client import Client

        try:
            return Succeeded(f"Tools that {endpoint.name} lists: {len(Client(endpoint).list_tools()):,}.")
        except Stop as stop:
            return Failed(str(stop))
