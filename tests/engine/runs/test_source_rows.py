"""An effect keeps the row that it was made from, for people to read."""

from engine import api
from engine.tables.reader import read_table
from engine.tables.table import TableOptions
from tests.support.flows import FETCH, charge, customers, flow


def rows_of(run, node="charge"):
    step = run.steps.get(node=node)
    return [row for _, row in api.source_rows(step, step.effects.filter(superseded=False).order_by("index"))]


def test_a_files_rows_keep_their_columns_and_numbers_through_a_retry_until_they_are_erased(engine, provider):
    data = b"customer,name\ncus_0,Ada\ncus_1,Bo\n\ncus_2,Cy\ncus_3,Di\n"
    table = read_table(data, "due.csv", TableOptions(skip_rows=frozenset({2})))
    provider.fault = lambda number, params: "decline" if params.get("customer") == "cus_2" else None
    run = engine.retry(engine.run(flow(charge("{{ctx.rows}}")), rows=table))
    assert [(row.cells["name"], row.file, row.number) for row in rows_of(run)] == [
        ("Bo", "due.csv", 3),
        ("Cy", "due.csv", 5),
        ("Di", "due.csv", 6),
    ]
    api.erase(run.id, by="admin")
    assert rows_of(run) == [api.SourceRow({})] * 3


def test_a_fetched_list_has_its_rows_too(engine, provider):
    provider.rows = customers(2, address={"city": "Oslo"}, note=None)
    run = engine.run(flow(FETCH, charge(bound=2)))
    assert rows_of(run)[1] == api.SourceRow({"customer": "cus_1", "address.city": "Oslo", "note": ""})
    assert rows_of(run, "fetch") == [api.SourceRow({})]


def test_a_huge_row_is_kept_cut_short(engine):
    [row] = rows_of(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(1, log="x" * 50_000)))
    assert row.cells == {"customer": "cus_0", "log": "x" * 199 + "…"}
