"""`planpin verify`"""

from pathlib import Path
from typing import Annotated

import typer

from console.cli.failures import harmless
from console.cli.inputs import read_file
from engine.core.errors import Invalid, PlanpinError


def verify(
    receipt: Annotated[Path, typer.Argument(metavar="RECEIPT", help="A run's receipt, as JSON Lines.")],
    key: Annotated[Path, typer.Option(metavar="PEM_FILE", help="The public keys, from `planpin key show`.")],
) -> None:
    """Check offline that a receipt is whole and within its pins."""
    from engine.core.money import format_spend
    from engine.sealing import verifier
    from engine.sealing.replay import Unsound

    keys = verifier.read_public_keys(read_file(key))
    try:
        with receipt.open("rb") as lines:
            found = verifier.verify(lines, keys)
    except OSError as error:
        raise Invalid(f"{receipt}: {error.strerror}.") from None
    except Unsound as fault:
        raise PlanpinError(f"{receipt}, {fault}.") from None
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
            print(harmless(f"  {name}: {fact}"))
