"""The demo's script: payments for it to refund, and the command that runs it under a pin."""

import shlex
import shutil
import sys
from pathlib import Path

from django.conf import settings

from console.accounts.tokens import issue_token
from console.demo.world import World
from console.models.accounts import User

SCRIPT = Path(__file__).parent / "examples" / "refund_outage.py"
PAYMENTS = 40


def prepare_script(world: World) -> str:
    """Make the payments and a token for the author. Return the command, for a POSIX shell."""
    for number in range(1, PAYMENTS + 1):
        world.provider.add_payment(f"pi_outage_{number:02}", (45_00, 120_00, 499_00)[number % 3])
    token = issue_token(User.objects.get(username="author"), "The demo's script")
    planpin = shutil.which("planpin", path=Path(sys.executable).parent) or "planpin"
    words = [planpin, "exec", "--rehearse", "stripe", "--", sys.executable, str(SCRIPT)]
    return f"PLANPIN_URL={settings.PLANPIN_URL} PLANPIN_TOKEN={token} {shlex.join(words)}"
