"""Retry: new effects, with new keys and through the gate, for those that definitely failed."""

import uuid

from django.db import transaction

from engine.admission.plans import start
from engine.core.errors import Conflict
from engine.ledger.effects import retally
from engine.ledger.ending import NOT_REACHED, has_written
from engine.ledger.holds import refusals
from engine.ledger.pins import refusing_a_broken_seal
from engine.ledger.runs import append_event, lock_run, update_run
from engine.models import Effect, EffectState, HoldState, Run, RunState, Step, StepState
from engine.planning.plan import Plan
from engine.store import bulk
from engine.store.frozen import CHUNK, INSERTED_COLUMNS, check_seals, load, seal_prefix
from engine.store.keys import master_key
from engine.store.prices import stale_price
from engine.store.registry import catalog
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, Node, Workflow
from engine.workflow.parse import parse


@transaction.atomic
def retry(run_id: uuid.UUID, *, by: str) -> Run:
    run = lock_run(run_id)
    _check_retriable(run)
    workflow = parse(run.stored("workflow"))
    nodes = workflow.nodes
    writing = [node.id for node in Plan.from_json(run.stored("plan")).nodes if node.writes]
    reopened, feed_writes = set[str](), with_sources(writing, nodes)
    for step, node in zip(run.steps.all(), nodes, strict=True):
        if isinstance(node, CallNode) and step.frozen and _renew_failures(step, workflow):
            # Its condition is tested again if the retry may change it: a fallback must not follow a success.
            _reopen(step, StepState.WAITING if node.cond is not None and node.reads & reopened else StepState.ACTIVE)
            reopened.add(node.id)
        elif step.state == StepState.FAILED:
            _reopen(step, StepState.WAITING)  # from the start, since what failed may have been its condition
        if step.frozen and step.state != StepState.SKIPPED and _follows(node, reopened):
            # Its items for the earlier failures were null, and are filled in once those have succeeded.
            step.frozen = False
            _reopen(step, StepState.WAITING if step.state == StepState.WAITING else StepState.FREEZING)
            reopened.add(node.id)
        elif step.ended_at and node.reads & reopened and node.id in feed_writes:
            step.error = "it had already run on the results from before the retry, so what it leads to may be missing."
            step.save(update_fields=["error"])
        if step.state != StepState.DONE:
            _restore_unreached(step)
    if not reopened:
        raise Conflict("No call of this run has definitely failed, so there is nothing to retry.")
    append_event(run, "run.retry", by=by)
    update_run(run, error="", ended_at=None)
    start(run)
    return run


def _check_retriable(run: Run) -> None:
    if run.state not in (RunState.PARTIAL, RunState.FAILED):
        raise Conflict(f"Only a run that ended partial or failed can be retried, and this one is {run.state}.")
    if run.erased_at:
        raise Conflict("This run's data has been erased.")
    if run.holds.filter(state=HoldState.OPEN).exists():
        raise Conflict("A request about this run's calls in doubt is open. It can be retried once that is decided.")
    if refusals(run):
        raise Conflict("This run ended because a request was not approved, so it cannot go on. Submit it again.")
    if any(not undo.ended or has_written(undo) for undo in run.undos.all()):
        raise Conflict("This run has been undone, or an undo is under way, so it cannot be retried.")


def _follows(node: Node, reopened: set[str]) -> bool:
    if not (isinstance(node, CallNode) and isinstance(node.for_each, str)):
        return False
    source = node.for_each.replace(" ", "")
    return any(source == f"{{{{nodes.{name}.{field}}}}}" for name in reopened for field in ("items", "output"))


def _reopen(step: Step, state: StepState) -> None:
    step.state, step.error, step.ended_at, step.recent, step.gated_pin = state, "", None, "", 0
    step.save(update_fields=["state", "error", "ended_at", "recent", "gated_pin", "frozen"])


def _renew_failures(step: Step, workflow: Workflow) -> int:
    key, prefix, actions, renewed = master_key(), seal_prefix(step), catalog(), 0
    failed = step.effects.filter(state=EffectState.FAILED, superseded=False)
    while recipients := dict(failed.order_by("index").values_list("id", "recipient")[:CHUNK]):
        chunk = Effect.objects.filter(id__in=recipients)
        with refusing_a_broken_seal():
            effects = check_seals(key, step, load(chunk))
        if why := stale_price(step, effects, actions, workflow):  # a drift hold checks only what is pending
            raise Conflict(why)
        for effect in effects:
            effect.generation += 1
            effect.seal = effect.expected_seal(key, prefix)
        chunk.update(superseded=True)
        bulk.insert(Effect, INSERTED_COLUMNS, [effect.as_new_row(step, recipients[effect.id]) for effect in effects])
        writes = sum(effect.writes for effect in effects)
        retally(step, {EffectState.FAILED: -writes, EffectState.PENDING: writes})
        renewed += len(effects)
    return renewed


def _restore_unreached(step: Step) -> None:
    unreached = step.effects.filter(state=EffectState.SKIPPED, error=NOT_REACHED)
    writes = unreached.filter(writes=True).count()
    unreached.update(state=EffectState.PENDING, error="")
    retally(step, {EffectState.SKIPPED: -writes, EffectState.PENDING: writes})
