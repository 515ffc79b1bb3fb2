"""Sealing a run's next pin, and reading back its latest."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from django.utils import timezone

from engine.core.data import Json
from engine.core.errors import BrokenSeal, Conflict
from engine.ledger.runs import append_event
from engine.models import Installation, Pin, Run
from engine.planning.allowances import Allowance
from engine.sealing.canonical import timestamp
from engine.sealing.signatures import Signed
from engine.store import keys

FORMAT = 1


class Approver(NamedTuple):
    name: str
    at: datetime
    via: str

    def to_json(self) -> Json:
        return {"name": self.name, "at": timestamp(self.at), "via": self.via}


@dataclass(frozen=True)
class VerifiedPin:
    """Workers take their ceilings from this, and from no row."""

    document: Json

    @property
    def number(self) -> int:
        return int(self.document["number"])

    @cached_property
    def expires_at(self) -> datetime:
        return datetime.fromisoformat(self.document["expires_at"])

    @cached_property
    def allowances(self) -> dict[str, Allowance]:
        return {node: Allowance.from_json(stated) for node, stated in self.document["allowances"].items()}

    def allowance(self, node: str) -> Allowance:
        return self.allowances.get(node, Allowance())

    @property
    def subject(self) -> Json:
        """What an amendment carries over unless it says otherwise."""
        carried = ("workflow", "inputs", "plan", "actions", "connections", "max_spend", "budgets", "standing")
        return {key: self.document[key] for key in carried}


def pin_json(pin: Pin) -> Json:
    return {"number": pin.number, **_signed(pin)._asdict()}


def _signed(pin: Pin) -> Signed:
    return Signed(pin.document, pin.digest, pin.key_id, pin.signature)


def verified_pin(run: Run) -> VerifiedPin:
    try:
        pin = run.pins.last()
    except ValueError:
        raise BrokenSeal("its pin cannot be read") from None
    if pin is None:
        raise BrokenSeal("it has no pin")
    if not keys.is_genuine(_signed(pin)):
        raise BrokenSeal(f"pin {pin.number} does not match its signature")
    if [pin.document.get(key) for key in ("type", "run", "number")] != ["pin", str(run.id), pin.number]:
        raise BrokenSeal(f"pin {pin.number} was signed for something else")
    return VerifiedPin(pin.document)


@contextmanager
def refusing_a_broken_seal(advice: str = "") -> Iterator[None]:
    """For what a person asks. A worker that meets a broken seal fails the run instead."""
    try:
        yield
    except BrokenSeal as broken:
        raise Conflict(f"The seal is broken: {broken}. {advice}".strip()) from None


def seal_pin(
    run: Run,
    subject: Json,
    allowances: Mapping[str, Allowance],
    *,
    basis: str,
    approvals: Sequence[Json] = (),
    hold: str | None = None,
    rule: str | None = None,
) -> None:
    """The caller holds the run's lock. `hold` is the digest of what the approvers saw."""
    installation, last, now = Installation.get(), run.pins.last(), timezone.now()
    number = last.number + 1 if last else 1
    expires_at = now + timedelta(hours=installation.pin_lifetime_hours)
    if subject["standing"] and run.standing:
        expires_at = min(expires_at, run.standing.expires_at)
    document = subject | {
        "type": "pin",
        "format": FORMAT,
        "run": str(run.id),
        "number": number,
        "previous": last.digest if last else None,
        "chain_head": run.chain_head,
        "submitter": run.submitter,
        "allowances": {node: allowance.to_json() for node, allowance in allowances.items()},
        "basis": basis,
        "approvals": list(approvals),
        "hold": hold,
        "rule": rule,
        "solo": installation.solo,
        "issued_at": timestamp(now),
        "expires_at": timestamp(expires_at),
    }
    pin = Pin.objects.create(run=run, number=number, **keys.sign(document)._asdict())
    append_event(run, "pin.sealed", number=pin.number, digest=pin.digest)
