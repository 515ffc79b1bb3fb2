"""Undo is a run: the compensating actions of what succeeded, newest first, approved and metered like any other."""

import json
import uuid
from collections import Counter, defaultdict

from engine.commands.submit import create, draft
from engine.core.data import Json
from engine.core.errors import Conflict
from engine.ledger.holds import refusals
from engine.ledger.pins import refusing_a_broken_seal
from engine.ledger.runs import append_event, lock_run
from engine.models import EffectState, HoldKind, Run, RunState, Step
from engine.planning.plan import Plan
from engine.store import bulk
from engine.store.frozen import CHUNK, check_seals, load
from engine.store.keys import master_key
from engine.store.registry import Setup, catalog, changes
from engine.workflow.parse import parse


class _AlreadyUndoing(Exception):
    pass


def undo(run_id: uuid.UUID, *, by: str) -> Run:
    """Asking again gives the undo that is under way or done. Call it outside any transaction."""
    run = Run.objects.get(pk=run_id)
    if not run.ended:
        raise Conflict("A run can be undone only once it has ended. Cancel it first.")
    if run.erased_at:
        raise Conflict("This run's data has been erased.")
    if earlier := _undo_in_place(run):
        return earlier
    document, inputs, warnings = _compensation(run)
    workflow = parse(document)
    new = draft(workflow, inputs, by, "")
    new.undoes = run

    def claim() -> None:
        locked = lock_run(run.id)
        if _undo_in_place(locked):
            raise _AlreadyUndoing
        if locked.ended_at != run.ended_at:
            raise Conflict("This run was retried while its undo was being planned.")
        append_event(locked, "run.undo", by=by, run=str(new.id), through=run.event_count)

    try:
        return create(new, workflow, inputs, warnings=warnings, first=claim)
    except _AlreadyUndoing:
        return undo(run_id, by=by)


def undo_on_failure(run: Run) -> None:
    """For `on_failure: "undo"`. It asks once, and not for a run that a person ended or narrowed."""
    stopped = any(hold.kind != HoldKind.FAILURES for hold in refusals(run))
    if (run.state == RunState.FAILED or run.tally[EffectState.FAILED]) and not (stopped or run.undos.exists()):
        undo(run.id, by=run.submitter)


def _undo_in_place(run: Run) -> Run | None:
    """One that is under way, or that covered everything which has succeeded by now."""
    last = run.undos.order_by("-created_at").first()
    if last is None or (last.ended and last.state != RunState.SUCCEEDED):
        return None
    asked = run.events.filter(kind="run.undo").latest("number")
    settled_since = run.events.filter(kind="effects.moved", number__gt=asked.data["through"]).exists()
    return None if last.ended and settled_since else last


def _compensation(run: Run) -> tuple[Json, Json, list[str]]:
    plan = Plan.from_json(run.stored("plan"))
    nodes, inputs, warnings = list[Json](), dict[str, list[Json]](), list[str]()
    for step in reversed(run.steps.all()):
        planned = plan.node(step.node)
        if planned is None or not step.tally:
            continue
        calls, lasting = _undoing_calls(step)
        for (action, undoer), rows in calls.items():
            name = f"undo_{len(nodes) + 1}"
            inputs[name] = rows
            nodes.append(
                {
                    "id": name,
                    "label": f"Undo {step.node}",
                    "type": "effect",
                    "action_id": undoer,
                    "connection": planned.uses[action],
                    "for_each": f"{{{{ctx.{name}}}}}",
                    "args": "{{ctx.item.args}}",
                    "once_key": "undo {{ctx.item.undoes}}",
                }
            )
        warnings += [f'{n:,} of node "{step.node}" ({action}) cannot be undone.' for action, n in lasting.items()]
        if unsettled := sum(step.tally.get(state, 0) for state in (EffectState.SETTLING, EffectState.UNKNOWN)):
            warnings.append(f'{unsettled:,} of node "{step.node}" are not settled, and this does not undo them.')
    if not nodes:
        raise Conflict(" ".join(["Nothing in this run is left that can be undone.", *warnings]))
    drifted = changes(run.pins.latest("number").document, Setup(plan).bindings())
    warnings += [f"Since the run that this undoes: {change}" for change in drifted]
    return {"title": f"Undo: {run.title}"[:200], "nodes": nodes}, inputs, warnings


def _undoing_calls(step: Step) -> tuple[dict[tuple[str, str], list[Json]], Counter[str]]:
    """For each action and its undo, the calls still needed; and how many effects of each action have no undo."""
    actions, key = catalog(), master_key()
    calls, lasting = defaultdict[tuple[str, str], list[Json]](list), Counter[str]()
    for start in reversed(range(0, step.list_length, CHUNK)):
        done = step.effects.filter(state=EffectState.SUCCEEDED, writes=True, index__gte=start, index__lt=start + CHUNK)
        results = {row[0]: row[1] for row in bulk.select(done, ["id", "result"])}
        with refusing_a_broken_seal():
            effects = check_seals(key, step, load(done))
        for effect in reversed(effects):
            action, call, text = actions.get(effect.action), effect.call(step), results.get(effect.id)
            result = json.loads(text) if text else None
            # A person's word that it happened brings none of the provider's ids that an undo needs.
            by_word = isinstance(result, dict) and list(result) == ["confirmed_by"]
            if action and not by_word and (opposite := action.undo(call, result)):
                calls[effect.action, opposite[0]].append({"undoes": call.key, "args": opposite[1]})
            else:
                lasting[effect.action] += 1
    return calls, lasting
