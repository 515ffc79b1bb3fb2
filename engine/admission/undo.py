"""Ask for an undo: a new run, which a worker plans and people approve like any other."""

import uuid

from django.db import transaction

from engine.actions.catalog import Catalog
from engine.actions.protocol import ActionClass
from engine.admission.doubt import call_of
from engine.admission.plans import estimate_of
from engine.core.data import Json
from engine.core.errors import Conflict
from engine.ledger.runs import append_event, lock_run, start_run
from engine.models import Effect, EffectState, Reason, Run, RunSource, RunState
from engine.planning.plan import UNKNOWN, Plan
from engine.store.registry import catalog

_SAMPLE = 20


def compensation_of(effect: Effect, actions: Catalog) -> tuple[str, Json] | None:
    """Return the action and arguments that undo a write. One confirmed with no record has no ids, and so no undo."""
    action = actions.get(effect.action)
    return action.undo(call_of(effect), effect.result) if action and effect.reason != Reason.BY_WORD else None


def why_not_undo(run: Run) -> str | None:
    return "This run has been undone, or an undo is under way." if _undo_in_place(run) else _why_no_new_undo(run)


def _why_no_new_undo(run: Run) -> str | None:
    if not run.ended:
        return "A run can be undone only once it has ended. Cancel it first."
    if run.erased_at:
        return "This run's data has been erased."
    if not (written := [step for step in run.steps.all() if step.tally.get(EffectState.SUCCEEDED)]):
        return "Nothing in this run has succeeded that could be undone."
    actions = catalog()
    for step in written:
        done = step.effects.filter(state=EffectState.SUCCEEDED, writes=True).exclude(reason=Reason.BY_WORD)
        for number, effect in enumerate(done[: _SAMPLE + 1 if step.is_call else None].iterator(_SAMPLE + 1)):
            # Beyond the sample, an action's class speaks for its writes, and the worker that plans the undo reads all.
            action = actions.get(effect.action) if number == _SAMPLE else None
            if compensation_of(effect, actions) or (action and action.action_class != ActionClass.IRREVERSIBLE):
                return None
    return "What this run did cannot be undone."


@transaction.atomic
def undo(run_id: uuid.UUID, *, by: str) -> Run:
    """Record the undo and return its run. Asking again gives the undo that is under way or done."""
    run = lock_run(run_id)
    if earlier := _undo_in_place(run):
        return earlier
    if why := _why_no_new_undo(run):
        raise Conflict(why)
    title = f"Undo: {run.title}"[:200]
    blank = Plan(title=title, decision="require_human", reasons=(), warnings=(), count=UNKNOWN, spend=UNKNOWN, nodes=())
    new = Run.objects.create(
        title=title, workflow_name=title, submitter=by, undoes=run, looking=True, estimate=estimate_of(blank)
    )
    RunSource.objects.create(run=new, plan=blank.to_json(), workflow={"nodes": []}, inputs={})
    append_event(run, "run.undo", by=by, run=str(new.id), through=run.event_count)
    append_event(new, "run.submitted", by=by, undoes=str(run.id))
    start_run(new)
    return new


def _undo_in_place(run: Run) -> Run | None:
    """Find an undo that is under way, or that covered everything which has succeeded by now."""
    last = run.undos.order_by("-created_at").first() if run.ended and not run.erased_at else None
    if last is None or (last.ended and last.state != RunState.SUCCEEDED):
        return None
    asked = run.events.filter(kind="run.undo").latest("number")
    settled_since = run.events.filter(kind="effects.moved", number__gt=asked.data["through"]).exists()
    return None if last.ended and settled_since else last
