"""Verify a receipt with nothing but public keys, a line at a time. docs/receipts.md has the format."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from engine.core.data import Json
from engine.core.errors import Invalid
from engine.sealing.canonical import canonical
from engine.sealing.chain import event_hash
from engine.sealing.replay import Replay, Unsound
from engine.sealing.signatures import Signed, is_genuine, key_id

FORMAT = 1

_PEM_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


@dataclass(frozen=True)
class Verified:
    run: str
    state: str
    pins: int
    events: int
    succeeded: int
    spent: Mapping[str, int]
    unsettled: int
    approvers: tuple[str, ...]
    forced: tuple[str, ...]


def read_public_keys(pem: bytes) -> dict[str, Ed25519PublicKey]:
    try:
        found = [load_pem_public_key(block) for block in _PEM_BLOCK.findall(pem)]
    except (ValueError, UnsupportedAlgorithm):
        raise Invalid("The key file is damaged.") from None
    keys = {key_id(key): key for key in found if isinstance(key, Ed25519PublicKey)}
    if not keys:
        raise Invalid("The key file holds no Ed25519 public key. `planpin key show` prints the right one.")
    return keys


def verify(lines: Iterable[bytes], keys: Mapping[str, Ed25519PublicKey]) -> Verified:
    """Verify a receipt. Raise `Unsound`, which names the first line at fault."""
    reading, number = _Reading(keys), 0
    try:
        for number, line in enumerate(lines, 1):
            reading.read(number, line.rstrip(b"\r\n"))
    except Unsound as fault:
        raise Unsound(f"line {number}: {fault}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unsound(f"line {number}: it is not a line of a receipt") from None
    if reading.verified is None:
        raise Unsound(f"after line {number}: the signed closing line is missing, so the receipt has been cut short")
    return reading.verified


class _Reading:
    def __init__(self, keys: Mapping[str, Ed25519PublicKey]) -> None:
        self._keys, self._content, self._replay = keys, hashlib.sha256(), Replay()
        self._run, self._head, self._events = "", "", 0
        self._pins: list[str] = []
        self._announced: Json | None = None  # a pin whose event must come next
        self._approvers: dict[str, None] = {}
        self._forced: list[str] = []
        self.verified: Verified | None = None

    def read(self, number: int, line: bytes) -> None:
        if self.verified:
            if line:
                raise Unsound("something follows the closing line")
            return
        record = json.loads(line)
        kind = record["line"]
        if (kind == "header") != (number == 1):
            raise Unsound("a receipt has one header, on its first line")
        if self._announced and (kind, record.get("kind")) != ("event", "pin.sealed"):
            raise Unsound("the pin before this line has no event in the chain")
        if kind == "closing":
            self._close(record, line, number)
        else:
            {"header": self._header, "pin": self._pin, "event": self._event}[kind](record)
            self._content.update(line + b"\n")

    def _header(self, record: Json) -> None:
        if record["format"] != FORMAT:
            raise Unsound(f"this is format {record['format']!r}, and this version of Planpin reads format {FORMAT}")
        self._run = record["run"]

    def _signed(self, record: Json, kind: str) -> Json:
        signed = Signed(*(record[field] for field in Signed._fields))
        if signed.key_id not in self._keys:
            raise Unsound(f"it is signed with the key {signed.key_id!r}, which is not in the key file")
        if not is_genuine(signed, self._keys[signed.key_id]):
            raise Unsound("it does not match its signature")
        if (signed.document["type"], signed.document["run"]) != (kind, self._run):
            raise Unsound("it was signed for something else")
        return signed.document

    def _pin(self, record: Json) -> None:
        pin = self._signed(record, "pin")
        if (pin["number"], pin["previous"]) != (len(self._pins) + 1, self._pins[-1] if self._pins else None):
            raise Unsound(f"pin {pin['number']} does not follow the pin before it")
        if pin["chain_head"] != self._head:
            raise Unsound(f"pin {pin['number']} was sealed after other events than those before it")
        self._pins.append(record["digest"])
        self._approvers |= dict.fromkeys(approval["name"] for approval in pin["approvals"])
        self._announced = pin

    def _event(self, record: Json) -> None:
        self._events += 1
        kind, at, data = record["kind"], record["at"], record["data"]
        if record["number"] != self._events:
            raise Unsound(f"event {self._events} should be here, not event {record['number']!r}")
        self._head = event_hash(self._run, self._events, self._head, kind, at, data)
        if record["hash"] != self._head:
            raise Unsound(f"event {self._events} does not match its hash")
        if kind == "pin.sealed":
            if self._announced is None or data["digest"] != self._pins[-1]:
                raise Unsound(f"pin {data['number']} is missing")
            self._replay.adopt(self._announced)
            self._announced = None
        elif kind == "effects.moved":
            self._replay.apply(at, data)
        elif kind == "node.ended" and data["forced"]:
            self._forced.append(data["node"])

    def _close(self, record: Json, line: bytes, number: int) -> None:
        closing, replay = self._signed(record, "receipt"), self._replay
        if canonical({key: record[key] for key in ("line", *Signed._fields)}) != line:
            raise Unsound("the closing line has been rewritten")
        if (closing["events"], closing["chain_head"]) != (self._events, self._head):
            raise Unsound(f"it closes a chain of {closing['events']} events, which is not the {self._events} above it")
        if (closing["lines"], closing["content"]) != (number - 1, self._content.hexdigest()):
            raise Unsound("the lines above it are not those that were signed")
        replay.check_totals()
        self.verified = Verified(
            run=self._run,
            state=closing["state"],
            pins=len(self._pins),
            events=self._events,
            succeeded=replay.succeeded,
            spent=dict(+replay.spent),
            unsettled=replay.unsettled,
            approvers=tuple(self._approvers),
            forced=tuple(self._forced),
        )
