"""`planpin user`"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from console.config.startup import open_database
from engine.core.errors import PlanpinError

if TYPE_CHECKING:
    from console.models.accounts import User

app = typer.Typer(help="Add people, and get them back into their accounts.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The username.")]
TOKEN_NAME = "command line"


@app.command()
def add(
    name: Name,
    email: Annotated[str, typer.Option(metavar="ADDRESS", help="Where requests are mailed.")],
    roles: Annotated[list[str], typer.Option("--role", metavar="ROLE", help="viewer, author, approver or admin.")],
    token: Annotated[bool, typer.Option("--token", help="Print an API token, alone, on standard output.")] = False,
) -> None:
    """Add a person. Repeat --role for each role."""
    open_database()
    from console.accounts import people, tokens

    user = people.add_user(name, email, roles)
    print(f"Added {name}. This link lets them choose a password:\n  {people.password_link(user)}", file=sys.stderr)
    if token:
        print(tokens.issue_token(user, TOKEN_NAME))


@app.command("list")
def list_() -> None:
    """List people and their roles."""
    open_database()
    from console.models.accounts import User

    for user in User.objects.all():
        print(user.username, user.email, ",".join(sorted(user.roles)) if user.is_active else "inactive", sep="\t")


@app.command()
def token(
    name: Name,
    scope: Annotated[
        list[str] | None, typer.Option("--scope", metavar="SCOPE", help="Narrow it to read, submit, save or decide.")
    ] = None,
    workflow: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A saved workflow that it may start, and no other.")
    ] = None,
    expires: Annotated[int | None, typer.Option(metavar="DAYS", help="How long it lasts.")] = None,
) -> None:
    """Print a new API token for a person. Repeat --scope and --workflow for each."""
    user = _find_active(name)
    from console.accounts import tokens

    print(tokens.issue_token(user, TOKEN_NAME, scopes=scope or (), workflows=workflow or (), days=expires))


@app.command()
def link(name: Name) -> None:
    """Print a link with which a person chooses a new password."""
    user = _find_active(name)
    from console.accounts import people
    from console.audit import trail

    trail.record(trail.COMMAND_LINE, "password_link.printed", user.username)
    print(people.password_link(user))


@app.command()
def email(name: Name, address: Annotated[str, typer.Argument(metavar="ADDRESS")]) -> None:
    """Change a person's e-mail address."""
    user = _find(name)
    from console.accounts import people

    people.change_email(user, address)
    print(f"Mail for {name} now goes to {user.email}.")


@app.command()
def reset_factors(name: Name) -> None:
    """Remove the second factors of a person who has lost them."""
    user = _find(name)
    from console.accounts import people

    people.remove_second_factors(user)
    print(f"{name} now has no second factor, and is signed out everywhere.")


@app.command()
def reset_sign_on(name: Name) -> None:
    """Free a person's account from its single sign-on identity, so that another can be linked."""
    user = _find(name)
    from console.accounts import people

    people.unlink_sign_on(user)
    print(f"{name} is now linked to no identity, and is signed out everywhere.")


def _find_active(name: str) -> "User":
    user = _find(name)
    if not user.is_active:
        raise PlanpinError(f"{user} is not active. An admin can turn them on in the admin panel.")
    return user


def _find(name: str) -> "User":
    open_database()
    from console.models.accounts import User

    try:
        return User.objects.get(username__iexact=name)
    except User.DoesNotExist:
        raise PlanpinError(f'There is no user named "{name}". `planpin user list` names them all.') from None
