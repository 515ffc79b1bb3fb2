"""One worker's share of a connection's slots, which all of its runs send through.

The connection's row divides the slots among workers. Within a worker a slot passes from one run's call to the next
run's with no commit between them, so many small runs fill a connection as one large run does.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Job = Callable[[], None]

_CLAIMED_PER_SLOT = 3  # while every run's action is safe to resend
_TURN_S = 2
REST_S = 0.2
# A call that mostly computes has a provider that answers at once. More senders would then only compete for the
# interpreter's lock, and keep the dispatcher from it, so calls go one at a time for as long as that lasts.
_MOSTLY = 2 / 3
_ALONE_S = 0.02  # after such a call
_TRIAL_S = 0.002  # for the first call of an idle lane


@dataclass(eq=False)
class Seat:
    """One dispatcher's place in a lane."""

    wake: Callable[[], None]
    recall: Callable[[], None]
    ahead: bool = True  # whether its calls may be claimed before a slot is free for them
    out: int = 0  # claimed, and not yet recorded


class Lane:
    """Sends claimed calls in order, no more at a time than it has slots, and gives runs room to claim in turn."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._seats: set[Seat] = set()
        self._line: dict[Seat, int] = {}  # who waits for room, in order, and for how many calls
        self._jobs: deque[tuple[Seat, Job]] = deque()
        self._slots = self._threads = self._busy = 0
        self._has_slots_since = self._last_out_at = self._alone_until = 0.0
        self._watched = False  # an idle sender waits for the end of `_alone_until`

    def join(self, seat: Seat, wanted: int) -> bool:
        """Take a seat. False if it must wait in line, and it is then woken when there is room."""
        with self._changed:
            self._seats.add(seat)
            if not wanted or len(self._seats) == 1:
                return True
            self._line[seat] = wanted
            return self.is_called(seat)

    def leave(self, seat: Seat) -> None:
        with self._changed:
            self._seats.discard(seat)
            self._line.pop(seat, None)
            self._call_the_next()
            if not self._seats:
                self._changed.notify_all()

    def room(self, seat: Seat, slots: int, out: int) -> int:
        """Note the lane's slots and the seat's calls, under the connection's lock, and count what it may claim."""
        with self._changed:
            if self._out():
                self._last_out_at = time.monotonic()
            self._slots, seat.out = slots, out
            return self._room(seat)

    def _out(self) -> int:
        return sum(seat.out for seat in self._seats)

    def is_ahead(self) -> bool:
        """Whether claimed calls may queue for a slot, which every seat must allow."""
        with self._changed:
            return all(seat.ahead for seat in self._seats)

    def batch(self) -> int:
        """Count the answers that a commit can wait for, and still claim more before the senders run out."""
        with self._changed:
            per_slot = _CLAIMED_PER_SLOT - 1 if time.monotonic() < self._alone_until else 1
            return max(self._slots * per_slot, 1) if self.is_ahead() else 1

    def _room(self, seat: Seat) -> int:
        """Give whole batches in turn to runs that claim ahead, and to others an even share, which each refills."""
        ahead = self.is_ahead()
        free = self._slots * (_CLAIMED_PER_SLOT if ahead else 1) - self._out()
        if not self._line.keys() - {seat}:
            return free
        first = next(iter(self._line)) is seat
        if ahead:
            return min(free, self._slots * first)
        return min(free, max(self._slots // max(len(self._seats), 1) - seat.out, first))

    def is_called(self, seat: Seat) -> bool:
        """Whether a seat waits in line, and there is now enough room for it to be worth a commit."""
        with self._changed:
            if seat not in self._line:
                return False
            return self._room(seat) >= max(min(self._line[seat], self._slots) if self.is_ahead() else 1, 1)

    def _call_the_next(self) -> None:
        for seat in self._line:
            if self.is_called(seat):
                return seat.wake()
        return None

    def hold(self, seat: Seat, out: int, *, wanted: int, staying: bool) -> int | None:
        """End a seat's turn. Return the slots that the connection's row must keep for the lane, if it is in use."""
        with self._changed:
            if out > seat.out or not wanted:
                self._line.pop(seat, None)
            seat.out = out
            if not staying:
                self.leave(seat)
            else:
                self._seats.add(seat)
                if wanted:
                    self._line[seat] = wanted
                self._call_the_next()
            return min(self._out(), max(self._slots, self._busy, 1)) if self._seats else None

    def has_had_its_turn(self) -> bool:
        """Whether it has had slots for long enough to make way, when there are more workers than slots."""
        with self._changed:
            now = time.monotonic()
            if not self._slots or (not self._out() and now - self._last_out_at > REST_S):
                self._has_slots_since = now
            return now - self._has_slots_since > _TURN_S

    def send(self, seat: Seat, jobs: Iterable[Job]) -> None:
        with self._changed:
            self._jobs.extend((seat, job) for job in jobs)
            if not self._busy:
                self._alone_until = max(self._alone_until, time.monotonic() + _TRIAL_S)
            self._changed.notify()
            missing = max(min(max(self._slots, 1), self._busy + len(self._jobs)) - self._threads, 0)
            self._threads += missing
        for _ in range(missing):
            threading.Thread(target=self._serve, name="planpin-sender", daemon=True).start()

    def withdraw(self, seat: Seat) -> list[Job]:
        """Take back a seat's jobs that have not begun."""
        with self._changed:
            withdrawn = [job for owner, job in self._jobs if owner is seat]
            if withdrawn:
                self._jobs = deque(entry for entry in self._jobs if entry[0] is not seat)
            return withdrawn

    def recall_all(self) -> None:
        with self._changed:
            seats = list(self._seats)
        for seat in seats:
            seat.recall()

    def _serve(self) -> None:
        with self._changed:
            try:
                while self._seats:
                    alone_s = self._alone_until - time.monotonic() if self._busy else 0
                    if not self._could_send() or (alone_s > 0 and self._watched):
                        self._changed.wait()
                    elif alone_s > 0:
                        self._watched = True
                        self._changed.wait(alone_s)
                        self._watched = False
                    else:
                        self._send_next()
            finally:
                self._threads -= 1

    def _could_send(self) -> bool:
        return bool(self._jobs) and self._busy < max(self._slots, 1)

    def _send_next(self) -> None:
        """Make one call with the lock released. Each sender that starts one wakes the next."""
        _, job = self._jobs.popleft()
        self._busy += 1
        if self._could_send() and not self._watched:
            self._changed.notify()
        self._changed.release()
        started, computed = time.monotonic(), time.thread_time()
        try:
            job()
        finally:
            now, computed = time.monotonic(), time.thread_time() - computed
            self._changed.acquire()
            self._busy -= 1
        if computed > _MOSTLY * (now - started):
            self._alone_until = now + _ALONE_S


class Lanes:
    """A worker's lanes, by connection. `name` is the worker's, and `may_send` says whether a call may start now."""

    def __init__(self, name: str, may_send: Callable[[], bool] = lambda: True) -> None:
        self.name, self.may_send = name, may_send
        self._lanes: dict[str, Lane] = {}

    def of(self, connection: str) -> Lane:
        return self._lanes.get(connection) or self._lanes.setdefault(connection, Lane())
