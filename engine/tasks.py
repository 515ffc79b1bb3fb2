"""Celery's side of a worker: an id in, one call out."""

from uuid import UUID

from celery import shared_task

from engine.api import WorkerPool

# The crews of this process that take nudges from the broker.
crews: list[WorkerPool] = []


@shared_task(name="planpin.advance")  # type: ignore[untyped-decorator]
def advance(run_id: str) -> None:
    for crew in crews:
        crew.offer(UUID(run_id))
