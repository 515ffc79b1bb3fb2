"""The provider `mcp`: the tools of a Model Context Protocol server, as actions."""
