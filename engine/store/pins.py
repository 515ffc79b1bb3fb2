"""Read and verify a run's latest pin."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from engine.core.data import Json
from engine.core.errors import BrokenSeal, Conflict
from engine.core.rates import Rates
from engine.models import Pin, Run
from engine.planning.allowances import Allowance
from engine.sealing.signatures import Signed
from engine.store import keys
from engine.store.rows import Prepared

_latest_pin = Prepared(lambda run_id: Pin.objects.filter(run=run_id).order_by("-number")[:1])


@dataclass(frozen=True)
class VerifiedPin:
    """A pin whose signature has been checked. Workers take their ceilings from this, and from no row."""

    document: Json

    @property
    def number(self) -> int:
        return int(self.document["number"])

    @cached_property
    def expires_at(self) -> datetime:
        return datetime.fromisoformat(self.document["expires_at"])

    @cached_property
    def not_before(self) -> datetime | None:
        return datetime.fromisoformat(self.document["not_before"]) if "not_before" in self.document else None

    def is_early(self, now: datetime) -> bool:
        """Whether the start time that people set is still to come."""
        return self.not_before is not None and now < self.not_before

    @cached_property
    def issued_at(self) -> datetime:
        return datetime.fromisoformat(self.document["issued_at"])

    @cached_property
    def rates(self) -> Rates:
        return Rates(**self.document.get("rates", {}))

    @cached_property
    def allowances(self) -> dict[str, Allowance]:
        return {node: Allowance.from_json(stated) for node, stated in self.document["allowances"].items()}

    def allowance(self, node: str) -> Allowance:
        return self.allowances.get(node) or Allowance()

    @property
    def subject(self) -> Json:
        """What an amendment carries over unless it says otherwise."""
        carried = ("workflow", "inputs", "plan", "actions", "connections", "max_spend", "budgets", "standing")
        return {key: self.document[key] for key in (*carried, *self.document.keys() & {"not_before"})}


def pin_json(pin: Pin) -> Json:
    return {"number": pin.number, **_signed(pin)._asdict()}


def _signed(pin: Pin) -> Signed:
    return Signed(pin.document, pin.digest, pin.key_id, pin.signature)


def verified_pin(run: Run) -> VerifiedPin:
    try:
        pin = next(iter(_latest_pin(run.id)), None)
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
    """Turn a broken seal into the refusal of a command. A worker that meets one fails the run instead."""
    try:
        yield
    except BrokenSeal as broken:
        raise Conflict(f"The seal is broken: {broken}. {advice}".strip()) from None
