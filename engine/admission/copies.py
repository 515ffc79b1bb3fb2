"""Keep a workflow's budget from being escaped by a copy of the workflow.

A copy with the same nodes counts against the budget. Nothing can tell an edited copy from another job that makes the
same writes, so there a person is told and asked.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from engine.core.data import Json, data_digest
from engine.core.errors import Invalid
from engine.models import Budget, Run
from engine.planning.plan import Plan
from engine.store.registry import plan_here, verdict_here, version_approved
from engine.workflow.nodes import Workflow
from engine.workflow.parse import Saved, parse


def parse_for_budgets(document: Json, saved: Saved | None) -> tuple[Workflow, list[str]]:
    """Parse a document, and name the saved workflows that it includes or copies, whatever its title and labels."""
    names = set[str]()

    def noting(name: str) -> Json | None:
        names.add(name)
        return saved(name) if saved else None

    workflow = parse(document, saved and noting)
    for name in _budgeted():
        if any(_outline(original) == _outline(document) for original in _versions(name, saved)):
            names.add(name)
    return workflow, sorted(names)


def lookalikes(run: Run, plan: Plan, saved: Saved | None) -> list[str]:
    """Name the workflows that make one of a plan's writes, and whose budgets do not count its run."""
    writes, found = _writes(plan), []
    others = [name for name in _budgeted() if name not in (run.workflow_name, *run.counts_as)] if writes else []
    for name in others if others and not version_approved(run.saved_name, run.workflow_digest) else ():
        with suppress(Invalid, StopIteration):
            original = plan_here(parse(next(_versions(name, saved)), saved), None, submitter="", name=name).plan
            found += [name] if writes & _writes(original) else []
    return found


def resembling(run: Run, plan: Plan, names: Sequence[str]) -> Plan:
    """Note a plan's `lookalikes` in it, and apply policy again."""
    if not names:
        return plan
    plan = replace(plan, resembles=tuple(names))
    verdict = verdict_here(run, plan)
    return replace(plan, decision=verdict.decision, reasons=verdict.reasons)


def _budgeted() -> list[str]:
    return sorted(set(Budget.objects.filter(scope=Budget.Scope.WORKFLOW).values_list("target", flat=True)))


def _versions(name: str, saved: Saved | None) -> Iterator[Json]:
    """Yield a workflow as it is saved, and as it last ran: an older budget may go by a title."""
    if document := saved and saved(name):
        yield document
    if last := Run.objects.filter(workflow_name=name, erased_at=None).order_by("-created_at").first():
        yield last.stored("workflow")


def _outline(document: Json) -> str:
    nodes = document.get("engine_spec", document).get("nodes") or ()
    return data_digest(
        [{key: value for key, value in node.items() if key not in ("label", "description")} for node in nodes]
    )


def _writes(plan: Plan) -> set[tuple[str, str]]:
    return {use for node in plan.nodes if node.writes and node.may_run for use in node.uses.items()}
