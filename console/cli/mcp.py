"""`planpin mcp`"""


def mcp() -> None:
    """Let an outside agent plan, submit and follow runs.

    It speaks MCP on standard input and output, and calls PLANPIN_URL with PLANPIN_TOKEN. It cannot approve.
    """
    from console.cli.client import Client
    from console.cli.mcp_server import build_server

    build_server(Client()).run()
