"""Replay a receipt's moves against its pins, to see that the effects stayed within them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from engine.core import limits
from engine.core.data import Json
from engine.core.sizes import ceiling_in
from engine.planning.allowances import Allowance

_RESERVED = ("sending", "settling", "unknown")


class Unsound(Exception):
    """The receipt proves nothing, or proves that a pin was exceeded."""


@dataclass
class _Node:
    count: int = 0
    spend: Counter[str] = field(default_factory=Counter)
    reserved: dict[tuple[int, int], tuple[int, int, str]] = field(default_factory=dict)
    succeeded: bytearray = field(default_factory=bytearray)  # a flag for each place in its list

    def add(self, count: int, amount: int, currency: str, sign: int = 1) -> None:
        self.count += sign * count
        self.spend[currency] += sign * amount


class Replay:
    """Replays a receipt's moves. Its memory grows with the calls open at once, and by one byte for each item."""

    def __init__(self) -> None:
        self.pin: Json | None = None
        self.succeeded, self.spent = 0, Counter[str]()
        self._allowances: dict[str, Allowance] = {}
        self._nodes = defaultdict[str, _Node](_Node)

    @property
    def unsettled(self) -> int:
        return sum(len(node.reserved) for node in self._nodes.values())

    def adopt(self, pin: Json) -> None:
        self.pin = pin
        self._allowances = {name: Allowance.from_json(stated) for name, stated in pin["allowances"].items()}

    def apply(self, at: str, data: Json) -> None:
        """Apply one event's moves. Results come before the claims that they make room for."""
        name, node = data["node"], self._nodes[data["node"]]
        for state in sorted(data["moves"], key=lambda state: state == "sending"):
            for index, generation, count, amount, currency in data["moves"][state]:
                if not 0 <= index < limits.NODE_ITEMS or min(count, amount) < 0:
                    raise Unsound(f'node "{name}" has a move that no run could make')
                if state == "bounced":
                    self._bounce(name, index, count, amount, currency)
                held = node.reserved.pop((index, generation), None)
                if held:
                    node.add(*held, sign=-1)
                if state not in (*_RESERVED, "succeeded"):
                    continue
                if node.succeeded[index : index + 1] == b"\1":
                    raise Unsound(f'item {index} of node "{name}" was sent again after it had succeeded')
                if not held and state != "sending":
                    raise Unsound(f'item {index} of node "{name}" is {state} without a reservation')
                node.add(count, amount, currency)
                if not held:
                    self._check_reservation(name, at, data["pin"], index, amount, currency)
                if state == "succeeded":
                    self._succeed(node, index, amount, currency)
                else:
                    node.reserved[index, generation] = (count, amount, currency)

    def _succeed(self, node: _Node, index: int, amount: int, currency: str) -> None:
        node.succeeded.extend(bytes(max(index + 1 - len(node.succeeded), 0)))
        node.succeeded[index] = 1
        self.succeeded += 1
        self.spent[currency] += amount

    def _bounce(self, name: str, index: int, count: int, amount: int, currency: str) -> None:
        node = self._nodes[name]
        if node.succeeded[index : index + 1] != b"\1":
            raise Unsound(f'item {index} of node "{name}" bounced without having succeeded')
        node.succeeded[index] = 0
        node.add(count, amount, currency, sign=-1)
        self.succeeded -= 1
        self.spent[currency] -= amount

    def _check_reservation(self, name: str, at: str, pin: int, index: int, amount: int, currency: str) -> None:
        where = f'item {index} of node "{name}"'
        if self.pin is None or pin != self.pin["number"]:
            raise Unsound(f"{where} was not sent under the latest pin")
        if at >= self.pin["expires_at"]:
            raise Unsound(f"{where} was sent after pin {pin} had expired")
        if at < self.pin.get("not_before", ""):
            raise Unsound(f"{where} was sent before the start time of pin {pin}")
        allowance = self._allowances.get(name, Allowance())
        if amount > allowance.amounts.get(index, amount):
            raise Unsound(f"{where} is above the amount that pin {pin} lowered it to")
        if not allowance.covers(index):
            raise Unsound(f"{where} is not among the items of pin {pin}")
        if amount and allowance.largest is not None and amount > allowance.largest.get(currency, 0):
            raise Unsound(f"{where} is above the largest amount of pin {pin}")
        if excess := self._excess(name, [currency] if amount else []):
            raise Unsound(f"{where} takes {excess}")

    def check_totals(self) -> None:
        """Check the final totals against the pins. Every reservation fitted, so an excess is a provider's doing."""
        for name, node in self._nodes.items():
            if excess := self._excess(name, list(+node.spend)):
                raise Unsound(f'the provider booked more than was priced, which takes node "{name}" and {excess}')

    def _excess(self, name: str, currencies: list[str]) -> str | None:
        node, allowed = self._nodes[name], self._allowances.get(name, Allowance()).size
        limit = self.pin["max_spend"] if self.pin else None
        if node.count > allowed.count:
            return f"its count to {node.count}, beyond the {allowed.count} of its pin"
        for code in currencies:
            if node.spend[code] > allowed.spend.get(code, 0):
                return f"its spend to {node.spend[code]} {code}, beyond the {allowed.spend.get(code, 0)} of its pin"
            total = sum(each.spend[code] for each in self._nodes.values())
            if limit is not None and total > (most := ceiling_in(code, limit)):
                return f"the run's spend to {total} {code}, beyond the workflow's limit of {most}"
        return None
