"""What a program is answered."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

from engine.actions.replies import json_reply
from engine.actions.transport import Reply

Outcome = Literal["sent", "replayed", "rehearsed", "refused", "unknown"]


@dataclass(frozen=True)
class Answer:
    """An answer to a program. A generator body is a stream: reading it to its end, or closing it, settles its call."""

    outcome: Outcome
    status: int
    headers: Mapping[str, str]
    body: bytes | Generator[bytes, None, None]

    @classmethod
    def of(cls, outcome: Outcome, reply: Reply) -> Self:
        return cls(outcome, reply.status, reply.headers, reply.body)


def error(outcome: Outcome, status: int, code: str, message: str) -> Answer:
    """Build planpin's own error, in the shape that Stripe's and OpenAI's clients both read."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    reply = json_reply(status, {"error": {"type": kind, "code": f"planpin_{code}", "message": f"Planpin: {message}"}})
    retry = "true" if outcome == "refused" and status in (429, 502, 503) else "false"
    return Answer(outcome, status, {**reply.headers, "stripe-should-retry": retry, "x-should-retry": retry}, reply.body)


class Answered(Exception):
    """Ends a call early. What its transaction has done so far, such as opening a request, is committed."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def refusal(code: str, message: str, status: int = 403) -> Answered:
    return Answered(error("refused", status, code, f"{message} Nothing was sent."))


def bad_key() -> Answered:
    return refusal("bad_key", "This key is not valid: its program was started again, or its run has moved on.", 401)


def still_open() -> Answered:
    return refusal("unknown_outcome", "An equal call is still open, and may or may not have happened.")


def at_its_limit(connection: str, wait_s: float) -> Answered:
    busy = refusal("rate_limit", f'"{connection}" is at its limit of calls.', 429).answer
    return Answered(replace(busy, headers={**busy.headers, "retry-after": str(int(wait_s) + 1)}))


def in_doubt(cause: str) -> Answer:
    advice = "It is not sent again before that is settled."
    return error("unknown", 502, "unknown_outcome", f"The call may or may not have happened. {cause} {advice}")
