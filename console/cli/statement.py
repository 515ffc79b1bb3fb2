"""`planpin statement`."""

import json
from datetime import datetime
from typing import Annotated

import typer

from console.cli.failures import FAILED, harmless
from console.config import startup
from engine.core.errors import Invalid

Since = typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The first day, in UTC. By default, 30 days ago.")


def statement(
    name: Annotated[str, typer.Argument(metavar="CONNECTION")],
    since: Annotated[datetime | None, Since] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Compare a provider's own records with the ledger. Exits 1 if they differ."""
    startup.open_database()
    from console.statements.making import KINDS, default_since, start_of
    from engine import api
    from engine.core.money import format_spend
    from engine.core.values import shown, suggestion
    from engine.models import Connection

    connection, day = Connection.objects.filter(name=name).first(), since.date() if since else default_since()
    if connection is None:
        advice = suggestion(name, Connection.objects.values_list("name", flat=True))
        raise Invalid(f"There is no connection {shown(name)}.{advice}")
    made = api.make_statement(connection, start_of(day))
    if as_json:
        print(json.dumps({"since": day.isoformat(), **made.to_json()}, indent=2))
    else:
        print(f"{name} since {day}: {made.matched:,} matched" + (f", {made.open:,} under way" if made.open else ""))
        for kind, entries in made.differences.items():
            print(f"\n{KINDS[kind]}: {len(entries):,}")
            for entry in entries:
                spend = (entry["provider"] or entry["ledger"])["spend"]
                about = (entry["id"] or entry["effect"], entry["at"], entry["recipient"], spend and format_spend(spend))
                run = f" (run {entry['run']})" if entry["run"] else ""
                print(harmless(f"  {'  '.join(filter(None, about))}  {entry['text']}{run}".replace("\n", " ")))
    if any(made.differences.values()):
        raise typer.Exit(FAILED)
