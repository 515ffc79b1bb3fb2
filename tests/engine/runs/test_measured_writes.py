"""A forgotten WHERE is the same story as the 10,000 charges."""

import sqlite3
from contextlib import closing

import pytest

from engine import api
from engine.core.errors import Invalid
from engine.models import Budget
from engine.sealing.verifier import read_public_keys, verify
from tests.support.flows import flow


@pytest.fixture
def voided(engine, tmp_path):
    """A table of 500 invoices on the connection `books`, and a function that counts the void ones."""
    with closing(sqlite3.connect(tmp_path / "books.db", isolation_level=None)) as books:
        books.execute("CREATE TABLE invoices (id INTEGER PRIMARY KEY, void INTEGER DEFAULT 0)")
        books.execute(
            "WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 500) INSERT INTO invoices (id) SELECT i FROM n"
        )
        engine.connect("books", "sql", base_url=f"sqlite:///{tmp_path / 'books.db'}")
        yield lambda: books.execute("SELECT sum(void) FROM invoices").fetchone()[0]


def voiding(where="", max_rows=5, **more):
    args = {"statement": f"UPDATE invoices SET void = 1 {where}", "max_rows": max_rows}
    return flow(
        {"id": "void", "type": "effect", "action_id": "sql.execute", "connection": "books", "args": args, **more}
    )


def test_a_statement_within_its_allowance_counts_the_rows_that_it_touched(engine, voided):
    run = engine.run(voiding("WHERE id <= 3"))
    assert (run.state, voided(), run.steps.get().used.count) == ("succeeded", 3, 3)


def test_a_forgotten_where_is_rolled_back_and_held_with_the_true_count(engine, voided):
    run = engine.run(voiding())
    seen = engine.hold(run, "overrun").document
    assert (seen["approved"]["count"], seen["requested"]["count"], voided()) == (5, 500, 0)
    with pytest.raises(Invalid):
        engine.grant(run, limit={"count": 100}, rest="ask")
    run = engine.approve(run)
    assert (run.state, voided()) == ("succeeded", 500)
    verify((line.encode() for line in api.receipt_lines(run)), read_public_keys(api.public_keys_pem().encode()))


def test_a_table_that_grows_while_the_run_is_held_holds_it_again(engine, voided, tmp_path):
    run = engine.run(voiding())
    with closing(sqlite3.connect(tmp_path / "books.db", isolation_level=None)) as books:
        books.execute("INSERT INTO invoices (id) VALUES (501)")
    assert (engine.hold(engine.approve(run), "overrun").document["requested"]["count"], voided()) == (501, 0)


def test_statements_in_a_fan_out_share_the_allowance(engine, voided):
    workflow = voiding("WHERE id <= :last", for_each="{{ctx.lasts}}")
    workflow["nodes"][0]["args"]["params"] = {"last": "{{ctx.item}}"}
    run = engine.run(workflow, lasts=[4, 9])
    assert (engine.hold(run, "overrun").document["requested"]["count"], voided()) == (9, 4)


def test_a_count_budget_bounds_the_rows_too(engine, voided):
    Budget.objects.create(name="Rows", scope="connection", target="books", period="day", limit=2)
    run = engine.run(voiding("WHERE id <= 3"))
    assert (engine.hold(run, "budget").document["details"]["amount"], voided()) == (1, 0)
    assert (engine.approve(run).state, voided()) == ("succeeded", 3)
