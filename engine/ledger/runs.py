"""The lock on a run, its chain of events, and waking it."""

import uuid
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from engine.core.data import Json
from engine.models import Event, Run
from engine.sealing.canonical import timestamp
from engine.sealing.chain import event_hash
from engine.signals import nudged
from engine.store import rows


def lock_run(run_id: uuid.UUID) -> Run:
    """The first lock of any transaction that changes a run; budgets and then its connection come after."""
    return Run.with_drafts.select_for_update(no_key=True).get(pk=run_id)


def lock_again(run: Run, *locks: rows.Statement) -> tuple[Run, list[rows.Answer]]:
    """As `lock_run`, for one that is already in memory, and then further `locks`, whose answers it returns too.

    Whatever changes a run changes one of the three columns that are compared.
    """
    marks, *answers = rows.run(rows.locking(Run, run.pk, "fence, wakeups, chain_head"), *locks)
    return run if marks.found == [(run.fence, run.wakeups, run.chain_head)] else lock_run(run.pk), answers


def update_run(run: Run, **fields: object) -> None:
    for name, value in fields.items():
        setattr(run, name, value)
    rows.run(rows.saving(run, *fields))


def append_event(run: Run, kind: str, /, **data: object) -> None:
    """The caller holds the run's lock."""
    rows.run(*appending_event(run, kind, timezone.now(), data))


def appending_event(run: Run, kind: str, at: datetime, data: Json) -> list[rows.Statement]:
    """The run in memory moves on at once, so the caller must run these in its transaction."""
    run.event_count += 1
    run.chain_head = event_hash(str(run.id), run.event_count, run.chain_head, kind, timestamp(at), data)
    event = rows.inserting(Event, run=run.id, number=run.event_count, kind=kind, at=at, data=data, hash=run.chain_head)
    return [event, rows.saving(run, "event_count", "chain_head")]


def wake(run: Run) -> None:
    """Tell whoever works on this locked run, or will, that it was changed from outside."""
    update_run(run, wakeups=run.wakeups + 1, due_at=run.due_at if run.leased else timezone.now())
    transaction.on_commit(lambda: nudged.send_robust(Run, run_id=run.id), robust=True)
