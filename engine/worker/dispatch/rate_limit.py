"""A connection's rate, concurrency and pauses, shared by every run on every worker through one locked row."""

import json
import math
import time

from django.db import transaction

from engine.models import Connection, Installation, Pace
from engine.store import rows

# A call is claimed no further ahead of its turn than this, so that its send-by time is never at risk.
_HORIZON_S = 0.1
_MOST_REQUESTS = 4  # that one call is taken to make
_IDENTITY = ("provider", "base_url", "secret_env", "encrypted_secret")
_HALTED = f"EXISTS (SELECT 1 FROM {Installation._meta.db_table} WHERE halted)"
_STORED = ("paused_until", "next_call_at", "last_dispatcher", "lanes")
_COLUMNS = ", ".join([*_STORED, _HALTED, "rate", "concurrency", *_IDENTITY, "options"])
_JOIN = f"JOIN {Connection._meta.db_table} ON id = connection_id"


def close_lanes(name: str) -> None:
    """Free the slots of a worker that has gone."""
    for pace_id, lanes in Pace.objects.values_list("pk", "lanes"):
        if name in lanes:
            with transaction.atomic():
                for pace in Pace.objects.select_for_update(no_key=True).filter(pk=pace_id):
                    pace.lanes.pop(name, None)
                    pace.save(update_fields=["lanes"])


class RateLimiter:
    """A connection's rate limit for one transaction. `changed`: it is no longer what was checked against the pin."""

    @staticmethod
    def locking(connection: Connection) -> rows.Statement:
        return rows.locking(Pace, connection.id, _COLUMNS, _JOIN)

    @staticmethod
    def interrupting(connection: Connection) -> rows.Statement:
        """Build a statement that locks a connection, and tells its dispatchers that another has used it."""
        return rows.updating(Pace, {"connection": connection.id}, last_dispatcher="")

    def __init__(self, connection: Connection, lane: str, locked: rows.Answer) -> None:
        self._id, self._lane, self._now = connection.id, lane, time.time()
        if not locked.found and Connection.objects.filter(pk=connection.id).exists():
            Pace.objects.get_or_create(connection=connection)
            [locked] = rows.run(self.locking(connection))
        row = locked.found[0] if locked.found else (0, 0, "", "{}", False, 0, 1)
        paused_until, next_call_at, last_dispatcher, lanes, halted, rate, concurrency, *identity = row
        self._stored = (paused_until, next_call_at, last_dispatcher, json.loads(lanes))
        self._lanes = {name: held for name, held in self._stored[-1].items() if held[1] > self._now}
        self.last_dispatcher: str = last_dispatcher
        self._paused_until: float = paused_until
        # No turn is ever given out further ahead than this, so a later one means that the clock was set back.
        self._next_call_at: float = (
            min(next_call_at, self._now + 2 * _HORIZON_S + _MOST_REQUESTS / rate) if rate else next_call_at
        )
        self.halted: bool = halted
        self.rate: float = rate
        self.concurrency: int = concurrency
        self.changed = identity[:-1] != [getattr(connection, name) for name in _IDENTITY] or (
            json.loads(identity[-1]) != connection.options
        )

    def pause(self, seconds: float) -> None:
        if seconds:
            self._paused_until = max(self._paused_until, self._now + seconds)

    def share(self) -> int:
        """Count the calls that this lane may have in flight: an even share, as far as the others have made room."""
        others = [held[0] for name, held in self._lanes.items() if name != self._lane]
        even = self.concurrency / (len(others) + 1)
        return max(min(math.ceil(even) if all(others) else max(int(even), 1), self.concurrency - sum(others)), 0)

    def is_crowded(self) -> bool:
        """Whether more lanes want a slot than there are slots, so those that have one must take turns."""
        return len(self._lanes) > self.concurrency

    @property
    def opens_at(self) -> float:
        """When the next call may be claimed."""
        return max(self._paused_until, self._next_call_at - _HORIZON_S if self.rate else 0)

    def is_paused(self) -> bool:
        return self._paused_until > self._now

    def is_open(self) -> bool:
        return self.opens_at <= self._now

    def take_turn(self, requests: int) -> float:
        """Reserve a time for a call of so many requests, and return it: the call must not leave earlier."""
        if not self.rate:
            return 0
        turn = max(self._next_call_at, self._now)
        self._next_call_at = turn + requests / self.rate
        return turn

    def saving(self, slots: int | None, lease_s: float, dispatcher: str = "") -> list[rows.Statement]:
        """Build the statement, if any, that holds `slots` for a lease: 0 asks the others for room, and None leaves.

        Every transaction that reserves a call must run it, so that `last_dispatcher` shows whether any has.
        """
        held = self._lanes.get(self._lane)
        if slots is None:
            self._lanes.pop(self._lane, None)
        elif held is None or held[0] != slots or held[1] < self._now + lease_s * 2 / 3:
            self._lanes[self._lane] = [slots, self._now + lease_s]
        if (values := (self._paused_until, self._next_call_at, dispatcher, self._lanes)) == self._stored:
            return []
        return [rows.updating(Pace, {"connection": self._id}, **dict(zip(_STORED, values, strict=True)))]
