"""Keep the demo from reaching anything real, whatever is typed into its admin panel.

One guard refuses to store an outside address or a program. The other refuses the socket itself, which also
covers chat channels and plug-ins that have addresses of their own.
"""

import os
import sys
from collections.abc import Collection
from typing import Any

from django.db.models import Model
from django.db.models.signals import pre_save
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin

from engine.models import Connection, Module, Runner

LOOPBACK = "127.0.0.1"
NO_LOOKUP = (LOOPBACK, "0.0.0.0", None)  # waitress resolves its default address even when it is handed a socket


class PracticeOnly(Exception):
    """The demo refuses a change. It is raised inside the admin's transaction, so that nothing is kept."""


class OutOfBounds(ConnectionRefusedError):
    def __init__(self) -> None:
        super().__init__("The demo reaches only its own practice provider and mailbox.")


def fence_records() -> None:
    """Refuse from now on any connection unlike those stored already, and any new or changed program."""
    known = set(Connection.objects.values_list("provider", "base_url"))
    secrets = {"", *Connection.objects.values_list("encrypted_secret", flat=True)}

    def check(instance: Model, **_: object) -> None:
        if not isinstance(instance, Connection):
            raise PracticeOnly("A module or a runner is a program, and a program could reach a real provider.")
        if (instance.provider, instance.base_url) not in known:
            choices = "; ".join(f"{provider} at {address}" for provider, address in sorted(known))
            raise PracticeOnly(f"A connection in the demo can only be one of these: {choices}.")
        # A module's handler runs in a process of its own, and takes its address from the secret.
        if instance.encrypted_secret not in secrets or instance.secret_env:
            raise PracticeOnly("The demo takes no new secret.")

    for model in (Connection, Module, Runner):
        pre_save.connect(check, sender=model, weak=False)


def fence_sockets(ports: Collection[int]) -> None:
    """Refuse outside sockets for the rest of this process's life: Python cannot remove an audit hook."""

    def check(event: str, details: tuple[Any, ...]) -> None:
        if event == "socket.getaddrinfo" and details[0] not in NO_LOOKUP:
            raise OutOfBounds
        if event in ("socket.connect", "socket.sendto"):
            host, port = details[1][:2] if isinstance(details[1], tuple) else (None, None)
            # Windows makes its socket pairs by connecting to a loopback port of the process's own.
            if host != LOOPBACK or (port not in ports and os.name != "nt"):
                raise OutOfBounds

    sys.addaudithook(check)


class FenceMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, PracticeOnly):
            return render(request, "demo/refused.html", {"cause": error}, status=403)
        return None
