"""A run's lock, its changes of state, its chain of events and its steps' changes of state."""

import uuid
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from engine.core.data import Json, dumps
from engine.ledger import states
from engine.models import Event, Run, RunState, Step, StepState
from engine.models.runs import ENDED, UNDER_WAY
from engine.sealing.canonical import timestamp
from engine.sealing.chain import event_hash
from engine.signals import run_woken
from engine.store import rows


def lock_run(run_id: uuid.UUID) -> Run:
    """Lock a run. All else in the ledger needs this lock first; budgets and then the connection come after it."""
    return Run.with_drafts.select_for_update(no_key=True).get(pk=run_id)


def lock_again(run: Run, *locks: rows.Statement) -> tuple[Run, list[rows.Answer]]:
    """Lock a run that is in memory, and then `locks`. It is read again only if another has changed it."""
    marks, *answers = rows.run(rows.locking(Run, run.pk, "fence, wakeups, chain_head, earmarks"), *locks)
    same = marks.found == [(run.fence, run.wakeups, run.chain_head, dumps(run.earmarks))]
    return run if same else lock_run(run.pk), answers


def update_run(run: Run, **fields: object) -> None:
    for name, value in fields.items():
        setattr(run, name, value)
    rows.run(rows.saving(run, *fields))


def move_run(run: Run, state: RunState, **fields: object) -> None:
    """Apply one of a run's transitions, together with other fields."""
    states.check(states.RUN, run.state, state)
    ended_at = (run.ended_at or timezone.now()) if state in ENDED else None
    update_run(run, state=state, ended_at=ended_at, **fields)


def start_run(run: Run, **fields: object) -> None:
    move_run(run, RunState.RUNNING, **fields)
    wake(run)


def wake(run: Run) -> None:
    """Tell whoever works on the run, or will, that it was changed from outside."""
    update_run(run, wakeups=run.wakeups + 1, due_at=run.due_at if run.leased else timezone.now())
    transaction.on_commit(lambda: run_woken.send_robust(Run, run_id=run.id), robust=True)


def move_step(run: Run, step: Step, state: StepState, **fields: object) -> None:
    """Apply one of a step's transitions, together with other fields. Its end is an event."""
    states.check(states.STEP, step.state, state)
    now, ends = timezone.now(), state not in (StepState.WAITING, *UNDER_WAY)
    fields = {"state": state, "started_at": step.started_at or now, "ended_at": now if ends else None} | fields
    for name, value in fields.items():
        setattr(step, name, value)
    rows.run(rows.saving(step, *fields))
    if ends and not step.recheck:
        append_event(run, "node.ended", node=step.node, state=str(state), forced=step.forced)


def append_event(run: Run, kind: str, /, **data: object) -> None:
    rows.run(*appending_event(run, kind, timezone.now(), data))


def appending_event(run: Run, kind: str, at: datetime, data: Json) -> list[rows.Statement]:
    """Build the statements that append an event. The run in memory moves on at once, so the caller must run them."""
    run.event_count += 1
    run.chain_head = event_hash(str(run.id), run.event_count, run.chain_head, kind, timestamp(at), data)
    event = rows.inserting(Event, run=run.id, number=run.event_count, kind=kind, at=at, data=data, hash=run.chain_head)
    return [event, rows.saving(run, "event_count", "chain_head")]
