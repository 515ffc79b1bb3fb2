"""The lock on a run, its chain of events, and waking it."""

import uuid
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from engine.data import Json
from engine.models import Event, Run
from engine.runtime import rows
from engine.sealing.canonical import timestamp
from engine.sealing.chain import event_hash
from engine.signals import nudged


def lock_run(run_id: uuid.UUID) -> Run:
    """The first lock of any transaction that changes a run; budgets and then its connection come after."""
    return Run.with_drafts.select_for_update(no_key=True).get(pk=run_id)


def lock_again(run: Run) -> Run:
    """As `lock_run`, for one that is already in memory. Whatever changes a run raises one of these three numbers."""
    numbers = rows.lock(Run, run.pk, "fence, wakeups, event_count")
    return run if numbers == (run.fence, run.wakeups, run.event_count) else lock_run(run.pk)


def update_run(run: Run, **fields: object) -> None:
    for name, value in fields.items():
        setattr(run, name, value)
    rows.save(run, *fields)


def append_event(run: Run, kind: str, at: datetime | None = None, /, **data: object) -> None:
    """The caller holds the run's lock."""
    now, number = at or timezone.now(), run.event_count + 1
    payload: Json = dict(data)
    head = event_hash(str(run.id), number, run.chain_head, kind, timestamp(now), payload)
    rows.insert(Event, run=run.id, number=number, kind=kind, at=now, data=payload, hash=head)
    update_run(run, event_count=number, chain_head=head)


def wake(run: Run) -> None:
    """Tell whoever works on this locked run, or will, that it was changed from outside."""
    update_run(run, wakeups=run.wakeups + 1, due_at=run.due_at if run.leased else timezone.now())
    transaction.on_commit(lambda: nudged.send_robust(Run, run_id=run.id), robust=True)
