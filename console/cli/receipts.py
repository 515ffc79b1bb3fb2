"""`planpin verify` and `planpin erase`"""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from console.cli.inputs import read_file
from console.startup import open_database
from engine.errors import Invalid


def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT", help="A run's receipt, as JSON Lines.")],
    key: Annotated[Path, typer.Option(metavar="PEM_FILE", help="The public keys, from `planpin key show`.")],
) -> None:
    """Check offline that a receipt is whole and that its effects stayed within their pins."""
    from engine.planning.money import format_spend
    from engine.sealing import verifier
    from engine.sealing.replay import Unsound

    keys = verifier.read_public_keys(read_file(key))
    try:
        with receipt.open("rb") as lines:
            found = verifier.verify(lines, keys)
    except OSError as error:
        raise Invalid(f"{receipt}: {error.strerror}.") from None
    except Unsound as fault:
        typer.echo(f"{receipt}, {fault}.", err=True)
        raise typer.Exit(1) from None
    print(f"The receipt of run {found.run} is whole, and its effects stayed within their pins.")
    facts = {
        "State": found.state,
        "Pins": f"{found.pins:,}",
        "Events": f"{found.events:,}",
        "Approved by": ", ".join(found.approvers),
        "Writes that succeeded": f"{found.succeeded:,}",
        "Spent": format_spend(found.spent) if found.spent else "",
        "Writes not settled": f"{found.unsettled:,}" if found.unsettled else "",
        "Forced past their judge": ", ".join(found.forced),
    }
    for name, fact in facts.items():
        if fact:
            print(f"  {name}: {fact}")


def erase(
    older_than: Annotated[int, typer.Option(min=0, max=36_500, metavar="DAYS", help="Days since a run ended.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs, and erase nothing.")] = False,
) -> None:
    """Erase the inputs, arguments and results of old runs. Their receipts still verify."""
    open_database()
    from django.utils import timezone

    from console import audit
    from engine import api

    runs = list(api.erasable(timezone.now() - timedelta(days=older_than)).values_list("id", flat=True))
    if dry_run:
        print(f"Runs whose data would be erased: {len(runs):,}")
        return
    audit.record(audit.COMMAND_LINE, "runs.erased", f"older than {older_than} days", count=len(runs))
    for run_id in runs:
        api.erase(run_id, by=audit.COMMAND_LINE)
    print(f"Runs whose data was erased: {len(runs):,}")
