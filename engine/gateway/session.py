"""One start of a program, as a web process knows it: its pin, plan and connections, and its transactions."""

import hmac
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from django.db import transaction
from django.utils import timezone

from engine.actions.protocol import Redefined
from engine.admission.findings.report import findings_of
from engine.admission.holds import GRANTS_ITEMS, describe
from engine.core.data import Json
from engine.gateway.answers import Answer, Answered, bad_key, error, refusal
from engine.ledger.budgets import Budgets
from engine.ledger.holds import open_hold
from engine.ledger.runs import lock_again, lock_run, wake
from engine.models import Program, Run, RunState, Step, StepState
from engine.models.holds import Details
from engine.planning.gate import Demand, SpendLimit
from engine.store import rows
from engine.store.crash_points import crash_point
from engine.store.keys import master_key
from engine.store.program_keys import hash_of
from engine.store.tools import note_definitions
from engine.worker.drift import drift_of
from engine.worker.lease import RunLease
from engine.workflow.nodes import EntryNode

_FRESH_S = 1.0  # how long a reading of the catalog is trusted. The run and the connection are checked at each call

# Whether whoever started a run's program, with the API token of this id, may still run it.
MayRun = Callable[[Run, int], bool]


class Stale(Exception):
    """The run has changed since the session was read, so the call starts over with a new one."""


class Session(RunLease):
    """Reads a run as a worker does, but leases nothing: many threads and processes take turns at the run's lock."""

    def __init__(self, run_id: uuid.UUID, key: str, may_run: MayRun) -> None:
        run = Run.objects.filter(pk=run_id).first()  # first, so that any later change shows as a wakeup
        program = Program.objects.filter(step__run=run_id, step__state=StepState.ACTIVE).exclude(key_hash="").first()
        if not (run and program and hmac.compare_digest(program.key_hash, hash_of(key))) or run.ending:
            raise bad_key()
        if program.token is not None and not may_run(run, program.token):
            raise refusal("bad_key", "The token or the person that asked for this key may no longer use it.", 401)
        super().__init__(run, False, lambda: False)
        self.program_key, self._renewal = key, threading.Lock()
        self.start, self.rehearsing, self._read_at = program.start, run.looking, time.monotonic()
        self.node = next(step.node for step in self.steps if step.id == program.pk)
        pairs = zip(self.workflow.nodes, self.steps, strict=True)
        self.entries = {
            step.id: node for node, step in pairs if isinstance(node, EntryNode) and node.parent == self.node
        }
        self.drift, self._outdated = drift_of(self)[0], False
        # All of the run's, at once and so in order: a first write earmarks in those of its later steps too.
        self.budget_lock = Budgets.locking(run, *sorted(self.plan.connections))
        self.key = master_key()  # read here, since the threads that call outside have no database

    @property
    def is_fresh(self) -> bool:
        return not (self.woken or self._outdated) and time.monotonic() - self._read_at < _FRESH_S

    def claim_renewal(self) -> bool:
        """Tell one caller that it is nearly time to read the session again, so that the others need not wait then."""
        return time.monotonic() - self._read_at > 0.8 * _FRESH_S and self._renewal.acquire(blocking=False)

    @contextmanager
    def transaction(self, name: str, *locks: rows.Statement) -> Iterator[list[rows.Answer]]:
        """Lock the run, and then `locks`. An early answer commits, and any other exception rolls back."""
        early = None
        try:
            with transaction.atomic():
                self.run, locked = lock_again(self.run, *locks)
                try:
                    yield locked
                except Answered as answered:
                    early = answered
                crash_point("before", name)
        except BaseException:
            self.run.fence = -1  # what was rolled back may linger in memory, so the next lock reads the run again
            raise
        crash_point("after", name)
        if early:
            raise early

    @contextmanager
    def commit(self, name: str, *locks: rows.Statement, even_if_woken: bool = False) -> Iterator[Run]:
        """Let code that is shared with workers join the transaction that is open."""
        yield self.run

    def is_disturbed(self) -> bool:
        return False

    def spend_limit(self, step: Step) -> SpendLimit:
        if self.pin.document["max_spend"] is not None:
            self.steps = list(self.run.steps.all())
        return super().spend_limit(step)

    def wake(self) -> None:
        self.run = lock_run(self.run.id)  # a lease may have ended since it was read
        wake(self.run)

    def hold(
        self, step: Step | None, reason: str, details: Details, demand: Demand | None = None, **facts: Any
    ) -> NoReturn:
        self.ask(step, describe(self.run, self.plan, self.pin, step, reason, details, demand, **facts))

    def ask(self, step: Step | None, document: Json) -> NoReturn:
        # One call says nothing of how a rehearsed list has grown or changed, so its request has no flags.
        if step and document["kind"] in GRANTS_ITEMS and not ("call" in document and step.frozen):
            document["findings"] = findings_of(self.run, self.plan, self.workflow, [step], self.setup.catalog, document)
        open_hold(self.run, step, document)
        self.wake()
        raise refusal(document["kind"], f"{document['reason']} People have been asked; call again once they approve.")

    def note_redefined(self, connection: str, found: Redefined) -> Answer:
        """Store a server's changed tools, in the open transaction, and wake a worker to hold the run as drift."""
        note_definitions(self.setup.connections[connection], found.definitions)
        self.wake()
        return error("refused", 403, "drift", f"{found.cause} People are asked.")

    def check_current(self, connection_changed: bool = False) -> None:
        self._outdated |= connection_changed
        if self.woken or self._outdated:
            raise Stale
        if self.run.ending:
            raise bad_key()

    def check_may_call(self, *, writes: bool, for_a_price: bool = False) -> None:
        """Refuse a new call unless the run stands as its pin says. A run that waits for people may still read.

        A paused one may still read what prices a write, so that the write's refusal is recorded.
        """
        run, expired = self.run, timezone.now() >= self.pin.expires_at
        if self.drift or expired:
            if run.state == RunState.RUNNING:
                self.wake()  # a worker opens the request
            raise refusal("drift", f"{' '.join(self.drift) or 'The approval has expired.'} People are asked.")
        if (run.stop or run.state == RunState.PAUSED) and not for_a_price:
            raise refusal("paused", "The run is paused.")
        if writes and self.pin.is_early(timezone.now()):
            raise refusal("too_early", f"It was approved to start on {self.pin.not_before:%Y-%m-%d at %H:%M} UTC.")
        if writes and run.state != RunState.RUNNING:
            raise refusal("held", "The run waits for people to decide; call again once they approve.")
