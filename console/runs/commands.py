"""Who may start a run and who may act on one, for pages and the API alike."""

from collections.abc import Callable
from typing import Any

from console.errors import Forbidden
from console.models.accounts import User
from console.teams.access import connections_of, require_use, why_not_use
from console.workflows.saved import latest_document
from engine import api
from engine.core.data import Json, printable
from engine.core.errors import Invalid
from engine.models import Run
from engine.planning.plan import Plan

VERBS: dict[str, Callable[..., Run]] = {
    "cancel": api.cancel,
    "pause": api.pause,
    "reconcile": api.reconcile,
    "resume": api.resume,
    "retry": api.retry,
    "undo": api.undo,
}


def start(
    user: User,
    workflow: Json | str,
    inputs: Json,
    *,
    idempotency_key: str = "",
    look_first: bool = False,
    schedule: str = "",
) -> Run:
    """Submit a document, or the latest version of the workflow saved under that name."""
    require_author(user)
    document, name = resolve(workflow)
    return api.submit(
        document,
        inputs,
        submitter=user.username,
        name=name,
        saved=latest_document,
        idempotency_key=idempotency_key,
        look_first=look_first,
        schedule=schedule,
    )


def plan(user: User, document: Json, inputs: Json, name: str = "") -> Plan:
    """Return the plan that `start` would put to policy. It stores nothing."""
    made = api.plan(document, inputs, submitter=user.username, name=name, saved=latest_document)
    require_use(user.username, made.connections)
    return made


def resolve(workflow: Json | str) -> tuple[Json, str]:
    """Return the document, and its saved name if it was given by name."""
    if not isinstance(workflow, str):
        return workflow, ""
    name = printable(workflow, 200)
    document = latest_document(name)
    if document is None:
        raise Invalid(f'workflow: no workflow is saved as "{name}".')
    return document, name


def require_author(user: User) -> None:
    if not user.has_role("author"):
        raise Forbidden("Only people with the author role may do this.")


def why_not(user: User, run: Run, verb: str) -> str | None:
    """Say why this person may not give a run this command, whatever the run's state allows."""
    roles = user.roles
    theirs = run.submitter == user.username and "author" in roles
    if verb == "undo":  # a new run, which needs its own approval
        if "author" not in roles:
            return "Only people with the author role may ask for an undo."
        return why_not_use(user.username, connections_of(run))
    if verb == "retry":
        return None if theirs or "admin" in roles else "Only the run's submitter or an admin may retry it."
    if theirs or roles & {"approver", "admin"}:
        return None
    return f"Only the run's submitter, an approver or an admin may {verb} it."


def act(user: User, run: Run, verb: str, **terms: Any) -> Run:
    """Give a run a command, outside any transaction. Return the run, or for an undo the new one."""
    if verb not in VERBS:
        raise Invalid(f"A run can be told to {', '.join(VERBS)}; not to {printable(verb, 40)}.")
    if reason := why_not(user, run, verb):
        raise Forbidden(reason)
    return VERBS[verb](run.pk, by=user.username, **terms)
