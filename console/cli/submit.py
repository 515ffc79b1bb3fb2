"""`planpin submit`"""

import json
import shlex
import sys
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from console.cli import inputs as given
from console.cli.failures import harmless
from engine.core.data import Json
from engine.core.errors import Invalid, PlanpinError

if TYPE_CHECKING:
    from console.cli.client import Client

# Not taken from the engine's tables, which would start Django.
UNFINISHED = ("awaiting_approval", "running", "held", "paused")
OUTAGE_PATIENCE_S = 300


def submit(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The workflow, in JSON or YAML.")],
    inputs: given.Inputs = None,
    saved: Annotated[bool, typer.Option("--saved", help="FILE is the name of a saved workflow.")] = False,
    idempotency_key: Annotated[str | None, typer.Option(metavar="KEY", help="The same key gives the same run.")] = None,
    look_first: Annotated[bool, typer.Option("--look-first", help="Run its reads before anyone is asked.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for its end, and fail unless it succeeds.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run as JSON.")] = False,
    decimal: given.Decimal = "",
    sheet: given.Sheet = "",
    header_row: given.HeaderRow = None,
    encoding: given.Encoding = "",
    hidden_rows: given.HiddenRows = "",
    skip_rows: given.SkipRows = "",
    keep_rows: given.KeepRows = "",
    text_columns: given.TextColumns = "",
) -> None:
    """Start a run on the server at PLANPIN_URL, with PLANPIN_TOKEN."""
    from console.cli.client import Client

    key = str(uuid.uuid4()) if idempotency_key is None else idempotency_key
    # An empty key is most often a variable that a script failed to set, and each repeat would be a new run.
    if not (key.strip() and key.isascii() and key.isprintable()):
        raise Invalid("--idempotency-key must not be empty, and takes printable ASCII characters only.")
    client = Client()
    if saved:
        document = client.call("GET", f"workflows/{quote(file, safe='')}/")["document"]
    else:
        document = given.read_document_at(Path(file))
        if not isinstance(document, dict):
            raise Invalid(f"{file}: A workflow is an object with a list of nodes.")
    body = {"workflow": file if saved else document, "look_first": look_first}
    run = start_run(client, body | given.request_inputs(document, inputs, given.table_options(context)), key)

    if not as_json:
        print_plan(run)
        print(f"Run: {client.url}/runs/{run['id']}/\nState: {_state(run)}", flush=True)
    if wait:
        run = _wait(client, run)
    if as_json:
        print(json.dumps(run, indent=2))
    if run["state"] not in (*UNFINISHED, "succeeded"):
        raise PlanpinError(f"The run ended as {_state(run)}. {run['error'] or ''}".strip())


def start_run(client: "Client", body: Json, key: str) -> Json:
    from console.cli.client import NoAnswer

    advice = f"To try again with no risk of two runs, add --idempotency-key {shlex.quote(key)}"
    try:
        return dict(client.call("POST", "runs/", body, idempotency_key=key))
    except NoAnswer as error:
        raise PlanpinError(f"{error}\n{advice}") from None
    except KeyboardInterrupt:
        raise PlanpinError(f"Stopped, but the server may still make the run.\n{advice}") from None


def print_plan(run: Json, *, stderr: bool = False) -> None:
    from rich.console import Console

    from console.cli import plan_report
    from engine.planning.plan import Plan

    plan_report.print_plan(Plan.from_json(run["plan"]), Console(stderr=stderr))


def _state(run: Json) -> str:
    return harmless(run["state"].replace("_", " "))


def _wait(client: "Client", run: Json) -> Json:
    from console.cli.client import NoAnswer

    pause, answered = 0.1, time.monotonic()
    while run["state"] in UNFINISHED:
        time.sleep(pause)
        pause = min(pause * 1.5, 2)
        try:
            before, run = run, client.call("GET", f"runs/{run['id']}/")
        except NoAnswer as error:
            if time.monotonic() - answered > OUTAGE_PATIENCE_S:
                raise PlanpinError(f"{error}\nThe run {run['id']} has not been cancelled.") from None
            continue
        answered = time.monotonic()
        if run["state"] != before["state"]:
            print(f"State: {_state(run)}", file=sys.stderr)
    return run
