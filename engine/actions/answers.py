"""Sorts a provider's answer into done, refused for good, not started or in doubt.

Only an answer that proves that nothing happened is a failure, because a failure is what Retry sends again.
"""

import json
import math
import re
import time
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from engine.actions.protocol import Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.secrets import hide, may_hold, safe_cause
from engine.actions.transport import NotSent, Reply, TooLarge, TransportError
from engine.core.limits import NESTING
from engine.core.values import read_float

Setback = Failed | Unreached | RateLimited | Unknown

_LONGEST_PAUSE_S = 3600.0
_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.IGNORECASE)


class Verdict(Enum):
    DONE = auto()
    REFUSED = auto()  # for good: nothing happened, and asking again will not help
    NOT_STARTED = auto()  # try again
    THROTTLED = auto()  # not started, and the whole connection should wait
    IN_DOUBT = auto()


class Meaning(NamedTuple):
    """A row of the table. A read changes nothing, so it is never in doubt."""

    read: Verdict
    write: Verdict
    items_fault: bool = False  # becomes `Failed.refused`


DONE = Meaning(Verdict.DONE, Verdict.DONE)
BAD_ITEM = Meaning(Verdict.REFUSED, Verdict.REFUSED, items_fault=True)
BAD_SETUP = Meaning(Verdict.REFUSED, Verdict.REFUSED)
NOT_STARTED = Meaning(Verdict.NOT_STARTED, Verdict.NOT_STARTED)
THROTTLED = Meaning(Verdict.THROTTLED, Verdict.THROTTLED)
INTERRUPTED = Meaning(Verdict.NOT_STARTED, Verdict.IN_DOUBT)
UNCLEAR = Meaning(Verdict.REFUSED, Verdict.IN_DOUBT)

# By status, and then by class of status, as RFC 9110 says to treat a status that one does not know.
HTTP_STATUSES: dict[int | str, Meaning] = {
    "2xx": DONE,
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


class Stop(Exception):
    """Ends a call early with its outcome."""

    def __init__(self, outcome: Setback) -> None:
        super().__init__(outcome.cause)
        self.outcome = outcome


def _finite(text: str) -> float | str:
    number = read_float(text)
    return number if math.isfinite(number) else text


# JSON has no NaN or Infinity and the store refuses them, so they stay text, which no price accepts.
_decode = json.JSONDecoder(parse_constant=str, parse_float=_finite).decode


def parse_json(text: str, secret: str) -> Any:
    """Raises ValueError with a readable cause."""
    too_deep = ValueError(f"it is nested deeper than the limit of {NESTING}")
    try:
        value = _decode(text)
    except RecursionError:
        raise too_deep from None
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(NESTING):
        if not level:
            break
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return hide(value, secret) if may_hold(text, secret) else value


def text_of(reply: Reply, errors: str = "replace") -> str:
    named = _CHARSET.search(reply.headers.get("Content-Type", ""))
    try:
        return reply.body.decode(named[1] if named else "utf-8", errors).removeprefix("\ufeff")
    except LookupError:
        return reply.body.decode(errors=errors)


def body_of(reply: Reply, secret: str) -> Any:
    """Null for no body, the value for JSON, else text. Raises ValueError if the body is not what it claims to be."""
    text = text_of(reply, "strict")
    if not text or text.isspace():
        return None
    claims_json = "json" in reply.headers.get("Content-Type", "")
    if claims_json or text.lstrip()[0] in "{[":
        try:
            return parse_json(text, secret)
        except ValueError:
            if claims_json:
                raise
    return hide(text, secret)


def value_at(value: Any, path: str) -> Any:
    """Follows a dotted path, in which a number indexes a list (-1 is its end). Null if the path is not there."""
    for step in path.split(".") if path else ():
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def says_it_failed(body: Any) -> bool:
    return isinstance(body, dict) and (body.get("ok") is False or body.get("success") is False)


def retry_after_s(reply: Reply) -> float | None:
    header = reply.headers.get("Retry-After", "")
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
    """The outcome for any row of the table but `DONE`."""
    match meaning.write if writes else meaning.read:
        case Verdict.REFUSED:
            return Failed(cause, code=code, refused=meaning.items_fault)
        case Verdict.NOT_STARTED:
            return Unreached(cause, wait_s)
        case Verdict.THROTTLED:
            return RateLimited(cause, wait_s)
    return Unknown(cause, retry_after_s=wait_s)


def setback_of_error(error: TransportError, *, writes: bool) -> Setback:
    meaning = NOT_STARTED if isinstance(error, NotSent) else UNCLEAR if isinstance(error, TooLarge) else INTERRUPTED
    return setback_of(meaning, str(error), writes=writes, code="too_large")


def setback_of_status(reply: Reply, cause: str, *, writes: bool, code: str = "") -> Setback:
    """For any status but 2xx. `code` is the provider's own word for the cause, if it gave one."""
    meaning = meaning_of_status(reply.status)
    return setback_of(meaning, cause, writes=writes, code=code or str(reply.status), wait_s=retry_after_s(reply))
