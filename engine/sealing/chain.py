"""The hash chain of a run's events. Each names the one before it, so none can be changed or dropped unnoticed."""

from engine.core.data import Json
from engine.sealing.canonical import digest


def event_hash(run: str, number: int, previous: str, kind: str, at: str, data: Json) -> str:
    """Hash one event. `number` counts from 1, and the first event's `previous` is empty."""
    return digest({"run": run, "number": number, "previous": previous, "kind": kind, "at": at, "data": data})
