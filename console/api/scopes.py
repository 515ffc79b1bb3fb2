"""Which calls a narrowed token may make. A call that `SCOPES` does not list is refused to every narrowed token."""

from collections.abc import Callable, Mapping
from typing import Any

from django.db.models import Q
from rest_framework.request import Request

from console.errors import Forbidden
from console.models.accounts import ApiToken
from engine.models import Run

# Takes the token, the request and the values in its address.
Condition = Callable[[ApiToken, Request, Mapping[str, Any]], bool]


def _always(token: ApiToken, request: Request, address: Mapping[str, Any]) -> bool:
    return True


def _any_workflow(token: ApiToken, request: Request, address: Mapping[str, Any]) -> bool:
    return not token.workflows


def _its_workflow(token: ApiToken, request: Request, address: Mapping[str, Any]) -> bool:
    if not token.workflows:
        return True
    named = address.get("name") or (request.data.get("workflow") if isinstance(request.data, Mapping) else None)
    return named in token.workflows


def _its_run(token: ApiToken, request: Request, address: Mapping[str, Any]) -> bool:
    which = Q(pk=address["run_id"]) if "run_id" in address else Q(holds=address["request_id"])
    return Run.objects.filter(which, _own_runs(token)).exists()


def _its_run_and_any_workflow(token: ApiToken, request: Request, address: Mapping[str, Any]) -> bool:
    return not token.workflows and _its_run(token, request, address)


_READ_A_RUN = {"read": _always, "submit": _its_run}
_READ_TO_DECIDE = {"read": _always, "decide": _always}

# By the call's name in the OpenAPI document: each scope that opens it, and on what condition.
SCOPES: dict[str, Mapping[str, Condition]] = {
    "plan": {"read": _always, "submit": _its_workflow, "save": _always},
    "submit_run": {"submit": _its_workflow},
    **{call: {"read": _always, "submit": _always} for call in ("list_runs", "search_effects")},  # see `listed_runs`
    **dict.fromkeys(("read_run", "list_effects", "list_events", "list_attempts", "read_receipt"), _READ_A_RUN),
    **dict.fromkeys(("read_output", "list_items"), _READ_A_RUN),
    **{
        f"{verb}_run": {"submit": _its_run_and_any_workflow}
        for verb in ("cancel", "pause", "resume", "reconcile", "retry", "undo")
    },
    **{call: {"submit": _its_run} for call in ("start_program", "finish_program")},
    "list_approvals": _READ_TO_DECIDE,
    "read_approval": _READ_TO_DECIDE | _READ_A_RUN,
    "read_approval_items": _READ_TO_DECIDE | _READ_A_RUN,
    "decide": {"decide": _always},
    "list_comments": _READ_TO_DECIDE | _READ_A_RUN,
    "add_comment": {"decide": _always, "submit": _its_run},
    "list_standing_approvals": _READ_TO_DECIDE,
    "read_standing_approval": _READ_TO_DECIDE,
    "request_standing_approval": {"save": _always},
    "decide_standing_approval": {"decide": _always},
    "revoke_standing_approval": {"decide": _always},
    "list_workflows": {"read": _always, "save": _always, "submit": _always},  # filtered by `listed_versions`
    "read_workflow": {"read": _always, "save": _always, "submit": _its_workflow},
    "save_workflow": {"save": _always},
    # A schedule starts runs and outlives a token, so no narrowed token may add, change or resume one.
    **{call: {"read": _always} for call in ("list_schedules", "read_schedule")},
    **{call: {"save": _always} for call in ("pause_schedule", "delete_schedule")},
    "list_actions": {"read": _always, "save": _always, "submit": _any_workflow},
}


def check_scope(request: Request, call: str, address: Mapping[str, Any]) -> None:
    token, opened_by = token_of(request), SCOPES.get(call, {})
    if token.scopes and not any(s in opened_by and opened_by[s](token, request, address) for s in token.scopes):
        raise Forbidden(f"This token may only {token.powers}. Make another on your account page.")


def listed_runs(request: Request) -> Q:
    """Return the filter for the runs that this token may list."""
    token = token_of(request)
    return Q() if not token.scopes or "read" in token.scopes else _own_runs(token)


def listed_versions(request: Request) -> Q:
    """Return the filter for the versions of saved workflows that this token may list."""
    token = token_of(request)
    return Q() if not token.workflows or "read" in token.scopes else Q(workflow__name__in=token.workflows)


def _own_runs(token: ApiToken) -> Q:
    of_its_workflows = Q(saved=True, workflow_name__in=token.workflows) if token.workflows else Q()
    return Q(submitter=token.user.username) & of_its_workflows


def token_of(request: Request) -> ApiToken:
    assert isinstance(request.auth, ApiToken), "the API takes no other proof"
    return request.auth
