"""Read and save workflows by name."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.core.cache import cache
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from console.audit import trail
from console.models.accounts import User
from console.models.workflows import SavedWorkflow, WorkflowVersion
from console.teams.access import hidden_from, require_use
from engine import api
from engine.core.data import Json, data_digest, printable
from engine.core.errors import Conflict, Invalid, Problem
from engine.core.values import shown
from engine.models import Connection, Run, StandingApproval
from engine.planning.planner import make_plan
from engine.planning.systems import ConnectionFacts
from engine.workflow.nodes import Workflow
from engine.workflow.parse import parse
from engine.workflow.reader import read_document, with_lines

_NAME = re.compile(r"\w(?:[\w ./-]{0,198}\w)?")


def latest_document(name: str) -> Json | None:
    versions = WorkflowVersion.objects.filter(workflow__name=printable(name, 200)).order_by("-number")
    return versions.values_list("document", flat=True).first()


def workflow_named(name: str) -> SavedWorkflow:
    workflow = SavedWorkflow.objects.filter(name=printable(name, 200)).first()
    if workflow is None:
        raise Invalid([Problem("workflow", f"No workflow is saved as {shown(name)}.")])
    return workflow


def latest_versions() -> QuerySet[WorkflowVersion]:
    newer = WorkflowVersion.objects.filter(workflow=OuterRef("workflow"), number__gt=OuterRef("number"))
    latest = WorkflowVersion.objects.filter(~Exists(newer)).select_related("workflow")
    return latest.defer("text", "document").order_by("workflow__name")


def version_of(run: Run) -> WorkflowVersion | None:
    """Find the saved version that a run was started from. It is kept, because a live page asks every second."""

    def find() -> int:
        versions = versions_behind(run.workflow_digest, run.workflow_name, run.created_at)
        return versions[0].pk if versions else 0

    if not run.saved:
        return None
    versions = WorkflowVersion.objects.select_related("workflow").defer("text", "document")
    return versions.filter(pk=cache.get_or_set(f"version:{run.pk}", find, 86_400) or 0).first()


def versions_behind(digest: str, name: str, at: datetime) -> list[WorkflowVersion]:
    """List the versions of a workflow and its sub-workflows then in use. Empty unless they give `digest`."""
    found: dict[str, WorkflowVersion] = {}

    def document_then(wanted: str) -> Any:
        versions = WorkflowVersion.objects.filter(workflow__name=printable(wanted, 200), saved_at__lte=at)
        version = versions.select_related("workflow").defer("text").order_by("-number").first()
        return version and found.setdefault(wanted, version).document

    try:
        workflow = parse(document_then(name), document_then)
    except Invalid:
        return []
    return list(found.values()) if data_digest(workflow.document) == digest else []


def read_workflow(text: str, name: str = "") -> tuple[Json, Workflow]:
    """Return the document as written, and the workflow with today's sub-workflows. Each problem carries its line.

    `name` is what it is about to be saved as, so that a loop through that name shows now.
    """
    data = text.encode(errors="surrogatepass")
    document = read_document(data, "workflow")
    try:
        return document, parse(document, lambda wanted: document if wanted == name else latest_document(wanted))
    except Invalid as error:
        raise with_lines(error, data) from None


def connections_used(document: Json | None) -> set[str]:
    """Find a workflow's connections by planning with every input unknown. A missing one does not hide the others."""
    known = {each.name: ConnectionFacts(each.provider, each.base_url) for each in Connection.objects.all()}
    for connections in (known, None):
        with suppress(Invalid):
            workflow = parse(document, latest_document)
            return make_plan(workflow, None, api.catalog(), connections=connections).plan.connections
    return set()


def reasons_to_keep(workflow: SavedWorkflow) -> list[str]:
    reasons = [f'The schedule "{schedule}" runs it.' for schedule in workflow.schedules.all()]
    live = (StandingApproval.State.REQUESTED, StandingApproval.State.ACTIVE)
    if StandingApproval.objects.filter(workflow_name=workflow.name, state__in=live, expires_at__gt=timezone.now()):
        reasons.append("It has a standing approval. Revoke that first.")
    return reasons + [f'"{other.workflow}" includes it.' for other in _including(workflow.name)]


def _including(name: str) -> list[WorkflowVersion]:
    return [other for other in latest_versions().exclude(workflow__name=name) if name in _included(other)]


def _included(version: WorkflowVersion) -> set[str]:
    names = set()

    def note(name: str) -> Json | None:
        names.add(name)
        return latest_document(name)

    with suppress(Invalid):
        parse(version.document, note)
    return names


def _require_teams(username: str, name: str, documents: list[Json]) -> None:
    """Refuse an outsider's edit: a schedule runs the latest version in a member's name, on the team's connection."""
    user = User.objects.filter(username=username).first()  # the command line is nobody
    if user and hidden_from(user):
        documents += [other.document for other in _including(name)]
        require_use(username, set().union(*map(connections_used, documents)))


def save_workflow(name: str, text: str, *, by: str, based_on: int | None = None) -> WorkflowVersion:
    """Add a version, unless the text is the latest one's. It goes live at once, so it must have a plan.

    `based_on` is the version that the author began from, 0 for a new name. If another has been saved since, Conflict.
    """
    if not _NAME.fullmatch(name):
        cause = "use up to 200 letters, digits, spaces and . / _ -, beginning and ending with a letter or digit."
        raise Invalid([Problem("name", cause)])
    text = text.replace("\r\n", "\n")
    document, workflow = read_workflow(text, name)
    try:
        api.plan_here(workflow, None, submitter=by, name=name)
    except Invalid as error:
        raise with_lines(error, text.encode()) from None
    with transaction.atomic():
        saved, _ = SavedWorkflow.objects.select_for_update().get_or_create(name=name)
        latest = saved.versions.order_by("-number").first()
        if latest and latest.text == text:
            return latest
        _require_teams(by, name, [document, *([latest.document] if latest else [])])
        if latest and based_on == 0:
            raise Conflict(f'A workflow is already saved as "{name}". Choose another name, or edit that one.')
        if latest and based_on not in (None, latest.number):
            raise Conflict(
                f"{latest.saved_by} saved version {latest.number} while you were editing version {based_on}."
            )
        version = saved.versions.create(
            number=latest.number + 1 if latest else 1,
            title=printable(workflow.title, 200),
            text=text,
            document=document,
            saved_by=by,
        )
        trail.record(by, "workflow.saved", name, version=version.number)
    return version
