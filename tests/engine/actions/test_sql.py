import sqlite3
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest

from engine.actions.protocol import BadArgument, Call, Endpoint, Exceeded, Failed, Succeeded, Unknown, Unreached
from engine.actions.sql import PROVIDER
from engine.actions.sql import postgres as postgres_module
from engine.actions.sql.postgres import PostgresTransaction
from tests.support.services import Postgres

QUERY, EXECUTE = PROVIDER.actions
TABLES = """
CREATE TABLE accounts (id integer PRIMARY KEY, name text, balance numeric(20, 2) DEFAULT 0);
CREATE TABLE notes (account integer REFERENCES accounts ON DELETE CASCADE, note text);
INSERT INTO accounts (id, name) VALUES (1, 'a'), (2, 'b'), (3, 'c');
INSERT INTO notes VALUES (1, 'x'), (1, 'y'), (1, 'z');
"""
RENAME_ONE = "UPDATE accounts SET name = 'new' WHERE id = 1"


class Database:
    def __init__(self, url, connect):
        self.endpoint, self._connect = Endpoint("books", "sql", url), connect
        self.run(TABLES)
        self.before = self.contents()

    def run(self, script):
        with closing(self._connect()) as connection:
            getattr(connection, "executescript", connection.execute)(script)

    def contents(self):
        with closing(self._connect()) as connection:
            return [sorted(connection.execute(f"SELECT * FROM {table}").fetchall()) for table in ("accounts", "notes")]

    def query(self, statement, **args):
        return QUERY.send(self.endpoint, Call("key", {"statement": statement} | args))

    def execute(self, statement, allowed=100, **args):
        return EXECUTE.send(self.endpoint, Call("key", {"statement": statement} | args, max_count=allowed))


@pytest.fixture(scope="module")
def postgres_url():
    with Postgres() as server:
        yield server.url


@pytest.fixture
def postgres(postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return Database(postgres_url, lambda: psycopg.connect(postgres_url, autocommit=True))


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "the books.db"
    return Database(f"sqlite:///{path}", lambda: sqlite3.connect(path))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database(request):
    return request.getfixturevalue(request.param)


def trigger(body, kind="TRIGGER", when=""):
    return f"""
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
    CREATE {kind} fires AFTER UPDATE ON accounts {when} FOR EACH ROW EXECUTE FUNCTION fire()
    """


def test_values_are_bound_and_stay_text(database):
    name = "'; DROP TABLE notes; -- :id %s"
    statement = "UPDATE accounts SET name = :name WHERE id = :id AND ':id;%' <> :name /* :no */ RETURNING id; -- end"
    assert database.execute(statement, params={"name": name, "id": 2}) == Succeeded(
        {"count": 1, "rows": [{"id": 2}]}, count=1
    )
    found = database.query("SELECT id, name FROM accounts WHERE name = :name", params={"name": name})
    assert found == Succeeded({"rows": [{"id": 2, "name": name}], "count": 1})
    assert database.query("SELECT id FROM accounts WHERE id < 0") == Succeeded({"rows": [], "count": 0})


def test_more_rows_than_are_allowed_are_rolled_back(database):
    assert database.execute("UPDATE accounts SET name = 'new'", allowed=2, max_rows=50) == Exceeded(3)
    assert database.contents() == database.before
    assert database.execute("UPDATE accounts SET name = 'new'", allowed=3, max_rows=1).count == 3
    assert {row[1] for row in database.contents()[0]} == {"new"}


def test_an_allowance_of_nothing_lets_no_row_change(database):
    assert database.execute(RENAME_ONE, allowed=0) == Exceeded(1)
    assert database.execute("DELETE FROM notes WHERE account = 3", allowed=0).count == 0


def test_cascades_and_bare_deletes_count(database):
    assert database.execute("DELETE FROM accounts WHERE id = 1", allowed=1) == Exceeded(4)
    assert database.execute("DELETE FROM notes", allowed=1) == Exceeded(3)
    assert database.contents() == database.before


def test_a_query_cannot_write(database):
    for statement in (
        "WITH gone AS (DELETE FROM notes RETURNING 1) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM notes RETURNING 1",
        "SELECT * INTO copy FROM notes",
    ):
        assert isinstance(database.query(statement), Failed)
    assert database.contents() == database.before


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("TRUNCATE notes", "starts with"),
        ("/* UPDATE */ DROP TABLE notes", "starts with"),
        ("CALL tidy()", "starts with"),
        ("DELETE FROM notes; COMMIT", "more than one"),
        ("/* /* */ DROP TABLE notes -- */ DELETE FROM notes", "inside another"),
        ("DELETE FROM notes WHERE note = 'open", "never closed"),
        ("DELETE FROM notes WHERE note = %s", ":name"),
        ("DELETE FROM notes WHERE note = :note", "not given"),
        ("DELETE FROM notes WHERE dblink_exec('x') = ''", "outside the transaction"),
    ],
)
def test_a_statement_that_cannot_be_counted_is_refused_in_the_plan(statement, words):
    with pytest.raises(BadArgument, match=words):
        EXECUTE.check({"statement": statement})


@pytest.mark.parametrize("mark", ["?", "?1", "@id", "$id", "$1", "#id", ":1", "%s", "%(id)s"])
@pytest.mark.parametrize("value", ["{}", "/* new */ {}", "1+{}", "coalesce({}, 0)", "case when id then {} end"])
def test_a_placeholder_that_is_not_a_name_is_refused_in_the_plan(mark, value):
    statement = f"UPDATE accounts SET balance = {value.format(mark)} WHERE id = :id"
    with pytest.raises(BadArgument) as refusal:
        EXECUTE.check({"statement": statement, "params": {"id": 1}})
    assert refusal.value.cause == f"write a parameter as :name, not as {mark}"


@pytest.mark.parametrize("value", ["0 <@id", "name LIKE 'a' ESCAPE ?", "CASE:id WHEN 1 THEN 2 END"])
def test_sqlite_binds_no_placeholder_that_the_plan_missed(sqlite, value):
    outcome = sqlite.execute(f"UPDATE accounts SET balance = {value} WHERE id = :id", params={"id": 1})
    assert "binding" in outcome.cause.lower() and sqlite.contents() == sqlite.before


def test_a_refused_statement_is_a_definite_failure(database):
    for outcome in (
        database.execute("INSERT INTO accounts (id) VALUES (4), (1)"),
        database.execute("INSERT INTO notes VALUES (9, 'no such account')"),
        database.execute("UPDATE accounts SET name = :name", params={"name": "\ud800"}),
        database.execute("UPDATE accounts SET id = :id WHERE id = 3", params={"id": 10**30}),
    ):
        assert isinstance(outcome, Failed)
    assert database.contents() == database.before


def test_a_result_is_whole_or_refused(database):
    assert "limit of 2 rows" in database.query("SELECT * FROM accounts", max_rows=2).cause
    assert 'named "id"' in database.query("SELECT id, id FROM accounts").cause


def test_a_statement_that_never_ends_meets_the_timeout(database):
    database.endpoint = replace(database.endpoint, timeout_s=0.3)
    endless = """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n)
        UPDATE accounts SET balance = (SELECT sum(i) FROM n)"""
    assert isinstance(database.execute(endless), Failed | Unreached)
    assert database.contents() == database.before


def test_a_probe_reads(database):
    assert isinstance(PROVIDER.probe(database.endpoint), Succeeded)


def test_a_missing_file_is_not_created(tmp_path):
    endpoint = Endpoint("books", "sql", f"sqlite:///{tmp_path}/none.db")
    assert isinstance(PROVIDER.probe(endpoint), Failed)
    assert isinstance(EXECUTE.send(endpoint, Call("key", {"statement": RENAME_ONE})), Failed)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "address",
    ["mysql://db.example/a", "sqlite:///relative.db", "postgresql://u:p@db.example/a", "postgresql:///a?password=p"],
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(BadArgument):
        PROVIDER.check_address(address)


def test_sqlite_counts_what_triggers_touch(sqlite):
    sqlite.run("CREATE TRIGGER fires AFTER UPDATE ON accounts BEGIN DELETE FROM notes; END")
    assert sqlite.execute(RENAME_ONE, allowed=1) == Exceeded(4)


def test_sqlite_refuses_replace_since_its_deletions_go_uncounted(sqlite):
    assert "REPLACE" in sqlite.execute("INSERT OR/**/REPLACE INTO accounts (id) VALUES (2)").cause
    sqlite.run("CREATE TABLE tags (tag UNIQUE ON CONFLICT REPLACE)")
    assert "REPLACE" in sqlite.execute("INSERT INTO tags VALUES (1)").cause
    assert sqlite.contents() == sqlite.before
    assert sqlite.execute("UPDATE accounts SET name = replace(name, 'a', 'b')").count == 3


def test_sqlite_takes_a_list_as_json(sqlite):
    statement = "SELECT name FROM accounts WHERE id IN (SELECT value FROM json_each(:ids))"
    assert sqlite.query(statement, params={"ids": [1, 3]}).result["rows"] == [{"name": "a"}, {"name": "c"}]


@pytest.mark.postgres
class TestPostgres:
    def test_decimals_and_dates_come_back_as_exact_text(self, postgres):
        postgres.execute("UPDATE accounts SET balance = balance + :more", params={"more": "123456789012345678.90"})
        statement = """SELECT balance, '2024-02-29'::date AS day, 'infinity'::timestamp AS never, 'NaN'::float AS nan,
            '{"a": [1]}'::jsonb AS data, ARRAY[0.10] AS list, '\\x00ff'::bytea AS raw, :rate * 100 AS exact
            FROM accounts WHERE id = ANY(:ids)"""
        [row] = postgres.query(statement, params={"ids": [1], "rate": 0.07}).result["rows"]
        assert list(row.values()) == [
            *("123456789012345678.90", "2024-02-29", "infinity", "nan", {"a": [1]}, ["0.10"], "\\x00ff", "7.00")
        ]

    def test_operators_that_look_like_placeholders_are_left_alone(self, postgres):
        statement = """SELECT groups ? 'a' AS has, groups?:key AS bound, (groups) ?| ARRAY['a'] AS any_of,
            groups @? '$.a' AS path, groups<@groups AS within, 5 #4 = 1 AS xor, (ARRAY[1, 2])[:1] = '{1}' AS slice,
            '?' = chr(63) AS "quoted?" FROM (SELECT '{"a": 1}'::jsonb AS groups) AS one"""
        [row] = postgres.query(statement, params={"key": "a"}).result["rows"]
        assert list(row.values()) == [True] * 8

    def test_rows_that_only_the_statement_reports_count(self, postgres):
        """As on Citus, the rows are not in this server's tables."""
        postgres.run("""CREATE VIEW far AS SELECT * FROM accounts;
            CREATE FUNCTION pass_on() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
            CREATE TRIGGER passes INSTEAD OF UPDATE ON far FOR EACH ROW EXECUTE FUNCTION pass_on()""")
        assert postgres.execute("UPDATE far SET name = 'new'", allowed=2) == Exceeded(3)
        assert postgres.execute(f"WITH one AS ({RENAME_ONE}) SELECT * FROM notes", allowed=1).count == 1

    def test_on_citus_a_with_clause_may_not_write(self, postgres, monkeypatch):
        monkeypatch.setattr(postgres_module, "_CITUS", postgres_module._CITUS.replace("citus", "plpgsql"))
        assert "Citus" in postgres.execute(f"WITH gone AS ( DELETE FROM notes) {RENAME_ONE}").cause
        assert postgres.contents() == postgres.before
        assert postgres.execute(f"WITH one AS (SELECT 1) {RENAME_ONE}").count == 1

    def test_a_with_clause_cannot_hide_rows(self, postgres):
        statement = f"WITH gone AS (DELETE FROM notes RETURNING 1) {RENAME_ONE}"
        assert postgres.execute(statement, allowed=1) == Exceeded(4)
        assert postgres.contents() == postgres.before

    @pytest.mark.parametrize("kind", [("TRIGGER", ""), ("CONSTRAINT TRIGGER", "INITIALLY DEFERRED")])
    def test_a_trigger_cannot_hide_rows(self, postgres, kind):
        postgres.run(trigger("DELETE FROM notes", *kind))
        assert postgres.execute(RENAME_ONE, allowed=1) == Exceeded(4)
        assert postgres.contents() == postgres.before

    @pytest.mark.parametrize("body", ["TRUNCATE notes", "ALTER TABLE notes DROP COLUMN note"])
    def test_a_trigger_cannot_truncate_or_change_the_schema(self, postgres, body):
        postgres.run(trigger(body))
        assert "cannot be counted" in postgres.execute(RENAME_ONE).cause
        assert postgres.contents() == postgres.before

    def test_a_large_value_is_still_one_row(self, postgres):
        long_name = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n)"
        assert postgres.execute(f"UPDATE accounts SET name = {long_name} WHERE id = 1", allowed=1).count == 1

    def test_without_the_servers_counters_nothing_runs(self, postgres):
        postgres.endpoint = replace(
            postgres.endpoint, base_url=postgres.endpoint.base_url + "?options=-ctrack_counts%3Doff"
        )
        assert "track_counts" in postgres.execute(RENAME_ONE).cause
        assert postgres.contents() == postgres.before

    def test_a_break_before_the_commit_is_not_a_doubt(self, postgres):
        postgres.run(trigger("PERFORM pg_terminate_backend(pg_backend_pid())"))
        assert isinstance(postgres.execute(RENAME_ONE), Unreached)
        assert postgres.contents() == postgres.before

    def test_a_break_in_the_commit_is_a_doubt(self, postgres, monkeypatch):
        commit = PostgresTransaction.commit
        monkeypatch.setattr(PostgresTransaction, "commit", lambda self: (self._hang_up(), commit(self)))
        assert isinstance(postgres.execute(RENAME_ONE), Unknown)

    @pytest.mark.parametrize(("error", "outcome"), [("40003", Unknown), ("XX000", Unknown), ("40001", Failed)])
    def test_a_commit_fails_only_if_the_server_says_that_it_rolled_back(self, postgres, monkeypatch, error, outcome):
        def commit(_connection):
            raise psycopg.errors.lookup(error)("refused")

        monkeypatch.setattr(psycopg.Connection, "commit", commit)
        assert type(postgres.execute(RENAME_ONE)) is outcome

    def test_a_server_that_is_down_is_unreached(self, closed_port):
        endpoint = Endpoint("books", "sql", f"postgresql://planpin@127.0.0.1:{closed_port}/a", "the-password")
        assert isinstance(EXECUTE.send(endpoint, Call("key", {"statement": RENAME_ONE})), Unreached)


def test_a_refused_statement_has_the_databases_code(database):
    outcome = database.execute("INSERT INTO accounts (id) VALUES (1)")
    assert outcome.code in ("23505", "SQLITE_CONSTRAINT_PRIMARYKEY")


def test_a_write_is_previewed_by_a_query_that_changes_nothing(database):
    statement = "UPDATE accounts AS a SET Name = upper(name) || ',', balance = balance + :more WHERE a.id = :id;"
    found = EXECUTE.changes(database.endpoint, Call("key", {"statement": statement, "params": {"more": 5, "id": 2}}))
    [(before, after)] = found.records
    assert (found.count, before["name"], after["name"], float(after["balance"])) == (1, "b", "B,", 5)
    assert EXECUTE.changes(database.endpoint, Call("key", {"statement": "DELETE FROM notes"})).count == 3
    assert database.contents() == database.before
