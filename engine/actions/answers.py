"""Sort a provider's answer into done, refused for good, not started or in doubt.

Only an answer that proves that nothing happened is a failure, because a failure is what Retry sends again.
"""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from engine.actions.bodies import parse_json, text_of, value_at
from engine.actions.protocol import Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.secrets import safe_cause
from engine.actions.transport import NotSent, Reply, TooLarge, TransportError
from engine.core.data import dumps
from engine.core.values import snake_case

Setback = Failed | Unreached | RateLimited | Unknown

_LONGEST_PAUSE_S = 3600.0


class Verdict(Enum):
    DONE = auto()
    ACCEPTED = auto()  # not done yet, and to be followed
    REFUSED = auto()  # for good: nothing happened, and asking again will not help
    NOT_STARTED = auto()  # try again
    PUT_OFF = auto()  # not started, and the provider asks for it later
    THROTTLED = auto()  # the same, and the whole connection should wait
    IN_DOUBT = auto()


class Meaning(NamedTuple):
    """What one kind of answer means for a write and for a read. A read changes nothing, so it is never in doubt."""

    read: Verdict
    write: Verdict
    items_fault: bool = False  # becomes `Failed.refused`


DONE = Meaning(Verdict.DONE, Verdict.DONE)
BAD_ITEM = Meaning(Verdict.REFUSED, Verdict.REFUSED, items_fault=True)
BAD_SETUP = Meaning(Verdict.REFUSED, Verdict.REFUSED)
NOT_STARTED = Meaning(Verdict.NOT_STARTED, Verdict.NOT_STARTED)
PUT_OFF = Meaning(Verdict.PUT_OFF, Verdict.PUT_OFF)
THROTTLED = Meaning(Verdict.THROTTLED, Verdict.THROTTLED)
INTERRUPTED = Meaning(Verdict.NOT_STARTED, Verdict.IN_DOUBT)
UNCLEAR = Meaning(Verdict.REFUSED, Verdict.IN_DOUBT)

# By status, and then by class of status, as RFC 9110 says to treat a status that one does not know.
HTTP_STATUSES: dict[int | str, Meaning] = {
    "2xx": DONE,  # unless the body says otherwise: see `fault_in`
    202: Meaning(Verdict.NOT_STARTED, Verdict.ACCEPTED),
    "3xx": UNCLEAR,  # a server may redirect after doing the work, or instead of doing it
    307: BAD_SETUP,
    308: BAD_SETUP,
    "4xx": BAD_SETUP,  # 401 and 403 among them
    400: BAD_ITEM,
    402: BAD_ITEM,
    404: BAD_ITEM,
    408: INTERRUPTED,  # gateways also send it when the server behind them is slow
    409: INTERRUPTED,  # often "that exists already", or "the first call is still running"
    410: BAD_ITEM,
    421: NOT_STARTED,
    422: BAD_ITEM,
    423: INTERRUPTED,
    425: INTERRUPTED,
    429: THROTTLED,
    499: INTERRUPTED,  # a gateway gave up waiting
    "5xx": INTERRUPTED,
    501: UNCLEAR,
    505: UNCLEAR,
}

# By what an answer calls its error, in snake case. The first match decides.
ERROR_WORDS: tuple[tuple[re.Pattern[str], Meaning], ...] = (
    # Slack says of internal_error and fatal_error that part of the work may have been done.
    (re.compile(r"(internal|fatal|server|unknown|unexpected)_?(error|failure)|^internal$|went_wrong"), INTERRUPTED),
    (re.compile(r"(?<!invalid_)time_?out|timed_out|deadline_exceeded|(^|service_)unavailable"), INTERRUPTED),
    (re.compile(r"(^|_)partial(ly)?(_|$)"), UNCLEAR),
    (re.compile(r"rate_?limit|throttl|too_many_requests"), THROTTLED),
    (re.compile(r"(^|_)(un)?auth(ed|entic|oriz|_|$)|api_?key|credential|token_(expired|revoked)"), BAD_SETUP),
    (re.compile(r"expired_token|scope|permission|forbidden|access_denied|account_inactive|quota"), BAD_SETUP),
    (re.compile(r"declin|not_found|insufficient_funds|expired_card|is_archived|bad_user_input"), BAD_ITEM),
    (re.compile(r"invalid_(account|address|card|email|number|phone|recipient|user)"), BAD_ITEM),
)

# By the enhanced status (RFC 3463) of a 5xx, then by reply code (RFC 5321), then by its class.
SMTP_REPLIES: dict[int | str, Meaning] = {
    "2xx": DONE,
    "4xx": PUT_OFF,
    421: THROTTLED,  # the server is closing the session
    "5xx": BAD_ITEM,  # only in answer to a recipient
    503: BAD_SETUP,
    530: BAD_SETUP,  # sign in first
    "5.1.7": BAD_SETUP,  # these two are about the sender, though some servers keep them for the first recipient
    "5.1.8": BAD_SETUP,
    "5.7": BAD_SETUP,  # the server's policy, such as against relaying
}

_CODE_PATHS = (
    *("error.decline_code", "error.code", "error", "error_code", "errorCode", "code", "error.type"),
    *("errors.0.extensions.code", "errors.0.code", "errors.0.type", "0.errorCode"),
)
_MESSAGE_PATHS = ("error.message", "error", "message", "errors.0.message", "errors.0")
_XML_PART_STATUS = re.compile(r"status>\s*HTTP/[\d.]+ +(\d{3})")


class Fault(NamedTuple):
    """What a body says went wrong, though its status is 2xx."""

    meaning: Meaning
    code: str


class Stop(Exception):
    """Ends a call early with its outcome."""

    def __init__(self, outcome: Setback) -> None:
        super().__init__(outcome.cause)
        self.outcome = outcome


def retry_after_s(reply: Reply) -> float | None:
    return read_retry_after(reply.headers.get("Retry-After", ""))


def read_retry_after(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return min(max(seconds, 0.0), _LONGEST_PAUSE_S) if math.isfinite(seconds) else None


def describe(endpoint: Endpoint, reply: Reply) -> str:
    said = safe_cause(text_of(reply).replace("\\/", "/"), endpoint.secret)
    return f"{endpoint.name} answered {reply.status}" + (f": {said}" if said else ".")


def meaning_of_status(status: int) -> Meaning:
    return HTTP_STATUSES.get(status) or HTTP_STATUSES.get(f"{status // 100}xx", UNCLEAR)


def setback_of(meaning: Meaning, cause: str, *, writes: bool, code: str, wait_s: float | None = None) -> Setback:
    """Build the outcome of a call from the meaning of its answer, for any meaning but `DONE`."""
    match meaning.write if writes else meaning.read:
        case Verdict.REFUSED:
            return Failed(cause, code=code, refused=meaning.items_fault)
        case Verdict.NOT_STARTED:
            return Unreached(cause, wait_s)
        case Verdict.PUT_OFF:
            return RateLimited(cause, wait_s, only_this_call=True)
        case Verdict.THROTTLED:
            return RateLimited(cause, wait_s)
    return Unknown(cause, retry_after_s=wait_s)


def setback_of_error(error: TransportError, *, writes: bool) -> Setback:
    meaning = NOT_STARTED if isinstance(error, NotSent) else UNCLEAR if isinstance(error, TooLarge) else INTERRUPTED
    return setback_of(meaning, str(error), writes=writes, code="too_large")


def setback_of_status(reply: Reply, cause: str, *, writes: bool) -> Setback:
    """Build the outcome for a status other than 2xx, whatever the body says."""
    meaning = meaning_of_status(reply.status)
    return setback_of(meaning, cause, writes=writes, code=str(reply.status), wait_s=retry_after_s(reply))


def setback_of_reply(endpoint: Endpoint, reply: Reply, *, writes: bool) -> Setback:
    """Build the outcome for a non-2xx reply. Its error code can overrule a 4xx: some services answer 400 to all."""
    body = _json_in(text_of(reply), endpoint.secret)
    code, meaning = code_in(body), meaning_of_status(reply.status)
    if 400 <= reply.status < 500:
        done_in_part = writes and any(_says(part, "true") for part in _parts_of(body))
        meaning = UNCLEAR if done_in_part else meaning_of_refusal(meaning, code)
    cause = describe(endpoint, reply)
    setback = setback_of(meaning, cause, writes=writes, code=code or str(reply.status), wait_s=retry_after_s(reply))
    return with_message(setback, endpoint, body)


def message_in(body: Any, secret: str) -> str:
    """Find the provider's own sentence about the error in a body, or nothing. A single word is a code."""
    texts = (value_at(body, path) for path in _MESSAGE_PATHS)
    return next((safe_cause(text, secret) for text in texts if isinstance(text, str) and " " in text.strip()), "")


def with_message(setback: Setback, endpoint: Endpoint, body: Any) -> Setback:
    return replace(setback, message=message_in(body, endpoint.secret)) if isinstance(setback, Failed) else setback


def meaning_of_refusal(meaning: Meaning, code: str) -> Meaning:
    """Let an error code overrule a refusal. It can never turn doubt into failure, or put the blame on the item."""
    worded = meaning_of_words(code)
    return worded if worded and meaning.write is Verdict.REFUSED and not worded.items_fault else meaning


def meaning_of_words(*texts: Any) -> Meaning | None:
    words = [snake_case(text[:1000]) for text in texts if isinstance(text, str)]
    return next((meaning for pattern, meaning in ERROR_WORDS if any(map(pattern.search, words))), None)


def meaning_of_smtp(code: int, text: str, *, to_recipient: bool) -> Meaning:
    enhanced = re.match(r"(5\.\d+)\.\d+", text) if code // 100 == 5 else None
    keys: list[int | str] = [*(enhanced.group(0, 1) if enhanced else ()), code, f"{code // 100}xx"]
    meaning = next((SMTP_REPLIES[key] for key in keys if key in SMTP_REPLIES), UNCLEAR)
    return meaning if to_recipient else meaning._replace(items_fault=False)


def code_in(body: Any) -> str:
    """Find the provider's own code for the error in a body, or nothing."""
    codes = (value_at(body, path) for path in _CODE_PATHS)
    texts = (str(code) for code in codes if isinstance(code, str | int) and not isinstance(code, bool))
    return next((text for text in texts if re.fullmatch(r"[\w.:/-]{1,100}", text, re.ASCII)), "")


def code_in_text(text: str, secret: str) -> str:
    return code_in(_json_in(text, secret))


def _json_in(text: str, secret: str) -> Any:
    try:
        return parse_json(text, secret)
    except ValueError:
        return None


def says_no(body: Any) -> bool:
    return _says(body, "false")


def _says(body: Any, word: str) -> bool:
    flags = (body.get(name) for name in ("ok", "success", "Success")) if isinstance(body, dict) else ()
    return any(isinstance(flag, bool | str) and str(flag).lower() == word for flag in flags)


def fault_of_no(body: Any, otherwise: Meaning = BAD_SETUP) -> Fault:
    """Sort a body that says that the call failed, by the reason that it gives."""
    code = code_in(body)
    return Fault(meaning_of_words(code, *(value_at(body, path) for path in _MESSAGE_PATHS)) or otherwise, code)


def fault_in(body: Any, status: int, *, writes: bool) -> Fault | None:
    """Find the failure in the body of a 2xx answer, if there is one."""
    if status == 207:
        statuses = [int(found) for found in _XML_PART_STATUS.findall(body)] if isinstance(body, str) else []
        statuses += _part_statuses(body)
        if any(part >= 300 for part in statuses) or (writes and not statuses) or _reports_errors(body):
            return Fault(UNCLEAR, code_in(body))
    if writes and _has_failed_part(body):
        return Fault(UNCLEAR, code_in(body))
    if says_no(body):
        return fault_of_no(body)
    if fault := _graphql_fault(body, writes):
        return fault
    # A record that is read may have a field named "error" like any other.
    is_outcome = writes or value_at(body, "jsonrpc")
    return Fault(UNCLEAR, code_in(body)) if is_outcome and _reports_errors(body) else None


def _graphql_fault(body: Any, writes: bool) -> Fault | None:
    """Find a GraphQL failure. With no `data` the request never ran. With any, even null, it may have done part."""
    if not (isinstance(body, dict) and body.keys() <= {"data", "errors", "extensions"}):
        return None
    errors, data = body.get("errors"), body.get("data")
    if errors and isinstance(errors, list):
        never_ran = "data" not in body and all(map(_is_request_error, errors))
        fault = fault_of_no(body, BAD_SETUP if never_ran else UNCLEAR)
        return fault if never_ran else fault._replace(meaning=fault.meaning._replace(write=Verdict.IN_DOUBT))
    # By Shopify's convention a mutation lists what it refused beside what it made.
    results = list(data.values()) if isinstance(data, dict) else []
    if refusals := next(filter(None, (value_at(result, "userErrors") for result in results)), None):
        made_nothing = len(results) == 1 and not any(value for key, value in results[0].items() if key != "userErrors")
        return Fault(BAD_ITEM if made_nothing and len(results[0]) > 1 else UNCLEAR, code_in({"errors": refusals}))
    # Others call that list `errors`, or `customerUserErrors` and the like.
    fields = (field for result in results if writes and isinstance(result, dict) for field in result.items())
    if any(value and isinstance(value, list) and snake_case(name).endswith("errors") for name, value in fields):
        return Fault(UNCLEAR, "")
    return None


def _is_request_error(error: Any) -> bool:
    """Whether an error is GraphQL's, not another API's note of a failed row, where the rest may have been written."""
    return isinstance(error, dict) and "path" not in error and ("locations" in error or "extensions" in error)


def _reports_errors(body: Any) -> bool:
    if not isinstance(body, dict):
        return False
    is_record = ("id" in body or "Id" in body) and "jsonrpc" not in body
    states = (str(body.get(name)).lower() for name in ("status", "Status", "result") if isinstance(body.get(name), str))
    errs = body.get("error") or body.get("Error") or not {"error", "fail", "failed", "failure"}.isdisjoint(states)
    return bool(body.get("errors") or body.get("Errors") or body.get("hasErrors") or (errs and not is_record))


def _has_failed_part(body: Any) -> bool:
    """Whether a batch has a failed result. It is a list of results, or Microsoft Graph's `responses`."""
    if isinstance(body, dict) and body.keys() == {"responses"}:
        return any(status >= 300 for status in _part_statuses(body))
    return any(says_no(part) or _graphql_fault(part, True) for part in _parts_of(body))


def _parts_of(body: Any) -> list[Any]:
    parts = body.get("results") if isinstance(body, dict) else body
    return parts if isinstance(parts, list) else []


def _part_statuses(value: Any, *, is_part: bool = False) -> Iterator[int]:
    if isinstance(value, list):
        for part in value:
            yield from _part_statuses(part, is_part=True)
    elif isinstance(value, dict):
        for key, field in value.items():
            named = is_part and snake_case(key) in ("status", "status_code", "http_status", "http_status_code", "code")
            if named and (found := re.fullmatch(r"(?:HTTP/\S+ )?([1-5]\d\d)(?: .*)?", str(field))):
                yield int(found[1])
            elif key != "body":
                yield from _part_statuses(field)
        if is_part and (says_no(value) or value.get("error") or _reports_errors(value)):
            yield 400


def setback_of_fault(endpoint: Endpoint, fault: Fault, body: Any, status: int, *, writes: bool) -> Setback:
    how = "may have failed, in whole or in part" if writes and fault.meaning.write is Verdict.IN_DOUBT else "failed"
    cause = f"{endpoint.name} says that the call {how}: {safe_cause(dumps(body), endpoint.secret)}"
    return with_message(setback_of(fault.meaning, cause, writes=writes, code=fault.code or str(status)), endpoint, body)
