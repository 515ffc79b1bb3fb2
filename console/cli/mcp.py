"""`planpin mcp`"""


def mcp() -> None:
    """Let an outside agent plan, submit and follow runs, over MCP on standard input and output.

    It is a client of the server at PLANPIN_URL, with PLANPIN_TOKEN. It cannot approve.
    """
    from console.cli.client import Client
    from console.cli.mcp_server import build_server

    build_server(Client()).run()
