"""`planpin key`"""

import os

import typer

from console.config.environment import home
from console.config.startup import open_database
from engine.core.errors import PlanpinError

app = typer.Typer(help="Show and rotate the keys that sign pins.", no_args_is_help=True)


@app.command()
def show() -> None:
    """Print every public signing key, as one PEM file."""
    open_database()
    from engine import api

    print(api.public_keys_pem().strip())


@app.command()
def rotate() -> None:
    """Sign new pins with a new key. Old pins still verify."""
    open_database()
    from console.audit import trail
    from engine import api

    folder = home() / "keys"
    # Root can read the server's keys, but the server could not read a key of root's, and would sign nothing more.
    if os.name == "posix" and os.geteuid() == 0 and any(key.stat().st_uid for key in folder.glob("signing-*")):
        raise PlanpinError(f"Run this as the user who owns {folder}, or the server cannot read the new key.")
    key_id = api.rotate_key()
    trail.record(trail.COMMAND_LINE, "signing_key.rotated", key_id)
    print(f"The key {key_id} now signs. Take a backup, and copy the keys folder to Planpin's other machines.")
