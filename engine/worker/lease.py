"""One worker's lease on one run. Every commit made under it checks the lease's fencing number."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from django.conf import settings
from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import timezone

from engine.actions.protocol import Action
from engine.admission.findings.report import findings_of
from engine.admission.freezing import Freezer
from engine.admission.holds import GRANTS_ITEMS, describe
from engine.core.data import Json, data_digest, printable
from engine.core.errors import BrokenSeal, Invalid
from engine.core.sizes import Size
from engine.core.values import in_node
from engine.ledger.ending import end_run
from engine.ledger.holds import open_hold
from engine.ledger.runs import lock_again, move_step, update_run
from engine.models import Run, RunSource, RunState, Step, StepState
from engine.models.holds import Details
from engine.planning.gate import Demand, SpendLimit
from engine.planning.plan import NodePlan, Plan
from engine.sealing.keys import MasterKey
from engine.store import rows
from engine.store.crash_points import crash_point
from engine.store.keys import master_key
from engine.store.pins import VerifiedPin, verified_pin
from engine.store.records import Records, output_seal
from engine.store.registry import Setup
from engine.worker.lanes import Lanes
from engine.workflow.conditions import holds
from engine.workflow.nodes import Workflow
from engine.workflow.parse import parse
from engine.workflow.templates import Scope


class LeaseLost(Exception):
    """Another worker has the run now."""


class Suspend(Exception):
    """Ends the slice. The run is due again at `until`; with None, when somebody wakes it."""

    def __init__(self, until: datetime | None) -> None:
        self.until = until


WHILE_HALTED = timedelta(seconds=1)  # how long a run waits before it reads the stop switch again


def lease_length() -> timedelta:
    return timedelta(seconds=settings.PLANPIN_LEASE_SECONDS)


_idle_limits: WeakKeyDictionary[Any, timedelta] = WeakKeyDictionary()  # by database session
_steps_of = rows.Prepared(lambda run_id: Step.objects.filter(run=run_id))
_stored = {
    part: rows.Prepared(partial(lambda part, run_id: RunSource.objects.filter(run=run_id).values_list(part), part))
    for part in ("plan", "workflow", "inputs")
}


@rows.Prepared
def _lock_if_due(run_id: uuid.UUID, now: datetime) -> QuerySet[Run]:
    return Run.with_drafts.filter(pk=run_id, due_at__lte=now).select_for_update(skip_locked=True, no_key=True)


def _prepare_session() -> None:
    """Set up a worker's database session."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            # Or each batch would make a file for its statement journal. A worker sorts only chunks, which fit too.
            cursor.execute("PRAGMA temp_store = MEMORY")
        elif _idle_limits.get(connection.connection) != (limit := lease_length()):
            # A worker that is frozen inside a transaction must not hold a run's lock beyond its lease.
            cursor.execute(f"SET idle_in_transaction_session_timeout = {limit // timedelta(milliseconds=1)}")
            _idle_limits[connection.connection] = limit


class RunLease:
    def __init__(self, run: Run, lapsed: bool, should_yield: Callable[[], bool]) -> None:
        self.run, self.lapsed, self.should_yield = run, lapsed, should_yield
        self.fence, self._wakeups = run.fence, run.wakeups
        self.locked: list[rows.Answer] = []
        self.succeeded = Counter[int]()  # how many calls of each step, in this slice
        self._deferred: list[Callable[[Run], object]] = []
        self.lanes = Lanes(run.id.hex)  # a pool's leases share theirs
        self.long_jobs = threading.Semaphore()  # a pool shares one, to keep threads free for other runs

    @classmethod
    def take(cls, run_id: uuid.UUID, should_yield: Callable[[], bool], worker: str = "") -> "RunLease | None":
        """Lease a run if it is due, which one under a live lease never is."""
        _prepare_session()
        with transaction.atomic():
            run = next(iter(_lock_if_due(run_id, timezone.now())), None)
            if run is None:
                return None
            lapsed = run.leased
            until = timezone.now() + lease_length()
            update_run(run, leased=True, leased_to=worker, fence=run.fence + 1, due_at=until)
            crash_point("before", "lease")
        crash_point("after", "lease")
        return cls(run, lapsed, should_yield)

    def release(self, due_at: datetime | None) -> None:
        with self.commit("release", even_if_woken=True) as run:
            update_run(run, leased=False, due_at=timezone.now() if self.woken else due_at)

    @property
    def woken(self) -> bool:
        """Whether the run was changed from outside as of the last commit, so what this slice has read may be stale."""
        return self.run.wakeups != self._wakeups

    def is_disturbed(self) -> bool:
        """Whether the run has been woken or its lease lost. Ask it during long work between commits."""
        return not Run.objects.filter(pk=self.run.pk, fence=self.fence, wakeups=self._wakeups).exists()

    @contextmanager
    def commit(self, name: str, *locks: rows.Statement, even_if_woken: bool = False) -> Iterator[Run]:
        """Open a transaction under the run's lock. `locks` are taken next, and their answers left in `locked`."""
        with transaction.atomic():
            run, self.locked = lock_again(self.run, *locks)
            if run.fence != self.fence:
                raise LeaseLost
            self.run = run
            if self.woken and not even_if_woken:
                raise Suspend(timezone.now())
            deferred, self._deferred = self._deferred, []
            for change in () if self.woken else deferred:
                change(run)
            yield run
            crash_point("before", name)
        crash_point("after", name)

    def defer(self, change: Callable[[Run], object]) -> None:
        """Leave a change to the start of the next commit. It must be one that a later slice would make again."""
        self._deferred.append(change)

    def hold(
        self, step: Step | None, reason: str, details: Details, demand: Demand | None = None, **facts: Any
    ) -> NoReturn:
        """Stop for a person. `facts` are the keywords of `describe`."""
        document = describe(self.run, self.plan, self.pin, step, reason, details, demand, **facts)
        if step and details.kind in GRANTS_ITEMS:
            about = [one for one in self.steps if one.within == step.node] if step.is_each else [step]
            document["findings"] = findings_of(self.run, self.plan, self.workflow, about, self.setup.catalog, document)
        with self.commit("hold") as run:
            open_hold(run, step, document)
        raise Suspend(None)

    def move(self, step: Step, state: StepState, **fields: object) -> None:
        with self.commit("node") as run:
            move_step(run, step, state, **fields)

    def move_later(self, step: Step, state: StepState) -> None:
        self.defer(lambda run: move_step(run, step, state))

    def enter(self, step: Step) -> None:
        """Bring a step into the run's round, if it is not there yet. Its meter and its effects stay."""
        if step.round < self.run.round:
            note = step.error if step.state == StepState.DONE and step.type in ("agent", "task") else ""
            afresh = {"frozen": False, "gated_pin": 0, "recent": "", "started_at": None, "error": note}
            self.move(step, StepState.WAITING, round=self.run.round, **afresh)

    def finish(self, step: Step, output: Any) -> None:
        self.move(step, StepState.DONE, output=output, output_seal=output_seal(self.key, step, output))
        del step.output

    def fail(self, step: Step, error: str) -> NoReturn:
        """Fail a node as a whole, and with it the run."""
        self.enter(step)
        with self.commit("node") as run:
            move_step(run, step, StepState.FAILED, error=printable(error, 50_000))
            end_run(run, RunState.FAILED, error)
        raise Suspend(None)

    @cached_property
    def key(self) -> MasterKey:
        return master_key()

    @cached_property
    def pin(self) -> VerifiedPin:
        return verified_pin(self.run)

    def _pinned(self, part: str) -> Json:
        try:
            value: Json = _stored[part](self.run.id)[0][0]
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
        return Setup(self.plan, self.key)

    @cached_property
    def steps(self) -> list[Step]:
        steps = _steps_of(self.run.id)
        for step in steps:
            step.run = self.run
        return steps

    @cached_property
    def rechecks(self) -> dict[int, Step]:
        """This round's steps that run a node again on fresh data, by position."""
        again = Step.with_rechecks.filter(run=self.run, recheck=True, round=self.run.round)
        return {step.position: step for step in again} if self.run.round > 1 else {}

    def recheck_of(self, step: Step) -> Step:
        if step.position not in self.rechecks:
            with self.commit("node") as run:
                same = {name: getattr(step, name) for name in ("position", "node", "type", "round")}
                self.rechecks[step.position] = Step.objects.create(run=run, recheck=True, **same)
        return self.rechecks[step.position]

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

    def freezer(self, step: Step, action: Action | str) -> Freezer:
        action = self.action(action) if isinstance(action, str) else action
        connection = self.node_plan(step).uses.get(action.id, "")
        return Freezer(self.key, step, action, connection, lambda: self.commit("freeze"))

    def _steps(self, fresh: bool) -> list[Step]:
        return [self.rechecks.get(each.position, each) for each in self.steps] if fresh else self.steps

    def scope(self, *, fresh: bool = False) -> Scope:
        """Give what templates can read. With `fresh`, this round's rechecks stand in for the records."""
        inputs = _Inputs(self)
        return Scope(inputs, Records(self.key, self.workflow, self._steps(fresh), inputs))

    def is_wanted(self, step: Step, *, fresh: bool = False) -> bool:
        """Whether a node is to run, by its parent and its condition."""
        fresh = fresh or step.recheck
        node, seen = self.workflow.nodes[step.position], self._steps(fresh)
        if node.parent and any(each.node == node.parent and each.state == StepState.SKIPPED for each in seen):
            return False
        try:
            return node.cond is None or holds(node.cond, self.scope(fresh=fresh))
        except Invalid as error:
            raise in_node(node.id, error) from None

    def saw_all_succeed(self, step: Step) -> bool:
        """Whether every effect of a step has succeeded in this slice, so that there is nothing to ask about it."""
        return self.run.round == 1 and self.succeeded[step.id] == step.list_length > 0

    def drop_inputs(self) -> None:
        """Free the inputs, which can be large, and which sending does not need."""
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
