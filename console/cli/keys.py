"""`planpin key`"""

import typer

from console.startup import open_database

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
    from console import audit
    from engine import api

    key_id = api.rotate_key()
    audit.record(audit.COMMAND_LINE, "signing_key.rotated", key_id)
    print(f"The key {key_id} now signs. Take a backup, and copy the keys folder to Planpin's other machines.")
