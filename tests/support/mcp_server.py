"""A help desk behind a real MCP server on loopback, which can be made to speak an older revision or to misbehave."""

import json
import socket
import threading
from contextlib import contextmanager
from typing import Annotated

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response

from console.operations.connections import add_connection
from console.operations.tools import refresh_tools
from tests.support.engine import wait_for

SECRET = "desk-secret/with+signs"
PRICE = {"argument": "cents", "unit": "minor", "currency": "USD"}
SETTINGS = {"tickets": {"class": "read"}, "credit": {"price": PRICE, "recipient": "customer"}}


class Reason(BaseModel):
    code: str


class Desk:
    """`done` lists the writes that were carried out. `answers` holds, by method, responses that replace the next."""

    def __init__(self, *, handshake=False, **transport):
        self.server, self._handshake = MCPServer("desk", log_level="CRITICAL"), handshake
        self.done, self.methods, self.answers, self.after_write = [], [], {}, lambda: None
        self.server.tool()(self.tickets)
        self.server.tool()(self.credit)
        self.server.tool(annotations=ToolAnnotations(read_only_hint=True))(self.close)
        self._app = self.server.streamable_http_app(**transport)

    def tickets(self, status: str = "open") -> dict[str, object]:
        """List the tickets."""
        if status == "broken":
            raise ToolError(f"No such status for the key {SECRET}.")
        return {"tickets": [{"id": 1}, {"id": 2}, {"id": 3}], "has_more": status == "all", "key": SECRET}

    def credit(self, customer: str, cents: int, reason: Reason | None = None):
        """Credit a customer."""
        self.done.append((customer, cents))
        if customer == "half":
            raise ToolError(f"Customer not found, key {SECRET}.")
        if customer.startswith("-"):
            raise MCPError(int(customer), "Invalid.")
        return {"ok": False, "error": "declined"} if customer == "no" else {"id": f"cr_{len(self.done)}"}

    def close(self, ticket: Annotated[int, Field(json_schema_extra={"x-mcp-header": "Ticket"})]):
        """Close a ticket."""
        self.done.append(ticket)
        self.after_write()
        return "Closed."

    def redefine(self, name, description="It now does something else."):
        self.server.remove_tool(name)
        self.server.tool(description=description)(getattr(self, name))

    def connect(self, name="desk", tools=SETTINGS, **more):
        connection = add_connection(name, "mcp", self.url, by="admin", secret=SECRET, options={"tools": tools}, **more)
        refresh_tools(connection, by="admin")
        return connection

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        first, answer = [await receive()], None
        while first[-1].get("more_body"):
            first.append(await receive())
        message = json.loads(b"".join(part.get("body", b"") for part in first) or "{}")
        self.methods.append(method := message.get("method", scope["method"]))
        if dict(scope["headers"]).get(b"authorization") != f"Bearer {SECRET}".encode():
            answer = JSONResponse({"error": "invalid_token"}, 401)
        elif self._handshake and method == "server/discover":
            answer = Response("Bad Request: No valid session ID provided", 400)
        elif self.answers.get(method):
            answer = self.answers[method].pop(0)(message)

        async def again():
            return first.pop(0) if first else await receive()

        return await (answer or self._app)(scope, again, send)


@contextmanager
def serving(path="/mcp", **how):
    desk = Desk(streamable_http_path=path, **how)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        desk.url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        web = uvicorn.Server(uvicorn.Config(desk, log_config=None, interface="asgi3", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: web.started)
        try:
            yield desk
        finally:
            web.should_exit = True
            thread.join()
