"""The actions as a workflow meets them: planned, approved, metered and undone by the engine."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from console.approvals.wording import headline
from engine import api
from engine.actions.custom.definition import EXAMPLE
from engine.core.errors import Invalid
from engine.models import CustomAction, Effect, Module
from engine.planning.planner import make_plan
from engine.planning.wording import count_words
from engine.workflow.parse import parse
from tests.support.flows import FETCH, flow

DOCS = Path(__file__).resolve().parents[3] / "docs"
VOID = {
    "method": "DELETE",
    "path": "/credits/{credit}",
    "arguments": {"type": "object", "properties": {"credit": {"type": "string"}}},
}
SHOP = {
    "id": "acme/shop",
    "version": "1.0.0",
    "commands": [{"id": "shop.order.add", "mode": "write_requires_approval"}],
}


def effect(action_id, args, **more):
    return {"id": "act", "type": "effect", "action_id": action_id, "args": args, **more}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def books(engine, tmp_path):
    engine.connect("sql", "sql", base_url=f"sqlite:///{tmp_path}/books.db")
    with closing(sqlite3.connect(tmp_path / "books.db")) as connection:
        connection.executescript("CREATE TABLE invoices (id); INSERT INTO invoices VALUES (1), (2), (3)")
        yield lambda: connection.execute("SELECT count(*) FROM invoices").fetchone()[0]


def test_a_statement_past_its_bound_holds_with_its_true_count(engine, books):
    run = engine.run(flow(effect("sql.execute", {"statement": "DELETE FROM invoices", "max_rows": 2})))
    assert engine.hold(run, "overrun").document["requested"]["count"] == 3 and books() == 3
    assert engine.approve(run).state == "succeeded" and books() == 0


@pytest.mark.parametrize("args", [{"statement": "DELETE FROM invoices WHERE id = {{ctx.id}}"}, "{{ctx.args}}"])
def test_data_cannot_become_a_statement(engine, books, args):
    with pytest.raises(Invalid, match="statement"):
        engine.submit(flow(effect("sql.execute", args)), id=1, args={"statement": "DELETE FROM invoices"})


def test_a_value_in_a_path_stays_in_its_place(engine, server):
    engine.connect("crm", "http", base_url=server.url)
    engine.work(engine.submit(flow(FETCH | {"path": "/customers/{{ctx.name}}/notes"}), name="a/b?c#d %"))
    assert [seen.target for seen in server.seen] == ["/customers/a%2Fb%3Fc%23d%20%25/notes"]


def test_the_manuals_custom_action_runs_and_is_undone(engine, server):
    assert json.loads(examples("extending.md", "json")[0]) == EXAMPLE
    CustomAction.objects.create(action_id="billing.credit", definition=EXAMPLE)
    CustomAction.objects.create(action_id="billing.credit_void", definition=VOID)
    engine.connect("billing", "billing", base_url=server.url)
    server.script = [(200, {"id": "cr_1", "state": "booked"}), (204, b"")]
    run = engine.submit(flow(effect("billing.credit", {"customer": "c", "cents": 250})))
    assert engine.hold(run).document["requested"] == {"count": 1, "spend": {"USD": 250}}
    assert engine.approve(run).state == "succeeded"
    assert engine.approve(engine.work(api.undo(run.pk, by="author"))).state == "succeeded"
    sent = [(seen.method, seen.target) for seen in server.seen]
    assert sent == [("POST", "/customers/c/credits"), ("DELETE", "/credits/cr_1")]


def test_the_manuals_handler_runs_until_its_text_changes(engine, server):
    Module.objects.create(module_id=SHOP["id"], manifest=SHOP, handler=examples("extending.md", "python")[0])
    engine.connect("shop", "shop", base_url=server.url, encrypted_secret=api.encrypt_secret('{"api_key": "shop-key"}'))
    workflow = flow(effect("shop_order_add", {"total_cents": 900}), module_dependency={"id": "acme/shop"})
    assert engine.run(workflow).state == "succeeded"
    approved = engine.grant(engine.submit(workflow))
    Module.objects.update(handler="def shop_order_add(inputs, stamp): return {}")
    engine.hold(engine.work(approved), "drift")
    [seen] = server.seen
    assert (seen.json, seen.headers["Authorization"]) == ({"total_cents": 900}, "Bearer shop-key")


def test_the_manuals_nodes_can_be_planned(engine):
    nodes = [json.loads(text) for text in examples("actions.md", "json")]
    row = {"invoice": "7", "customer": "cus_1", "amount": "19.99", "email": "a@example.com", "name": "A"}
    plan = make_plan(parse(flow(*nodes)), {"invoices": [row], "customers": [row], "day": "2030-01-01"}, api.catalog())
    assert plan.plan.to_json()["count"] == {"kind": "at_most", "value": 202}


def test_a_charge_that_may_still_be_paid_keeps_its_reservation_and_asks(engine, server):
    engine.connect("waiting", "stripe", base_url=server.url, encrypted_secret=api.encrypt_secret("sk_test_waiting"))
    waiting = {"id": "pi_1", "status": "requires_action"}
    server.script = lambda seen: (200, waiting) if seen.target == "/v1/payment_intents" else (403, {})
    args = {"amount_cents": 5000, "payment_method": "pm_1"}
    run = engine.work_ahead(engine.run(flow(effect("stripe.charge_create", args, connection="waiting"))))
    engine.hold(run, "unknown_outcome")
    assert "can be paid until it is cancelled" in Effect.objects.get().error
    assert len({seen.headers["Idempotency-Key"] for seen in server.seen if seen.target == "/v1/payment_intents"}) == 1


def test_an_accepted_write_is_sent_once_and_settles_when_its_job_ends(engine, server):
    engine.connect("crm", "http", base_url=server.url)
    server.script = [(202, b"", {"Location": "/jobs/1"}), (200, {"status": "running"}), (200, {"status": "done"})]
    run = engine.run(flow(FETCH | {"method": "POST", "path": "/orders"}))
    assert engine.work_ahead(run).state == "succeeded"
    assert [seen.method for seen in server.seen] == ["POST", "GET", "GET"]


def test_a_read_that_may_take_many_pages_is_planned_as_one_read(engine, server):
    CustomAction.objects.create(action_id="billing.all", definition={"method": "GET", "path": "/all", "class": "read"})
    engine.connect("billing", "billing", base_url=server.url)
    nodes = FETCH, effect("billing.all", {}), FETCH | {"id": "post", "method": "POST"}
    plan = engine.submit(flow(*nodes)).stored_plan()
    assert [count_words(node.count, node.noun) for node in plan.nodes] == ["1 read", "1 read", "1 request"]


def test_the_headline_of_an_undo_with_no_price_states_the_amount_that_it_undoes(engine, server):
    CustomAction.objects.create(action_id="billing.credit", definition=EXAMPLE)
    CustomAction.objects.create(action_id="billing.credit_void", definition=VOID)
    engine.connect("billing", "billing", base_url=server.url)
    server.script = [*((200, {"id": f"cr_{n}", "state": "booked"}) for n in (1, 2)), (204, b""), (404, {})]
    credit = effect("billing.credit", {"customer": "{{ctx.item}}", "cents": 250}, for_each="{{ctx.rows}}")
    run = engine.run(flow(credit), rows=["a", "b"])
    first = engine.work(api.undo(run.pk, by="author"))
    assert headline(engine.hold(first)) == "2 calls, undoing $5.00"
    assert engine.approve(first).state == "partial"
    assert headline(engine.hold(engine.work(api.undo(run.pk, by="author")))) == "1 call, undoing at most $5.00"
