"""`planpin demo`"""

import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from console.config.environment import DEFAULT_PORT
from console.config.startup import open_database, start_django
from console.process.shutdown import stop_on_signals
from engine.core.errors import PlanpinError

WELCOME = """
Planpin's demo is at {url}

It is practice: no real money moves and no mail leaves. A run that was approved as one $50 charge
has found 10,000 and is waiting for you. Ctrl-C stops the demo and deletes its data.

To put a script under a pin, run this in another terminal:

  {command}
"""


def demo(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help=f"By default {DEFAULT_PORT}, or any free one.")
    ] = None,
) -> None:
    """Try Planpin with practice money and sample accounts."""
    from console.demo.world import practice_world
    from console.process import server

    stop_on_signals()
    # Loopback only: whoever reaches the demo can sign in as its admin.
    try:
        listener = server.listen("127.0.0.1", DEFAULT_PORT if port is None else port)
    except PlanpinError:
        if port is not None:
            raise
        listener = server.listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print("Setting up the demo...", file=sys.stderr)

    with practice_world(url) as world:
        start_django("console.demo.settings")
        from console.demo import fence, script, seed
        from console.process.worker import working

        fence.fence_sockets({urlsplit(world.provider.url).port or 0, world.mailbox.port})
        open_database()
        seed.seed(world)
        command = script.prepare_script(world)
        fence.fence_records()
        with working():
            print(WELCOME.format(url=url, command=command), flush=True)
            server.serve_until_stopped(listener)
