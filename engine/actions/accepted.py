"""Follow a write that was answered 202 Accepted, at its `Location`, until the provider says how it ended."""

import time
from collections.abc import Callable
from typing import Any

from engine.actions.answers import (
    BAD_ITEM,
    BAD_SETUP,
    Stop,
    Verdict,
    fault_in,
    fault_of_no,
    meaning_of_status,
)
from engine.actions.bodies import value_at
from engine.actions.protocol import Call, Endpoint, Failed, Settling, Succeeded, Unknown
from engine.actions.requests import Request, perform, resolve_url, successful_body
from engine.actions.secrets import hide, safe_cause
from engine.actions.transport import Reply
from engine.core.data import dumps
from engine.core.values import snake_case

_NOTE = "planpin_note"
_LOCATION = "planpin_location"
_LOCATION_HEADERS = ("Operation-Location", "Azure-AsyncOperation", "Location")
# A Location may name a record that does not exist yet.
_UNREADABLE_FOR_S = 600
_STATE_PATHS = [
    f"{within}{name}"
    for within in ("", "data.", "data.attributes.", "job.", "job_status.")
    for name in ("status", "state", "Status", "State", "jobStatus", "job_status")
]
_WAITING = frozenset(
    {"accepted", "created", "in_progress", "inprogress", "new", "not_started", "pending", "processing", "queued"}
    | {"received", "running", "scheduled", "started", "submitted", "waiting", "working"}
)
_DONE = frozenset({"complete", "completed", "done", "finished", "ok", "succeeded", "success", "successful"})
_FAILED = frozenset({"declined", "denied", "failed", "failure", "refused", "rejected"})
_BROKEN_OFF = frozenset({"aborted", "canceled", "cancelled", "error"})
# For a module's process, which cannot import this file: where a job is, and the text of one that may still be going on.
HOW_TO_FOLLOW = {
    "headers": _LOCATION_HEADERS,
    "waiting": r'(?i)(done|completed?|finished)"\s*:\s*false|stat(us|e)"\s*:\s*"({})"'.format(
        "|".join(sorted(_WAITING)).replace("_", ".?")
    ),
}


def is_accepted(status: int) -> bool:
    return meaning_of_status(status).write is Verdict.ACCEPTED


def outcome_of_accepted(endpoint: Endpoint, url: str, reply: Reply, body: Any) -> Settling | Succeeded:
    """Return `Settling` for a 202 whose Location can be followed, else `Succeeded`. The write was sent to `url`."""
    location = next((reply.headers[name] for name in _LOCATION_HEADERS if reply.headers.get(name)), None)
    if location is None:
        return only_accepted(endpoint, body, "gave no Location at which to follow it")
    try:
        location = resolve_url(endpoint, url, location, "named")
    except Stop:
        return only_accepted(endpoint, body, "gave a Location outside its address")
    return Settling({_LOCATION: hide(location, endpoint.secret), "answer": body})


def only_accepted(endpoint: Endpoint, body: Any, why: str) -> Succeeded:
    """Count a bare 202 as sent, since many services say no more to any write. The result says what is not known."""
    note = f"{endpoint.name} accepted the call (202) and {why}, so Planpin cannot say that it was carried out."
    return Succeeded((body or {}) | {_NOTE: note} if body is None or isinstance(body, dict) else body)


def has_location(result: Any) -> bool:
    return isinstance(value_at(result, _LOCATION), str)


def follow_location(
    endpoint: Endpoint,
    call: Call,
    result: Any,
    judge: Callable[[Any], Succeeded | Settling | Failed | None] | None = None,
) -> Succeeded | Failed | Unknown | None:
    """Read the Location in a result of `outcome_of_accepted`. None means that the work goes on.

    `judge` knows the provider's own words, and reads the body first.
    """
    try:
        url, reply = perform(endpoint, Request("GET", result[_LOCATION]))
        if is_accepted(reply.status):
            return None
        body = successful_body(endpoint, reply, writes=False)
    except Stop as stop:
        if isinstance(stop.outcome, Failed) and time.time() - call.first_sent_at > _UNREADABLE_FOR_S:
            return Unknown(f"The call was accepted, but its Location cannot be read. {stop}", resend=False)
        return None
    if judge and (judged := judge(body)):
        return None if isinstance(judged, Settling) else judged
    # A redirect leads from the job to the record that it made, whose state is the record's own affair.
    state, moved = _state_in(body), url != result[_LOCATION]
    is_record = not judge and (not state or (moved and state not in _BROKEN_OFF | _FAILED))
    return _outcome_of_job(endpoint, result["answer"], body, reply.status, is_record=is_record)


def outcome_of_followed(endpoint: Endpoint, first: Any, status: int, body: Any) -> Succeeded | Failed | Unknown:
    """Judge the last that a Location said, where it cannot be read again. `status` is 0 if it never answered."""
    answered = status and not is_accepted(status)
    outcome = _outcome_of_job(endpoint, first, body, status, is_record=not _state_in(body)) if answered else None
    return outcome or Unknown(f"{endpoint.name} accepted the call, and did not finish it in time.", resend=False)


def _outcome_of_job(
    endpoint: Endpoint, first: Any, body: Any, status: int, *, is_record: bool
) -> Succeeded | Failed | Unknown | None:
    state = _state_in(body)
    if state in _WAITING:
        return None
    said = safe_cause(dumps(body), endpoint.secret)
    if state in _FAILED and _failed_whole(body):
        failure = fault_of_no(body, BAD_SETUP if state.startswith("fail") else BAD_ITEM)
        cause = f"{endpoint.name} accepted the call, and says that it then failed: {said}"
        return Failed(cause, conclusive=True, code=failure.code or state, refused=failure.meaning.items_fault)
    if fault := fault_in(body, status, writes=True):
        if fault.meaning.read is Verdict.THROTTLED:
            return None
        return Unknown(f"{endpoint.name} accepted the call, and then reported errors: {said}", resend=False)
    if state in _DONE or is_record:
        both = isinstance(first, dict) and isinstance(body, dict)
        return Succeeded(first | body if both else first if body is None else body)
    return Unknown(f"{endpoint.name} accepted the call, and does not say that it is done: {said}", resend=False)


def _failed_whole(body: Any) -> bool:
    """Whether a job failed with no part done. An error about our key or rate is the read's, not the job's."""
    has_parts = value_at(body, "errors") or value_at(body, "results")
    return not has_parts and fault_of_no(body, BAD_ITEM).meaning.items_fault


def _state_in(body: Any) -> str:
    if any(value_at(body, name) is False for name in ("done", "complete", "completed", "finished")):
        return "running"
    states = (value_at(body, path) for path in _STATE_PATHS)
    return snake_case(next((state for state in states if isinstance(state, str)), "")[:100])
