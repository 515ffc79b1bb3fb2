"""The official client drives `planpin mcp`, with the demo's support agent behind it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from mcp import Client, StdioServerParameters

from console.demo import support_agent
from tests.support.flows import FETCH, customers, flow
from tests.support.services import PLANPIN, ROOT, Planpin

NAME = "support/agent"


def sign_ahead(planpin, author, approver):
    text = (ROOT / "console/demo/examples/support-agent.yaml").read_text()
    assert planpin.api("POST", "workflows/", author, {"name": NAME, "text": text})[0] == 201
    terms = {
        "workflow": NAME,
        "submitters": ["agent"],
        "ceilings": {node: size.to_json() for node, size in support_agent.CEILINGS.items()},
        "budget": support_agent.BUDGET.to_json(),
        "period": "month",
        "expires_at": (datetime.now(UTC) + timedelta(days=1)).isoformat(),
    }
    status, asked = planpin.api("POST", "standing-approvals/", author, terms)
    assert status == 201, asked
    decision = {"decision": "approve", "digest": asked["digest"]}
    assert planpin.api("POST", f"standing-approvals/{asked['id']}/decisions/", approver, decision)[0] == 201


async def act_as_an_agent(client, provider):
    async def call(tool, **arguments):
        answer = await client.call_tool(tool, arguments)
        assert not answer.is_error, answer.content
        return answer.structured_content

    async def settle(key, amount):
        inputs = {"ticket": f"Please refund ${amount} of pi_support."}
        run = await call("submit", workflow=NAME, inputs=inputs, idempotency_key=key)
        while run["state"] == "running":
            run = await call("follow_run", run_id=run["id"], wait_s=20)
        return run

    tools = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
    assert [name for name, only_reads in tools.items() if not only_reads] == ["submit"]
    assert "stripe.refund_create" in [action["id"] for action in (await call("list_actions"))["actions"]]
    assert [workflow["name"] for workflow in (await call("list_workflows"))["workflows"]] == [NAME]
    assert "ticket" in (await call("read_workflow", name=NAME))["context_schema"]
    assert (await call("plan", workflow=NAME))["spend"] == {"kind": "at_most", "value": {"USD": 5000}}

    small = await settle("ticket-1", "18.00")
    assert (small["state"], small["spent"]) == ("succeeded", {"USD": 1800})
    assert (await settle("ticket-1", "18.00"))["id"] == small["id"]
    assert [effect["state"] for effect in (await call("list_effects", run_id=small["id"]))["effects"]] == ["succeeded"]

    large = await settle("ticket-2", "400.00")
    request = large["open_request"]
    assert (large["state"], request["kind"], request["requested"]["spend"]) == ("held", "overrun", {"USD": 40_000})
    for tool, arguments in [
        ("approve", {"id": request["id"]}),
        ("follow_run", {"run_id": f"../approvals/{request['id']}/decisions"}),
        ("read_workflow", {"name": f"../approvals/{request['id']}"}),
    ]:
        assert (await client.call_tool(tool, arguments)).is_error
    assert (await call("follow_run", run_id=large["id"]))["state"] == "held"
    assert [refund["amount"] for refund in provider.refunds] == [1800]

    provider.rows = customers(2000)
    read = await call("submit", workflow=flow(FETCH), idempotency_key="read-1")
    while read["state"] == "running":
        read = await call("follow_run", run_id=read["id"], wait_s=20)
    part, rows = read["results"]["fetch"], []
    assert part["too_large"] == ["rows"]
    while (offset := len(rows)) < 2000:
        rows += (await call("read_output", run_id=read["id"], node="fetch", path="rows", offset=offset))["output"]
    assert rows == provider.rows

    mistyped = await client.call_tool("plan", {"workflow": {"nodes": [{"id": "a", "type": "efect"}]}})
    assert mistyped.is_error and 'node "a"' in mistyped.content[0].text
    return large["id"]


@pytest.mark.processes
def test_a_small_refund_runs_unattended_and_a_large_one_waits_for_a_person(provider, tmp_path):
    provider.model = support_agent.scripted_model
    provider.add_payment("pi_support", 1_000_00)
    with Planpin(tmp_path, PLANPIN_LEASE_SECONDS="30") as planpin:
        agent, approver = planpin.add_user("agent", "author"), planpin.add_user("approver", "approver")
        planpin.add_connection("stripe", "stripe", provider.url)
        planpin.add_connection("practice-model", "openai", f"{provider.url}/v1")
        planpin.add_connection("crm", "http", provider.url)
        planpin.serve()
        sign_ahead(planpin, agent, approver)
        narrowed = planpin.set_up("user", "token", "agent", "--scope", "submit", "--expires", "1").strip()
        assert planpin.api("POST", "workflows/", narrowed, {})[0] == 403

        async def session():
            environment = planpin.env | {"PLANPIN_TOKEN": narrowed}
            server = StdioServerParameters(command=PLANPIN[0], args=[*PLANPIN[1:], "mcp"], env=environment)
            async with Client(server) as client:
                return await act_as_an_agent(client, provider)

        held = asyncio.run(session())
        planpin.approve(held, approver)
        assert planpin.settled(held, agent)["state"] == "succeeded"
    assert [refund["amount"] for refund in provider.refunds] == [1800, 40_000]
