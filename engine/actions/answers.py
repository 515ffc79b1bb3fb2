"""What an HTTP answer says: its body as storable data, and what its status means for a read or a write."""

import json
import math
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from engine.actions.protocol import Endpoint, Failed, RateLimited, Unknown, Unreached
from engine.actions.secrets import hide, may_hold, safe_cause
from engine.actions.transport import NotSent, Reply, TooLarge, TransportError
from engine.core.limits import NESTING
from engine.core.values import read_float

Setback = Failed | Unreached | RateLimited | Unknown

_LONGEST_PAUSE_S = 3600.0
_CHARSET = re.compile(r"charset=\"?([\w-]+)", re.IGNORECASE)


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


def setback_of_error(error: TransportError, *, writes: bool) -> Setback:
    if writes:
        return Unreached(str(error)) if isinstance(error, NotSent) else Unknown(str(error))
    return Failed(str(error)) if isinstance(error, TooLarge) else Unreached(str(error))


def setback_of_status(reply: Reply, cause: str, *, writes: bool) -> Setback:
    """For any status but 2xx. A read did nothing whatever came of it, so it is never in doubt."""
    if reply.status == 429:
        return RateLimited(cause, retry_after_s(reply))
    if 400 <= reply.status < 500 or reply.status in (307, 308):
        return Failed(cause, may_pass=reply.status in (408, 409, 423, 425))
    if writes:
        # This takes in 301 to 303, which a server may send after doing the work, or instead of doing it.
        return Unknown(cause)
    return Unreached(cause) if reply.status >= 500 else Failed(cause)
