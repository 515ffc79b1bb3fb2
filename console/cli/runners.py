"""`planpin runner`"""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from console.config.startup import open_database
from engine.core.errors import Conflict, Invalid

app = typer.Typer(help="Register programs that may work on tasks.", no_args_is_help=True)


@app.command()
def add(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What task nodes call it.")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    env: Annotated[list[str] | None, typer.Option(metavar="VAR", help="A variable that it may see.")] = None,
    action_class: Annotated[
        str, typer.Option("--class", metavar="CLASS", help="read, reversible, compensable or irreversible.")
    ] = "irreversible",
    timeout: Annotated[int | None, typer.Option(min=1, metavar="SECONDS", help="The limit for one attempt.")] = None,
    trusted: Annotated[bool, typer.Option("--trusted", help="Start it unconfined.")] = False,
) -> None:
    """Register a runner."""
    open_database()
    from console.audit import trail
    from console.models.validation import check_model
    from console.operations.catalog import full_command
    from engine import api
    from engine.models import Runner

    if Runner.objects.filter(name=name).exists():
        raise Conflict(f'There is already a runner named "{name}".')
    command = full_command(command, Path())
    runner = Runner(name=name, command=command, environment=env or [], action_class=action_class, trusted=trusted)
    runner.timeout_s = timeout or runner.timeout_s
    check_model(runner)
    trail.save(runner, by=trail.COMMAND_LINE)
    print(f"Added the runner {name}.")
    try:
        if not trusted:
            api.describe_confinement()
    except api.CannotConfine as cause:
        print(f"{cause} It will not start here until you run `planpin runner trust {name}`.", file=sys.stderr)


@app.command()
def trust(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    revoke: Annotated[bool, typer.Option("--revoke", help="Confine it again.")] = False,
) -> None:
    """Let a runner start unconfined, as one that changes user or starts a container must."""
    open_database()
    from console.audit import trail
    from engine.models import Runner

    runner = Runner.objects.filter(name=name).first()
    if runner is None:
        raise Invalid(f'There is no runner named "{name}".')
    runner.trusted = not revoke
    trail.save(runner, by=trail.COMMAND_LINE)
    print(f"The runner {name} is {'confined' if revoke else 'trusted'}.")


@app.command("list")
def list_() -> None:
    """List runners."""
    open_database()
    from engine.models import Runner

    for runner in Runner.objects.order_by("name"):
        confinement = "trusted" if runner.trusted else "confined"
        print(runner.name, runner.action_class, shlex.join(runner.command), confinement, sep="\t")
