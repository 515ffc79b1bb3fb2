"""`planpin apply` and `planpin export`"""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from console.cli.failures import harmless
from console.cli.inputs import read_file
from console.config.startup import open_database
from engine.core.errors import Invalid, Problem


def apply(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The configuration, in YAML or JSON.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check it and show the changes, making none.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove what the file's sections leave out.")] = False,
) -> None:
    """Set teams, connections, rules, budgets and the rest from a file, all or nothing."""
    from console.configuration.files import LIMIT_BYTES, Source

    try:
        source = Source(file, read_file(file, LIMIT_BYTES))
        open_database()
        from console.configuration import applying

        changes = applying.apply(source, warn=_warn, prune=prune, dry_run=dry_run)
    except Invalid as error:
        raise Invalid([*error.problems, Problem("", "Nothing was changed.")]) from None
    for change in changes:
        print(harmless("\n".join(change.lines())), end="\n\n")
    counts = ", ".join(f"{count:,} to {verb}" for verb, count in Counter(change.verb for change in changes).items())
    if not changes:
        print("Nothing to change.")
    else:
        print(f"A dry run, so nothing was changed: {counts}." if dry_run else f"Applied: {counts}.")


def _warn(sentence: str) -> None:
    print(harmless(sentence), file=sys.stderr)


def export() -> None:
    """Print the configuration, without secrets, as `apply` reads it."""
    open_database()
    from console.configuration import applying
    from console.configuration.files import LIMIT_BYTES, to_yaml

    data = to_yaml(applying.export()).encode()
    sys.stdout.buffer.write(data)  # UTF-8 whatever the terminal's encoding, since it is meant for a file
    if len(data) > LIMIT_BYTES:
        print(f"This is over the {LIMIT_BYTES >> 20} MB that `apply` reads. Split it into files.", file=sys.stderr)
