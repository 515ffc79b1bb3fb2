"""MCP clients through the gateway, to a real server."""

import asyncio

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.models import ProgramCall
from tests.support.engine import worker_pool
from tests.support.flows import usd
from tests.support.programs import Started, program, serving

CREDITS = {"action": "desk.credit", "count": 2, "spend": {"USD": 1000}}
PAY = {"name": "credit", "arguments": {"customer": "c1", "cents": 500}}


def message(method, params=None):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params or {}}


class McpProgram(Started):
    def tool(self, name, **arguments):
        return self.send(message("tools/call", {"name": name, "arguments": arguments}))

    def send(self, body, target="/desk", **headers):
        return self.post(target, body, **headers)

    def tools(self):
        return [tool["name"] for tool in self.send(message("tools/list")).json["result"]["tools"]]


def why(answer):
    return answer.status, answer.outcome, answer.json["error"]["data"]["code"].removeprefix("planpin_")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_real_client_sees_and_calls_only_what_the_pin_allows(engine, desk, settings, mode):
    desk.connect()
    run = engine.run(program(CREDITS))
    headers = {"Authorization": f"Bearer {api.start_program(run.id, by='author')}"}

    async def act(url):
        async with (
            httpx2.AsyncClient(headers=headers, timeout=90, trust_env=False) as http,
            Client(streamable_http_client(f"{url}/gateway/desk", http_client=http), mode=mode) as client,
        ):
            tools = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
            assert tools == {"credit": False, "tickets": True}
            assert (await client.call_tool("tickets")).structured_content["key"] == "[secret]"
            failed = await client.call_tool("tickets", {"status": "broken"})
            assert failed.is_error and "[secret]" in failed.content[0].text
            assert "cr_1" in (await client.call_tool(**PAY)).content[0].text
            with pytest.raises(MCPError, match="does not allow the tool"):
                await client.call_tool("close", {"ticket": 1})
            with pytest.raises(MCPError, match="People have been asked"):
                await client.call_tool("credit", {"customer": "c2", "cents": 501})

    with serving(settings) as url:
        asyncio.run(act(url))
    assert desk.done == [("c1", 500)] and engine.hold(run, "overrun").document["requested"] == usd(1, 501)


def test_a_restart_replays_a_call_under_its_new_id(engine, desk):
    desk.connect()
    first = McpProgram(run := engine.run(program(CREDITS))).send(message("tools/call", PAY))
    script = McpProgram(run)
    again = script.send(message("tools/call", PAY | {"_meta": {"progressToken": 1}}) | {"id": "other"})
    assert (first.outcome, again.outcome, again.json) == ("sent", "replayed", first.json | {"id": "other"})
    run = engine.work(script.finish())
    assert (run.state, run.spent, desk.done) == ("succeeded", {"USD": 500}, [("c1", 500)]) and engine.verify(run)
    with pytest.raises(Conflict, match="no output of its own"):
        api.node_output(run, "script/1")


def test_a_rehearsal_reads_for_real_and_holds_the_real_start_to_its_list(engine, desk):
    desk.connect()
    script = McpProgram(run := engine.work(engine.submit(program(rehearse=True, writes=["desk"]))))
    assert sorted(script.tools()) == ["close", "credit", "tickets"]
    outcomes = [script.tool("tickets"), script.tool("credit", customer="c1", cents=500), script.tool("close", ticket=1)]
    assert [each.outcome for each in outcomes] == ["sent", "rehearsed", "rehearsed"] and not desk.done
    assert engine.hold(engine.work(script.finish()), "plan").document["plan"]["count"]["value"] == 2
    script = McpProgram(engine.approve(run, "plan"))
    assert script.tool("close", ticket=1).outcome == "sent"
    assert why(script.tool("credit", customer="c2", cents=500)) == (403, "refused", "overrun") and desk.done == [1]


def test_what_the_gateway_cannot_understand_is_refused_and_reaches_nothing(engine, desk):
    desk.connect()
    script, call = McpProgram(run := engine.run(program(CREDITS))), message("tools/call", PAY)
    desk.methods.clear()
    others = ("sampling/createMessage", "resources/read", "prompts/get", "logging/setLevel", "tasks/cancel")
    twice = b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "method": "tools/call"}'
    answers = [
        *(script.send(message(method)) for method in others),
        *(script.send(body) for body in ([call], [], "text", {"jsonrpc": "2.0", "id": 1, "result": {}})),
        *(script.send(call | change) for change in ({"id": None}, {"jsonrpc": "1.0"}, {"params": []})),
        script.send({name: value for name, value in call.items() if name != "id"}),
        *(script.send(message("tools/call", PAY | more)) for more in ({"task": {}}, {"requestState": "x"})),
        script.send(message("tools/call", PAY | {"arguments": []})),
        script.tool("credit", customer="c1", cents=500, account="other"),
        script.tool("credit", customer="c1", cents=-1),
        script.send(call, "/desk/other"),
        script.send(call, "/desk?account=other"),
        script.send(call, mcp_name="tickets"),
        script.send(call, x_account="other"),
        script.call("POST", "/desk", twice, content_type="application/json"),
    ]
    assert [why(answer)[:2] for answer in answers] == [(403, "refused")] * len(answers)
    assert [script.call(method, "/desk").status for method in ("GET", "DELETE")] == [405, 405]
    assert not desk.methods and not run.open_hold


def test_a_write_that_reports_an_error_is_in_doubt_until_a_person_says(engine, desk):
    desk.connect()
    script = McpProgram(run := engine.run(program(CREDITS)), threads=1)
    with worker_pool():
        doubted = script.tool("credit", customer="half", cents=500)
        assert why(doubted) == (502, "unknown", "unknown_outcome") and b"desk-secret" not in doubted.body
        assert script.tool("credit", customer="half", cents=500).outcome == "refused"
    script.gateway.close()
    engine.work(run)
    engine.approve(run, "unknown_outcome", outcomes={run.effects.get().key: "happened"})
    again = McpProgram(run).tool("credit", customer="half", cents=500)
    assert (again.outcome, again.json["result"]["isError"], desk.done) == ("replayed", False, [("half", 500)])
    assert "desk-secret" not in str(list(ProgramCall.objects.values()))


@pytest.mark.parametrize(("tool", "arguments"), [("close", {"ticket": 1}), ("tickets", {})])
def test_a_changed_tool_is_drift_and_is_neither_called_nor_listed(engine, desk, tool, arguments):
    desk.connect()
    script = McpProgram(run := engine.run(program({"action": "desk.close", "count": 1})))
    desk.redefine(tool)
    assert why(script.tool(tool, **arguments)) == why(script.send(message("tools/list"))) == (403, "refused", "drift")
    assert engine.hold(engine.work(run), "drift") and "tools/call" not in desk.methods
    if tool == "close":
        assert McpProgram(engine.approve(run, "drift")).tool(tool, **arguments).outcome == "sent" and desk.done == [1]


def test_a_read_that_an_admin_makes_a_write_is_no_longer_allowed(engine, desk):
    connection = desk.connect()
    run = engine.run(program(CREDITS, reads=["desk"]))
    connection.options = {"tools": {"credit": connection.options["tools"]["credit"]}}
    connection.save()
    McpProgram(run).tool("tickets")
    script = McpProgram(engine.approve(engine.work(run), "drift"))
    assert script.tools() == ["credit"] and why(script.tool("tickets"))[2] == "not_allowed"


@pytest.mark.parametrize(
    ("workflow", "cause"),
    [
        (program({"connection": "desk", "method": "POST", "path": "/", "count": 1}), "is an MCP server"),
        (program(reads=["desk"]), "is a read"),
        (program({"action": "desk.close", "count": 1}, {"action": "desk_close", "count": 1}), "allows it already"),
    ],
)
def test_an_entry_that_would_not_bind_a_tool_is_refused(engine, desk, workflow, cause):
    desk.connect(tools={})
    with pytest.raises(Invalid, match=cause):
        engine.submit(workflow)
