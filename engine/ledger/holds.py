"""Open and close holds."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from engine.core.data import Json, data_digest
from engine.core.errors import Conflict
from engine.ledger.runs import append_event, lock_run, move_run
from engine.models import Hold, HoldKind, HoldState, Run, RunState, Step
from engine.signals import hold_closed, hold_opened


def open_hold(run: Run, step: Step | None, document: Json) -> None:
    """Stop the run for a person. One that has ended stays so: no answer can make it send again."""
    kind = document["kind"]
    hold = Hold.objects.create(run=run, step=step, kind=kind, document=document, digest=data_digest(document))
    if not run.ended:
        move_run(run, RunState.AWAITING_APPROVAL if kind == HoldKind.PLAN else RunState.HELD)
    append_event(run, "hold.opened", hold=str(hold.id), kind=kind, node=document["node"], digest=hold.digest)
    hold_opened.send(Hold, hold=hold)


def lock_hold(hold_id: object) -> Hold:
    """Lock the hold's run, and read both afresh."""
    holds = Hold.objects.filter(pk=str(hold_id))
    run = lock_run(holds.values_list("run_id", flat=True).get())
    hold = holds.get()
    hold.run = run
    return hold


def close_hold(hold: Hold, state: HoldState, by: Sequence[str] = (), comment: str = "") -> None:
    if hold.state != HoldState.OPEN:
        who = f" by {', '.join(hold.closed_by)}" if hold.closed_by else ""
        raise Conflict(f"This request is closed: it was {hold.state}{who}.")
    hold.state, hold.closed_at, hold.closed_by, hold.comment = state, timezone.now(), list(by), comment
    hold.save(update_fields=["state", "closed_at", "closed_by", "comment"])
    append_event(hold.run, "hold.closed", hold=str(hold.id), kind=hold.kind, state=str(state), by=list(by))
    hold_closed.send(Hold, hold=hold)


@transaction.atomic
def record_decision(hold: Hold, *, by: str, decision: str, grant_digest: str, via: str) -> None:
    run = lock_run(hold.run_id)
    append_event(run, "decision.made", hold=str(hold.id), by=by, decision=decision, grant=grant_digest or "", via=via)
