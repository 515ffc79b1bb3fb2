"""Submit a workflow and its inputs. The run is stored as a draft that nobody sees until all of it is there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from engine.admission.copies import lookalikes, parse_for_budgets, resembling
from engine.admission.known import freeze_known
from engine.admission.plans import (
    discard_draft,
    estimate_of,
    may_look,
    must_rehearse,
    pin_subject,
    planned_findings,
    planned_repeats,
    put_to_policy,
    steps_for,
)
from engine.admission.standing import seal_under_standing
from engine.core.data import Json, data_digest, printable
from engine.core.errors import Conflict, Invalid
from engine.ledger.pins import seal_pin
from engine.ledger.runs import append_event, lock_run, start_run, update_run
from engine.models import Run, RunSource, RunState, Step
from engine.planning.plan import Plan
from engine.planning.planner import Planned
from engine.store.crash_points import crash_point
from engine.store.keys import master_key
from engine.store.registry import Setup, plan_here
from engine.store.repeats import Repeats
from engine.store.sources import note_source_files
from engine.workflow.inputs import resolve_inputs
from engine.workflow.nodes import Workflow
from engine.workflow.parse import Saved

_DRAFT_LIFETIME = timedelta(hours=1)


def plan(document: Any, inputs: Json, *, submitter: str = "", name: str = "", saved: Saved | None = None) -> Plan:
    """Work out what `submit` would put to policy. It stores nothing."""
    return _planned(*_draft(document, inputs, submitter, name, saved), saved).plan


def submit(
    document: Any,
    inputs: Json,
    *,
    submitter: str,
    name: str = "",
    saved: Saved | None = None,
    idempotency_key: str = "",
    look_first: bool = False,
    schedule: str = "",
) -> Run:
    """Plan and store a run, outside any transaction. One submitter's `idempotency_key` always gives one run."""
    if len(idempotency_key) > 255 or not idempotency_key.isprintable():
        raise Invalid("An idempotency key is printable text of at most 255 characters.")
    run, workflow, resolved = _draft(document, inputs, submitter, name, saved)
    run.schedule = schedule
    if not idempotency_key:
        return _create(run, workflow, resolved, saved, look_first)
    # A saved workflow goes by its name, so that a repeat still matches after the workflow has been edited.
    run.request_digest = data_digest([name or document, inputs, look_first])
    rivals = Run.objects.filter(submitter=submitter, idempotency_key=idempotency_key)
    if not rivals.exists():
        try:
            return _create(run, workflow, resolved, saved, look_first, idempotency_key)
        except IntegrityError:
            if not rivals.exists():
                raise
    first = rivals.get()
    if first.request_digest != run.request_digest:
        raise Conflict(f"This idempotency key was used for run {first.id}, with another workflow or other inputs.")
    return first


def _draft(document: Any, inputs: Json, submitter: str, name: str, saved: Saved | None) -> tuple[Run, Workflow, Json]:
    workflow, counts_as = parse_for_budgets(document, saved)
    inputs = resolve_inputs(workflow, inputs)
    run = Run(
        title=printable(workflow.title, 200),
        workflow_name=printable(name or workflow.title, 200),
        saved=bool(name),
        counts_as=counts_as,
        workflow_digest=data_digest(workflow.document),
        inputs_digest=data_digest(inputs),
        submitter=submitter,
        due_at=timezone.now() + _DRAFT_LIFETIME,
    )
    return run, workflow, inputs


def _planned(run: Run, workflow: Workflow, inputs: Json, saved: Saved | None) -> Planned:
    made = plan_here(workflow, inputs, submitter=run.submitter, name=run.saved_name, warnings=_reused(run, inputs))
    return replace(made, plan=resembling(run, made.plan, lookalikes(run, made.plan, saved)))


def _reused(run: Run, inputs: Json) -> list[str]:
    same_workflow = Q(workflow_digest=run.workflow_digest) | Q(workflow_name=run.workflow_name)
    same = Run.objects.filter(same_workflow, inputs_digest=run.inputs_digest).exclude(state=RunState.REJECTED)
    earlier = same.order_by("-created_at").first() if inputs else None
    if earlier is None:
        return []
    return [
        f"These same inputs were already used by run {earlier.id.hex[:8]} on {earlier.created_at:%Y-%m-%d} "
        f"({earlier.get_state_display().lower()})."
    ]


def _create(
    run: Run, workflow: Workflow, inputs: Json, saved: Saved | None, look_first: bool, idempotency_key: str = ""
) -> Run:
    planned = _planned(run, workflow, inputs, saved)
    made, setup = planned.plan, Setup(planned.plan)
    if unset := setup.unset_secrets():
        raise Invalid(" ".join(unset))
    run.estimate = estimate_of(made)
    run.looking = must_rehearse(run, workflow, made) or (look_first and may_look(run, workflow, made))
    steps = steps_for(run, workflow)
    note_source_files(steps, workflow, inputs)
    try:
        with transaction.atomic():
            run.save(force_insert=True)
            RunSource.objects.create(run=run, plan=made.to_json(), workflow=workflow.document, inputs=inputs)
            Step.objects.bulk_create(steps)
            append_event(run, "run.submitted", by=run.submitter, undoes=None)
        if not run.looking and made.decision != "block":
            freeze_known(master_key(), workflow, planned, steps, setup.catalog, lambda: _locked(run))
        bindings, repeats = setup.bindings(), planned_repeats(run, made, steps)
        findings = {} if run.looking else planned_findings(run, made, workflow, steps, setup.catalog, repeats)
        with transaction.atomic():
            run = lock_run(run.id)
            update_run(run, idempotency_key=idempotency_key, due_at=None)
            _open(run, made, steps, bindings, findings, repeats)
            crash_point("before", "submit")
    except Exception:
        discard_draft(run)
        raise
    crash_point("after", "submit")
    return run


@contextmanager
def _locked(run: Run) -> Iterator[Run]:
    with transaction.atomic():
        yield lock_run(run.id)


def _open(run: Run, made: Plan, steps: Sequence[Step], bindings: Json, findings: Json, repeats: Repeats) -> None:
    must_be_seen = repeats or any(node.listed is not None for node in made.nodes)
    if made.decision == "require_human" and not must_be_seen and seal_under_standing(run, made, steps, bindings):
        start_run(run, looking=False)
    elif run.looking:
        seal_pin(run, pin_subject(run, made.to_json(), bindings), {}, basis="policy")
        start_run(run)
    else:
        put_to_policy(run, made, steps, bindings, findings, repeats)
