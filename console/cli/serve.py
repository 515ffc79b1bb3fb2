"""The commands that keep running: `serve` and `worker`."""

import logging
import os
import sys
import threading
from contextlib import nullcontext
from typing import Annotated

import typer

from console.config.environment import DEFAULT_PORT, LOOPBACK_HOSTS, variable
from console.config.startup import await_database
from console.process.shutdown import stop_on_signals

log = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 for any free one.")]


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave the work to `planpin worker`.")] = False,
) -> None:
    """Run the console and a worker."""
    from console.process import server

    stop_on_signals()
    listener = server.listen(host, port)
    if not variable("PLANPIN_URL"):
        os.environ["PLANPIN_URL"] = f"http://{'[::1]' if host == '::1' else '127.0.0.1'}:{listener.getsockname()[1]}"
        if host not in LOOPBACK_HOSTS:
            print("Set PLANPIN_URL to the address that people use: no other host name is served.", file=sys.stderr)
    await_database()

    from django.conf import settings
    from django.db import connection

    from console.accounts.setup import setup_link
    from console.process.worker import working

    link = setup_link()
    connection.close()
    with nullcontext() if no_worker else working():
        print(f"Planpin is at {settings.PLANPIN_URL}, with its data in {settings.PLANPIN_HOME}", flush=True)
        if link:
            print(f"There is no admin yet. This link makes one, and works once:\n\n  {link}\n", flush=True)
        server.serve_until_stopped(listener)


def worker(
    concurrency: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many runs at a time.")] = 8,
) -> None:
    """Run a Celery worker that also sweeps the database."""
    stop_on_signals()
    await_database()

    from django.conf import settings
    from django.db import connection

    from console.process.wakeups import Publisher
    from console.process.worker import working

    connection.close()
    with working(concurrency, Publisher().wake if settings.CELERY_BROKER_URL else None) as pool:
        if not settings.CELERY_BROKER_URL:
            log.info("The worker has started. With no CELERY_BROKER_URL it finds runs by its sweep alone.")
            threading.Event().wait()

        from console.process.consumer import consume

        log.info("The worker has started.")
        raise typer.Exit(consume(pool, concurrency))
