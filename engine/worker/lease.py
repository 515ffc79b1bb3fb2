"""One worker's lease on one run. Every commit made under it checks the lease's fencing number."""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NoReturn

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from engine.actions.protocol import Action
from engine.core.data import Json, data_digest
from engine.core.errors import BrokenSeal
from engine.core.sizes import Size
from engine.ledger import holds
from engine.ledger.pins import VerifiedPin, verified_pin
from engine.ledger.runs import lock_again, update_run
from engine.models import Run, Step
from engine.planning.gate import SpendLimit
from engine.planning.plan import NodePlan, Plan
from engine.sealing.keys import MasterKey
from engine.store import rows
from engine.store.crash_points import crash_point
from engine.store.keys import master_key
from engine.store.records import Records
from engine.store.registry import Setup
from engine.workflow.nodes import Workflow
from engine.workflow.parse import parse
from engine.workflow.templates import Scope


class LeaseLost(Exception):
    """Another worker has the run now."""


class Suspend(Exception):
    """Ends the slice. The run is due again at `until`; with None, when somebody wakes it."""

    def __init__(self, until: datetime | None) -> None:
        self.until = until


def lease_length() -> timedelta:
    return timedelta(seconds=settings.PLANPIN_LEASE_SECONDS)


class RunLease:
    def __init__(self, run: Run, lapsed: bool, should_yield: Callable[[], bool]) -> None:
        self.run, self.lapsed, self.should_yield = run, lapsed, should_yield
        self.fence, self._wakeups = run.fence, run.wakeups
        self.locked: list[rows.Answer] = []
        self.long_jobs = threading.Semaphore()  # a crew shares one, to keep threads free for other runs

    @classmethod
    def take(cls, run_id: uuid.UUID, should_yield: Callable[[], bool]) -> "RunLease | None":
        """None unless the run is due, which a run under a live lease never is."""
        if connection.vendor == "postgresql":
            # A worker frozen inside a transaction must not keep the run's lock beyond its lease.
            with connection.cursor() as cursor:
                cursor.execute(
                    f"SET idle_in_transaction_session_timeout = {lease_length() // timedelta(milliseconds=1)}"
                )
        with transaction.atomic():
            due = Run.with_drafts.filter(pk=run_id, due_at__lte=timezone.now())
            run = due.select_for_update(skip_locked=True, no_key=True).first()
            if run is None:
                return None
            lapsed = run.leased
            update_run(run, leased=True, fence=run.fence + 1, due_at=timezone.now() + lease_length())
            crash_point("before", "lease")
        crash_point("after", "lease")
        return cls(run, lapsed, should_yield)

    def release(self, due_at: datetime | None) -> None:
        with self.commit("release", even_if_woken=True) as run:
            update_run(run, leased=False, due_at=timezone.now() if self.woken else due_at)

    @property
    def woken(self) -> bool:
        """The run was changed from outside, as of the last commit, so what this slice has read may be stale."""
        return self.run.wakeups != self._wakeups

    def is_disturbed(self) -> bool:
        """For long work between commits: has the run been woken, or its lease lost?"""
        return not Run.objects.filter(pk=self.run.pk, fence=self.fence, wakeups=self._wakeups).exists()

    @contextmanager
    def commit(self, name: str, *locks: rows.Statement, even_if_woken: bool = False) -> Iterator[Run]:
        """A transaction under the run's lock. `locks` are taken next, and their answers left in `locked`."""
        with transaction.atomic():
            run, self.locked = lock_again(self.run, *locks)
            if run.fence != self.fence:
                raise LeaseLost
            self.run = run
            if self.woken and not even_if_woken:
                raise Suspend(timezone.now())
            yield run
            crash_point("before", name)
        crash_point("after", name)

    def hold(self, kind: str, step: Step | None, reason: str, **facts: Any) -> NoReturn:
        """Stop for a person. `facts` are those of `holds.describe`."""
        document = holds.describe(self.run, self.plan, self.pin, kind, step, reason, **facts)
        with self.commit("hold") as run:
            holds.open_hold(run, step, document)
        raise Suspend(None)

    @cached_property
    def key(self) -> MasterKey:
        return master_key()

    @cached_property
    def pin(self) -> VerifiedPin:
        return verified_pin(self.run)

    def _pinned(self, part: str) -> Json:
        try:
            value: Json = self.run.stored(part)
        except ValueError:
            raise BrokenSeal(f"its stored {part} cannot be read") from None
        if data_digest(value) != self.pin.document[part]:
            raise BrokenSeal(f"its stored {part} and its pin disagree")
        return value

    @cached_property
    def plan(self) -> Plan:
        return Plan.from_json(self._pinned("plan"))

    @cached_property
    def workflow(self) -> Workflow:
        return parse(self._pinned("workflow"))

    @cached_property
    def inputs(self) -> Json:
        return self._pinned("inputs")

    @cached_property
    def setup(self) -> Setup:
        return Setup(self.plan)

    @cached_property
    def steps(self) -> list[Step]:
        return list(self.run.steps.all())

    def node_plan(self, step: Step) -> NodePlan:
        found = self.plan.node(step.node)
        if found is None:
            raise BrokenSeal(f'node "{step.node}" is not in its plan')
        return found

    def action(self, action_id: str) -> Action:
        action = self.setup.catalog.get(action_id)
        if action is None or action_id not in self.pin.document["actions"]:
            raise BrokenSeal(f"it would call {action_id}, which its pin does not name")
        return action

    def scope(self) -> Scope:
        """Records are read as they are asked for, and go when the scope does."""
        return Scope(_Inputs(self), Records(self.key, self.workflow, self.steps))

    def drop_inputs(self) -> None:
        """They can be large, and sending needs none of them."""
        vars(self).pop("inputs", None)

    def spend_limit(self, step: Step) -> SpendLimit:
        if self.pin.document["max_spend"] is None:
            return SpendLimit()
        elsewhere = sum((other.used for other in self.steps if other.id != step.id), Size())
        return SpendLimit(self.pin.document["max_spend"], elsewhere.spend)


class _Inputs(Mapping[str, Any]):
    def __init__(self, lease: RunLease) -> None:
        self._lease = lease

    def __getitem__(self, name: str) -> Any:
        return self._lease.inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lease.inputs)

    def __len__(self) -> int:
        return len(self._lease.inputs)
