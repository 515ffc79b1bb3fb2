"""The provider `sql`: one statement with bound parameters, on PostgreSQL or SQLite."""

from abc import abstractmethod
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from engine.actions.answers import Stop
from engine.actions.arguments import optional_object, refuse_others, required_text, whole_number
from engine.actions.hazards import Hazards, named_payee
from engine.actions.protocol import (
    Action,
    ActionClass,
    Arguments,
    BadArgument,
    Call,
    Changes,
    Endpoint,
    Exceeded,
    Failed,
    Outcome,
    Provider,
    Succeeded,
)
from engine.actions.sql.clauses import AFTER, TOTAL, hazards_of, preview_of
from engine.actions.sql.database import Transaction, collect
from engine.actions.sql.sqlite import SqliteTransaction
from engine.actions.sql.statement import Statement, read_statement
from engine.core import limits
from engine.core.data import Json, dumps, printable

_PREVIEWED = 10


def sqlite_path(base_url: str) -> Path | None:
    """Return a SQLite address's path, or None for PostgreSQL. Raise `BadArgument` for an address of neither kind."""
    if base_url.startswith("sqlite:////"):
        return Path(unquote(base_url.removeprefix("sqlite:///")))
    if not base_url.startswith(("postgresql://", "postgres://")):
        raise BadArgument("address", "it must be postgresql://user@host/database or sqlite:////absolute/path")
    try:
        parts = urlsplit(base_url)
    except ValueError:
        raise BadArgument("address", "its host cannot be read") from None
    if parts.password is not None or any("password" in name for name, _ in parse_qsl(parts.query)):
        raise BadArgument("address", "it must not hold a password; that belongs in the connection's secret")
    return None


def _begin(endpoint: Endpoint, *, writes: bool) -> Transaction:
    if path := sqlite_path(endpoint.base_url):
        return SqliteTransaction(endpoint, path, writes=writes)
    from engine.actions.sql.postgres import PostgresTransaction

    return PostgresTransaction(endpoint, writes=writes)


def _schema(max_rows: str) -> Json:
    properties = {
        "statement": {"type": "string", "description": "One statement, with no template. A parameter is :name."},
        "params": {"type": "object", "description": "A value for each parameter."},
        "max_rows": {"type": "integer", "minimum": 1, "description": max_rows},
    }
    return {"type": "object", "properties": properties, "required": ["statement"], "additionalProperties": False}


class _SqlAction(Action):
    provider = "sql"
    literal_arguments = ("statement",)

    def check(self, args: Arguments) -> None:
        refuse_others(args, self.schema["properties"])
        self._statement(args)
        whole_number(args, "max_rows", 1)
        self._values(args)

    def _statement(self, args: Arguments) -> Statement:
        return read_statement(required_text(args, "statement"), self.writes)

    def _values(self, args: Arguments) -> list[Any]:
        params, names = optional_object(args, "params"), self._statement(args).parameters
        for name in names:
            if name not in params:
                raise BadArgument("params", f"the statement uses :{name}, which is not given")
        return [params[name] for name in names]

    def recipient(self, args: Arguments) -> str:
        return printable(" ".join(required_text(args, "statement").split()), 200)

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        try:
            self.check(call.args)
            with closing(_begin(endpoint, writes=self.writes)) as transaction:
                return self._run(transaction, call)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome

    @abstractmethod
    def _run(self, transaction: Transaction, call: Call) -> Outcome: ...


class Query(_SqlAction):
    id = "sql.query"
    summary = "Read rows in a read-only transaction."
    noun = ("query", "queries")
    action_class = ActionClass.READ
    schema = _schema("A longer result fails the read.")

    def _run(self, transaction: Transaction, call: Call) -> Outcome:
        most = min(whole_number(call.args, "max_rows", limits.FAN_OUT_ITEMS), limits.FAN_OUT_ITEMS)
        with closing(transaction.query(self._statement(call.args), self._values(call.args))) as found:
            rows = collect(found, most)
        return Succeeded({"rows": rows, "count": len(rows)})


class Execute(_SqlAction):
    id = "sql.execute"
    summary = "Change rows. It is rolled back if it touches more than were approved."
    noun = ("row", "rows")
    measured = True
    schema = _schema("How many rows the plan says that it may touch; 1 by default.")

    def count(self, args: Arguments) -> int:
        return whole_number(args, "max_rows", 1)

    def payees(self, args: Arguments) -> list[str]:
        return named_payee(args.get("params"))

    def hazards(self, args: Arguments) -> Hazards:
        return hazards_of(required_text(args, "statement"))

    def changes(self, endpoint: Endpoint, call: Call) -> Changes | Failed | None:
        """Ask with a query in a read-only transaction. The write itself does not run, not even to be rolled back."""
        preview = preview_of(required_text(call.args, "statement"), _PREVIEWED)
        if preview is None:
            return None
        found = Query().send(endpoint, Call(call.key, {"statement": preview.query, "params": call.args.get("params")}))
        if not isinstance(found, Succeeded):
            return Failed(getattr(found, "cause", ""))
        count, records = 0, list[tuple[Json, Json | None]]()
        for row in found.result["rows"]:
            count, spelled = row.pop(TOTAL), {name.lower(): name for name in row}
            after = {spelled.get(name.lower(), name): row.pop(f"{AFTER}{n}") for n, name in enumerate(preview.assigned)}
            records.append((row, after or None))
        return Changes(count, records)

    def _run(self, transaction: Transaction, call: Call) -> Outcome:
        touched, returned = transaction.execute(self._statement(call.args), self._values(call.args))
        if touched > (self.count(call.args) if call.max_count is None else call.max_count):
            return Exceeded(touched)
        rows = collect(returned, limits.FAN_OUT_ITEMS)
        transaction.commit()
        return Succeeded({"count": touched, "rows": rows} if rows else {"count": touched}, count=touched)

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        params = printable(dumps(call.args.get("params") or {}), 300)
        return (
            f"Look in {endpoint.name} at the rows that this would change: {self.recipient(call.args)}, with {params}."
        )


class SqlProvider(Provider):
    name = "sql"
    actions = (Query(), Execute())

    def check_address(self, base_url: str) -> None:
        sqlite_path(base_url)

    def check_options(self, options: Json) -> None:
        if options:
            raise BadArgument(next(iter(options)), "a SQL connection has no options; put settings in the address")

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        try:
            # SQLite opens any file, and finds that it is no database only when it reads the schema.
            source = "sqlite_master" if sqlite_path(endpoint.base_url) else "pg_catalog.pg_namespace"
            with closing(_begin(endpoint, writes=False)) as transaction:
                list(transaction.query(read_statement(f"SELECT count(*) FROM {source}", False), []))
        except (BadArgument, Stop) as error:
            return Failed(str(error))
        return Succeeded(f"{endpoint.name} answered a query.")


PROVIDER = SqlProvider()
