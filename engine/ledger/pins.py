"""Seal a run's next pin."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from engine.core.data import Json
from engine.core.rates import Rates
from engine.ledger.runs import append_event
from engine.models import Installation, Pin, Run
from engine.planning.allowances import Allowance
from engine.sealing.canonical import timestamp
from engine.store import keys

FORMAT = 1


class Approver(NamedTuple):
    name: str
    at: datetime
    via: str

    def to_json(self) -> Json:
        return {"name": self.name, "at": timestamp(self.at), "via": self.via}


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
    """Sign and store the run's next pin. `hold` is the digest of what the approvers saw."""
    installation, last, now = Installation.get(), run.pins.last(), timezone.now()
    number = last.number + 1 if last else 1
    start = max(now, datetime.fromisoformat(subject["not_before"])) if "not_before" in subject else now
    expires_at = start + timedelta(hours=installation.pin_lifetime_hours)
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
        "rates": Rates(installation.base_currency, installation.rates).to_json(),
        "issued_at": timestamp(now),
        "expires_at": timestamp(expires_at),
    }
    pin = Pin.objects.create(run=run, number=number, **keys.sign(document)._asdict())
    append_event(run, "pin.sealed", number=pin.number, digest=pin.digest)
