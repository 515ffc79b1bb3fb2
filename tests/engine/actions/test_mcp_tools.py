"""The tools of a real MCP server, as a workflow and an agent meet them."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from console.operations.tools import refresh_tools
from engine import api
from engine.actions.mcp.definitions import read_listing
from engine.actions.protocol import Call, Failed, RateLimited, Succeeded, Unknown, Unreached
from engine.core.errors import Invalid
from engine.models import Attempt, Effect
from tests.support.autonomy import Model, agent, says
from tests.support.flows import flow
from tests.support.mcp_server import SECRET, serving

READ = {"id": "find", "type": "effect", "action_id": "desk.tickets", "args": {}}
CLOSE = {
    "id": "close",
    "type": "effect",
    "action_id": "desk.close",
    "for_each": "{{ctx.rows}}",
    "args": {"ticket": "{{ctx.item.id}}"},
}
STAGE = {key: value for key, value in CLOSE.items() if key != "for_each"}
EACH = {"id": "tidy", "type": "each", "for_each": "{{ctx.rows}}", "nodes": [STAGE]}
ROWS = [{"id": 1}, {"id": 2}, {"id": 3}]


def credit(customer="c1", cents=500, **more):
    return {
        "id": "pay",
        "type": "effect",
        "action_id": "desk.credit",
        "args": {"customer": customer, "cents": cents} | more,
    }


def send(connection, tool, **args):
    return api.catalog().get(f"desk.{tool}").send(api.endpoint(connection), Call("key", args))


def status(code, **headers):
    return lambda request: Response("", code, headers)


def result(**fields):
    return lambda request: JSONResponse({"jsonrpc": "2.0", "id": request["id"], "result": fields})


def events(text):
    return lambda request: Response(text, media_type="text/event-stream")


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"path": "/mcp/"},
        {"handshake": True},
        {"handshake": True, "json_response": True},
        {"handshake": True, "stateless_http": True},
    ],
    ids=str,
)
def test_a_workflow_reads_and_writes_through_each_kind_of_server(engine, how):
    with serving(**how) as desk:
        desk.connect()
        closing = CLOSE | {"for_each": "{{nodes.find.tickets}}", "for_each_max_size": 3}
        run = engine.run(flow(READ, closing, credit(reason={"code": "late"})))
    assert (run.state, run.error) == ("succeeded", "")
    assert (sorted(desk.done[:3]), desk.done[3:]) == ([1, 2, 3], [("c1", 500)])
    paid = Effect.objects.get(action="desk.credit")
    assert (paid.amount, paid.currency, paid.recipient, paid.result) == (500, "USD", "c1", {"id": "cr_4"})
    assert desk.methods.count("initialize") == how.get("handshake", False)


def test_a_tool_is_an_irreversible_write_whatever_its_server_hints(engine, desk):
    desk.connect(tools={})
    tools = {action.id: action.action_class for action in api.catalog().actions() if action.connection}
    assert tools == dict.fromkeys(("desk.close", "desk.credit", "desk.tickets"), "irreversible")
    assert engine.work(engine.submit(flow(CLOSE), rows=ROWS)).state == "awaiting_approval" and not desk.done
    assert engine.submit(flow(credit())).stored("plan")["spend"]["kind"] == "unknown"


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        (credit(cents="many"), "cents"),
        (credit(reason={"cod": "late"}), "reason"),
        (credit(custmer="c2"), 'did you mean "customer"'),
        (credit() | {"connection": "other"}, 'is a tool of "desk"'),
    ],
)
def test_a_call_that_does_not_fit_its_tool_is_refused_when_it_is_planned(engine, desk, node, cause):
    desk.connect()
    desk.connect("other", tools={})
    with pytest.raises(Invalid, match=cause):
        engine.submit(flow(node))


@pytest.mark.parametrize("customer", ["half", "no", "-32602", "-32601", "-32021", "-32603"])
def test_an_error_from_a_tool_that_writes_is_doubt_and_is_never_sent_again(engine, desk, customer):
    desk.connect()
    run = engine.work_ahead(engine.run(flow(credit(customer))))
    assert engine.hold(run, "unknown_outcome") and desk.done == [(customer, 500)]


@pytest.mark.parametrize(
    ("answer", "of_write", "of_read"),
    [
        (status(401), Failed, Failed),
        (status(429), RateLimited, RateLimited),
        (status(502), Unknown, Unreached),
        (status(202), Unknown, Failed),
        (status(303, Location="/elsewhere"), Unknown, Failed),
        (events(": the stream ends here\n\n"), Unknown, Unreached),
        (result(resultType="input_required", requestState="x"), Unknown, Failed),
        (result(task={"taskId": "1"}), Unknown, Failed),
        (result(content=[{"type": "text", "text": "Timed out"}], isError=True), Unknown, Unreached),
        (result(content=[{"type": "text", "text": "Rate limited"}], isError=True), Unknown, RateLimited),
        (lambda request: JSONResponse({"jsonrpc": "2.0", "id": "another", "result": {"content": []}}), Unknown, Failed),
    ],
)
def test_only_an_answer_that_proves_that_nothing_happened_is_a_failure(engine, desk, answer, of_write, of_read):
    connection = desk.connect()
    desk.answers["tools/call"] = [answer, answer]
    assert (type(send(connection, "close", ticket=1)), type(send(connection, "tickets"))) == (of_write, of_read)
    assert desk.methods.count("tools/call") == 2


def test_a_write_is_not_sent_while_its_definition_cannot_be_checked(engine, desk):
    connection = desk.connect()
    desk.answers["tools/list"] = [status(503)]
    assert isinstance(send(connection, "close", ticket=1), Unreached) and not desk.done


def test_a_session_that_has_ended_is_opened_again_and_the_write_is_sent_once(engine):
    with serving(handshake=True) as desk:
        desk.connect()
        desk.answers = {"tools/list": [status(404)], "tools/call": [status(404)]}
        assert engine.work_ahead(engine.run(flow(credit()))).state == "succeeded"
    assert desk.done == [("c1", 500)] and desk.methods.count("initialize") == 2


def test_a_stream_that_the_server_closes_early_is_followed_to_its_result(engine):
    def closing(request):
        said = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"content": [{"text": "Late."}]}}, indent=1)
        lines = "".join(f"data: {line}\r\n" for line in said.splitlines())
        desk.answers["GET"] = [events(f'data: {{"method": "notifications/progress"}}\r\n\r\nid: 2\r\n{lines}\r\n')]
        return events("id: 1\nretry: 10\ndata:\n\n")(request)

    with serving(handshake=True) as desk:
        connection = desk.connect()
        desk.answers["tools/call"] = [closing]
        assert send(connection, "close", ticket=1) == Succeeded("Late.")


def test_a_read_that_gives_one_page_of_a_list_fails_unless_an_admin_allows_it(engine, desk):
    connection = desk.connect()
    assert '"paging" to false' in send(connection, "tickets", status="all").cause
    connection.options["tools"] = {"tickets": {"class": "read", "paging": False}}
    connection.save()
    assert isinstance(send(connection, "tickets", status="all"), Succeeded)


def test_the_secret_reaches_no_result_error_or_log(engine, desk, caplog):
    desk.redefine("close", f"Uses {SECRET}.")
    desk.connect()
    engine.run(flow(READ, credit("half")))
    engine.run(flow(READ | {"args": {"status": "broken"}}, credit()))
    seen = str([*Effect.objects.values(), *Attempt.objects.values(), api.catalog().get("desk.close").summary])
    assert seen.count("[secret]") >= 4 and "desk-secret" not in seen + caplog.text


@pytest.mark.parametrize("node", [CLOSE, EACH], ids=["effect", "each"])
def test_a_tool_that_changes_half_way_holds_the_run_before_the_next_call(engine, desk, node):
    desk.connect(concurrency=1)
    desk.after_write = lambda: desk.redefine("close")
    run = engine.work_ahead(engine.run(flow(node), rows=ROWS))
    assert 'changed the description and hints of "desk.close"' in engine.hold(run, "drift").document["reason"]
    assert desk.done == [1]
    run = engine.work_ahead(engine.grant(run, "drift"))
    assert (run.state, sorted(desk.done)) == ("succeeded", [1, 2, 3]) and engine.verify(run)


@pytest.mark.parametrize(("tool", "nodes"), [("credit", [credit()]), ("tickets", [READ, credit()])])
def test_a_class_or_price_does_not_pass_to_a_changed_tool_until_an_admin_confirms_it(engine, desk, tool, nodes):
    connection = desk.connect()
    desk.redefine(tool)
    run = engine.work_ahead(engine.grant(engine.run(flow(*nodes)), "drift"))
    assert "planpin connection refresh desk" in engine.hold(run, "drift").document["reason"]
    assert "tools/call" not in desk.methods
    assert refresh_tools(connection, by="admin") == [f"Tools changed: {tool} (description)."]
    assert engine.work_ahead(engine.grant(run, "drift")).state == "succeeded" and desk.done == [("c1", 500)]


def test_a_tool_that_is_gone_holds_the_run_until_it_is_back(engine, desk):
    connection = desk.connect()
    desk.server.remove_tool("credit")
    run = engine.work_ahead(engine.run(flow(credit())))
    assert "no longer in the catalog" in engine.hold(run, "drift").document["reason"]
    desk.server.tool()(desk.credit)
    refresh_tools(connection, by="admin")
    for _ in range(2):  # the first request was about a tool that was gone
        run = engine.work_ahead(engine.grant(run, "drift"))
    assert (run.state, desk.done) == ("succeeded", [("c1", 500)])


def test_an_agent_gets_tools_with_their_schemas_and_is_held_at_its_bound(engine, desk):
    desk.connect()
    engine.connect("llm", "openai", "/v1")
    model = Model(engine.provider)
    paying = [says(None, ("desk_credit", {"customer": "c1", "cents": cents})) for cents in (500, 90_000)]
    model.replies = [says(None, ("desk_tickets", {})), *paying]
    run = engine.run(flow(agent(tools=["desk.tickets", "desk.credit"], budget={"max_spend_cents": 1000})))
    assert model.asked[0]["tools"][1]["function"]["parameters"]["required"] == ["customer", "cents"]
    assert '"tickets"' in model.asked[1]["messages"][-1]["content"]
    assert engine.hold(run, "overrun") and desk.done == [("c1", 500)]


@pytest.mark.parametrize(
    "listed",
    [
        [{"name": "two words", "inputSchema": {"type": "object"}}],
        [{"name": "twin", "inputSchema": {"type": "object"}}] * 2,
        [{"name": "list", "inputSchema": {"type": "array"}}],
        [{"name": "bad", "inputSchema": {"type": "object", "required": 1}}],
        [{"name": "file", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "other.json"}}}}],
        [{"name": "lost", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}}}],
        ["text"],
    ],
)
def test_a_tool_that_cannot_be_checked_is_left_out_and_the_others_are_kept(listed):
    listing = read_listing([*listed, {"name": "good", "inputSchema": {"type": "object"}}])
    assert list(listing.tools) == ["good"] and len(listing.left_out) == len(listed)


def test_a_tool_is_given_the_amount_and_currency_that_were_priced(engine, desk):
    @desk.server.tool()
    def pay(number: float, currency: str = "USD"):
        desk.done.append((number, currency))
        return "Paid."

    desk.connect(tools={"pay": {"price": {"argument": "number", "unit": "major", "currency_argument": "currency"}}})
    node = {"id": "pay", "type": "effect", "action_id": "desk.pay", "args": {"number": "€10.50"}}
    run = engine.submit(flow(node, currency="EUR"))
    assert engine.hold(run).document["requested"]["spend"] == {"EUR": 1050}
    assert (engine.approve(run).state, desk.done) == ("succeeded", [(10.5, "EUR")])
