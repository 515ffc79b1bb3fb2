"""`planpin connection`"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from console.cli.failures import harmless
from console.config.startup import open_database
from engine.core.errors import Invalid, PlanpinError

if TYPE_CHECKING:
    from engine.models import Connection

app = typer.Typer(help="Add and test the outside systems that workflows may call.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="What workflows call it.")]


@app.command()
def add(
    name: Name,
    provider: Annotated[str, typer.Option(metavar="NAME", help="Such as stripe, http, sql, email, openai or mcp.")],
    base_url: Annotated[str, typer.Option(metavar="URL", help="Its address.")],
    secret_env: Annotated[str, typer.Option(metavar="VAR", help="The variable that holds its secret.")] = "",
    secret_stdin: Annotated[
        bool, typer.Option("--secret-stdin", help="Read the secret from standard input, and store it encrypted.")
    ] = False,
    proxy_password_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="Holds its proxy's password.")
    ] = None,
    client_certificate: Annotated[
        list[Path] | None,
        typer.Option(
            exists=True, dir_okay=False, metavar="FILE", help="Its certificate and key as PEM. Repeat it for two files."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(min=0, metavar="N", help="Calls a second over all workers; 0 for no limit.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, metavar="N", help="The most calls in flight.")] = None,
    options: Annotated[str, typer.Option(metavar="JSON", help="The provider's settings, as an object.")] = "{}",
    team: Annotated[str, typer.Option(metavar="NAME", help="The team that alone may use it.")] = "",
) -> None:
    """Add a connection."""
    secret = _read_secret() if secret_stdin else ""
    open_database()
    from console.audit import trail
    from console.operations.connections import add_connection
    from console.operations.tools import has_tools
    from engine.actions.credentials import Credentials
    from engine.workflow.reader import read_json

    if secret_env and (proxy_password_file or client_certificate):
        parts = '{"secret": …, "proxy_password": …, "client_certificate": …}'
        raise Invalid(f"With --secret-env, the variable holds every secret, as {parts}. Or use --secret-stdin.")
    password = _text_of(proxy_password_file) if proxy_password_file else ""
    secret = Credentials(secret, password, "\n".join(map(_text_of, client_certificate or ()))).packed()
    settings = read_json(os.fsencode(options), "--options", 1024 * 1024)
    if not isinstance(settings, dict):
        raise Invalid("--options must be a JSON object.")

    connection = add_connection(
        name,
        provider,
        base_url,
        by=trail.COMMAND_LINE,
        secret=secret,
        secret_env=secret_env,
        rate=rate,
        concurrency=concurrency,
        options=settings,
        team=team,
    )
    print(f"Added the connection {name}.")
    if secret_env and not os.environ.get(secret_env):
        print("Its secret's variable is not set here. The server and every worker need it.", file=sys.stderr)
    if has_tools(connection.provider):
        try:
            refresh(name)
        except PlanpinError as error:
            print(harmless(f"{error} Once that is mended, run `planpin connection refresh {name}`."), file=sys.stderr)


def _read_secret() -> str:
    secret: str = typer.prompt("Secret", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
    if not secret.strip():
        raise Invalid("--secret-stdin: standard input is empty.")
    return secret.strip()


def _text_of(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig").strip()
    except UnicodeError:
        raise Invalid(f"{path} is not UTF-8 text. A certificate must be PEM, not DER or PKCS #12.") from None
    if not text:
        raise Invalid(f"{path} is empty.")
    return text


@app.command("list")
def list_() -> None:
    """List connections, without their secrets."""
    open_database()
    from engine.models import Connection

    for connection in Connection.objects.all():
        print(connection.name, connection.provider, harmless(connection.base_url), sep="\t")


@app.command()
def test(name: Name) -> None:
    """Try a connection, writing nothing."""
    open_database()
    from console.operations.connections import probe

    works, sentence = probe(_named(name))
    if not works:
        raise PlanpinError(sentence)
    print(harmless(sentence))


@app.command()
def refresh(name: Name) -> None:
    """Read an MCP server's tools again, and accept them as they now are."""
    open_database()
    from console.audit import trail
    from console.operations.tools import refresh_tools

    print(harmless("\n".join(refresh_tools(_named(name), by=trail.COMMAND_LINE))))


def _named(name: str) -> "Connection":
    from engine.models import Connection

    connection = Connection.objects.filter(name=name).first()
    if connection is None:
        raise PlanpinError(f'There is no connection named "{name}". `planpin connection list` names them all.')
    return connection
