"""The switch that stops all writes."""

from django.db import transaction

from console.audit import trail
from engine import api


@transaction.atomic
def set_writes_stopped(stopped: bool, *, by: str, reason: str = "") -> None:
    api.set_halted(stopped)
    facts = {"reason": reason} if reason else {}
    trail.record(by, "writes.stopped" if stopped else "writes.resumed", "This installation", **facts)
