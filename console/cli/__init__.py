"""The `planpin` command. Each command imports what it needs as it runs, so that `--help` and `plan` start quickly."""

import sys
from typing import Annotated

import typer

from console.cli import (
    configuration,
    connections,
    demo,
    keys,
    mcp,
    operations,
    people,
    plan,
    runners,
    serve,
    statement,
    submit,
    verify,
)
from console.cli.exec import exec_program
from console.cli.failures import explain
from console.config.environment import variable

app = typer.Typer(
    name="planpin",
    help="Plan, approve, pin, run. What runs is never more than what was approved.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(serve.serve)
app.command()(serve.worker)
app.command()(plan.plan)
app.command()(submit.submit)
app.command("exec", context_settings={"allow_interspersed_args": False})(exec_program)
app.command()(plan.schema)
app.command()(mcp.mcp)
app.command()(verify.verify)
app.command()(configuration.apply)
app.command()(configuration.export)
app.command()(statement.statement)
app.command()(operations.doctor)
app.command()(operations.backup)
app.command()(operations.restore)
app.command()(operations.erase)
app.add_typer(people.app, name="user")
app.add_typer(connections.app, name="connection")
app.add_typer(runners.app, name="runner")
app.add_typer(keys.app, name="key")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("planpin"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="planpin")
    except Exception as error:
        if variable("PLANPIN_TRACEBACK"):
            raise
        status, text = explain(error)
        print(text, file=sys.stderr)
        sys.exit(status)
