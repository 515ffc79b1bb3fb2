"""`planpin plan` and `planpin schema`. Neither starts Django."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from console.cli import inputs as given
from console.cli.failures import harmless
from engine.core.errors import Invalid, PlanpinError


def plan(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The workflow, in JSON or YAML.")],
    inputs: given.Inputs = None,
    modules: Annotated[
        list[Path] | None, typer.Option("--module", metavar="MANIFEST", help="A module's module.json.")
    ] = None,
    server: Annotated[
        bool,
        typer.Option("--server", help="Ask the server at PLANPIN_URL: its policy, actions, budgets and approvers."),
    ] = False,
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="With --server: as if it were saved under this name.")
    ] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the plan as Markdown.")] = False,
    compare: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Show what differs from an earlier workflow or --json plan.")
    ] = None,
    max_spend: Annotated[
        list[str] | None, typer.Option(metavar="AMOUNT", help='Fail above this: 500.00 (USD) or "500 EUR".')
    ] = None,
    max_count: Annotated[int | None, typer.Option(min=0, metavar="N", help="Fail above this many writes.")] = None,
    decimal: given.Decimal = "",
    sheet: given.Sheet = "",
    header_row: given.HeaderRow = None,
    encoding: given.Encoding = "",
    hidden_rows: given.HiddenRows = "",
    skip_rows: given.SkipRows = "",
    keep_rows: given.KeepRows = "",
    text_columns: given.TextColumns = "",
) -> None:
    """Show what a workflow would do, calling nothing."""
    from console.cli.local import FilePlanner, LocalPlanner
    from console.cli.plan_limits import over_limits

    if as_json and (markdown or compare):
        raise Invalid("--json cannot be used with --markdown or --compare.")
    if server and modules:
        raise Invalid("--module cannot be used with --server, which has its own modules.")
    if name and not server:
        raise Invalid("--name needs --server.")
    planner: FilePlanner
    if server:
        from console.cli.remote import ServerPlanner

        planner = ServerPlanner(inputs, given.table_options(context), name)
    else:
        planner = LocalPlanner(inputs, given.table_options(context), modules or ())
    for note in planner.notes:
        print(harmless(note), file=sys.stderr)
    made = planner.plan(file)
    review = planner.review
    previous = planner.previous(compare) if compare else None
    excesses = over_limits(made, max_spend=max_spend or (), max_count=max_count)
    if as_json:
        print(json.dumps(made.to_json() | ({"review": review} if review else {}), indent=2))
    elif markdown:
        from console.cli.plan_report import plan_markdown

        print(plan_markdown(made, previous=previous, review=review))
    else:
        from rich.console import Console

        from console.cli.plan_report import NOTHING_SENT, print_plan

        print_plan(made, Console(), previous=previous, review=review)
        print(NOTHING_SENT)
    if excesses:
        raise PlanpinError("\n".join(excesses))


def schema(
    configuration: Annotated[bool, typer.Option("--configuration", help="That of a file for `apply`.")] = False,
) -> None:
    """Print the JSON Schema of a workflow, for an editor."""
    if configuration:
        from console.configuration.schema import json_schema
    else:
        from engine.workflow.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
