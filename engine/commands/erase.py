"""Erase the data of old runs. Pins and events hold only digests and figures, so their receipts still verify."""

import uuid
from datetime import datetime

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, TextField, Value, When
from django.utils import timezone

from engine.core.data import Json
from engine.core.errors import Conflict
from engine.ledger.effects import SKIP_CHUNK
from engine.ledger.runs import append_event, lock_run, update_run
from engine.models import Attempt, Effect, EffectState, Event, HoldKind, Run, RunSource, Step
from engine.models.runs import ENDED
from engine.signals import run_erased

_ERASED = "Erased."


def erasable(before: datetime) -> QuerySet[Run]:
    """Find the runs that ended before then and have no call still open, which would need its arguments."""
    open_states = [EffectState.PENDING, EffectState.SENDING, EffectState.SETTLING, EffectState.UNKNOWN]
    still_open = Effect.objects.filter(step__run=OuterRef("pk"), state__in=open_states)
    only_watched = Exists(Step.objects.filter(run=OuterRef("pk"), bounce_check_at=OuterRef("due_at")))
    ended = Run.objects.filter(Q(due_at=None) | only_watched, state__in=ENDED, ended_at__lt=before)
    return ended.filter(~Exists(still_open), ~Exists(Event.objects.filter(run=OuterRef("pk"), kind="run.erased")))


def erase(run_id: uuid.UUID, *, by: str) -> None:
    """Erase a run's data, in short transactions. If that is cut off, a second call finishes the work."""
    with transaction.atomic():
        run = lock_run(run_id)
        if not erasable(timezone.now()).filter(pk=run_id).exists():
            raise Conflict("Only a run that has ended, with no call still open, can be erased, and only once.")
        update_run(run, erased_at=timezone.now(), due_at=None)  # from here on it can be neither retried nor undone
    steps = Step.with_rechecks.filter(run=run)
    for step in steps:
        for start in range(0, step.list_length, SKIP_CHUNK):
            effects = step.effects.filter(index__gte=start, index__lt=start + SKIP_CHUNK)
            effects.update(
                args={},
                source=None,
                original=None,
                result=None,
                recipient="",
                item="",
                provider_id=None,
                refusal=None,
                error=_blanked(),
            )
            step.recipients.filter(index__gte=start, index__lt=start + SKIP_CHUNK).delete()
            if step.is_each:
                step.items.filter(index__gte=start, index__lt=start + SKIP_CHUNK).update(row={}, notes={})
        step.calls.all().delete()
        Attempt.objects.filter(step=step).exclude(error="", data=None).update(error=_blanked(), data=None)
    with transaction.atomic():
        run = lock_run(run_id)
        steps.update(output=None, source_file=None, bounce_check_at=None, constants=None, error=_blanked())
        plan = run.stored("plan")
        RunSource.objects.filter(run=run).update(plan=_outline(plan), workflow={"nodes": []}, inputs={})
        for hold in run.holds.all():
            if "plan" in hold.document:
                hold.document["plan"] = _outline(hold.document["plan"])
            flags = [flag | {"text": _ERASED} for flag in hold.findings["flags"]]
            hold.document["findings"] = hold.findings | {"flags": flags, "lists": {}}
            if hold.kind in (HoldKind.JUDGE, HoldKind.BLOCKED_TASK):
                texts = {name: _ERASED for name, value in hold.document["details"].items() if isinstance(value, str)}
                hold.document |= {"reason": _ERASED, "details": hold.document["details"] | texts}
            for row in hold.bad_rows:
                row["cause"] = _ERASED
            hold.comment = hold.comment and _ERASED
            hold.save(update_fields=["document", "comment"])
        update_run(run, error=run.error and _ERASED)
        append_event(run, "run.erased", by=by)
        run_erased.send(Run, run=run)


def _blanked() -> Case:
    return Case(When(error="", then=Value("")), default=Value(_ERASED), output_field=TextField())


def _outline(plan: Json) -> Json:
    return plan | {"warnings": [], "nodes": [node | {"known": {}} for node in plan["nodes"]]}
