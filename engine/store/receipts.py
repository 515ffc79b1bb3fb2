"""A run's pins, decisions and events as one file that can be verified offline. docs/receipts.md has the format."""

import hashlib
from collections.abc import Iterator

from django.utils import timezone

from engine.core.data import Json, dumps
from engine.models import Run
from engine.sealing.canonical import canonical, timestamp
from engine.sealing.verifier import FORMAT
from engine.store import keys
from engine.store.pins import pin_json

_EVENTS_AT_A_TIME = 500


def receipt_lines(run: Run) -> Iterator[str]:
    """Yield a receipt of the run as it stands at the first line, so a run under way has a receipt too."""
    run = Run.objects.get(pk=run.pk)
    content, count = hashlib.sha256(), 0
    for record in _records(run):
        line = dumps(record) + "\n"
        content.update(line.encode())
        count += 1
        yield line
    closing = {
        "type": "receipt",
        "run": str(run.id),
        "state": str(run.state),
        "lines": count,
        "content": content.hexdigest(),
        "events": run.event_count,
        "chain_head": run.chain_head,
        "issued_at": timestamp(timezone.now()),
    }
    yield canonical({"line": "closing", **keys.sign(closing)._asdict()}).decode() + "\n"


def _records(run: Run) -> Iterator[Json]:
    yield {"line": "header", "format": FORMAT, "run": str(run.id)}
    pins = {pin.number: pin for pin in run.pins.all()}
    for start in range(1, run.event_count + 1, _EVENTS_AT_A_TIME):
        last = min(start + _EVENTS_AT_A_TIME - 1, run.event_count)
        for event in run.events.filter(number__range=(start, last)).order_by("number"):
            if event.kind == "pin.sealed" and (pin := pins.get(event.data["number"])):
                yield {"line": "pin", **pin_json(pin)}
            yield {
                "line": "event",
                "number": event.number,
                "kind": event.kind,
                "at": timestamp(event.at),
                "data": event.data,
                "hash": event.hash,
            }
