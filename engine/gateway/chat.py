"""A program's call of a model: the most that it could cost, and its answer, whole or as a stream."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import Any

from engine.actions.answers import retry_after_s
from engine.actions.bodies import value_at
from engine.actions.completions import tokens_of
from engine.actions.openai import NEW_CAP, OLD_CAP, cost_of, most_cost, most_output_tokens, token_bound
from engine.actions.protocol import BadArgument, Endpoint, Failed, Outcome, RateLimited, Succeeded, Unreached
from engine.actions.replies import passed_headers, without_secret
from engine.actions.requests import Request, headers_of
from engine.actions.secrets import hide_in_bytes
from engine.actions.transport import NotSent, Reply, TransportError, streaming
from engine.core.data import Json, dumps
from engine.core.limits import MODEL_CALL_S
from engine.core.values import is_whole, shown
from engine.store.prices import cost_in

ROUTE = ("chat", "completions")
# Any other parameter, such as a service tier or a web search, could cost what the connection's price does not count.
_PARAMETERS = frozenset(
    {"model", "messages", OLD_CAP, NEW_CAP, "n", "stream", "stream_options", "stop", "seed", "user", "metadata"}
    | {"temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"}
    | {"logit_bias", "logprobs", "top_logprobs", "response_format", "reasoning_effort", "verbosity", "store"}
    | {"tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"}
    | {"safety_identifier", "prompt_cache_key"}
)
_EVENTS_WITHOUT_TOKENS = 16
_CUT_OFF = "Planpin: the stream was cut off, since it ran past the tokens that were reserved for it."


class ModelCall:
    """Once the call is over, `outcome`, `reply` and `cost` say what to record."""

    def __init__(self, endpoint: Endpoint, args: Any) -> None:
        if not isinstance(args, dict) or not isinstance(args.get("messages"), list):
            raise BadArgument("messages", "the body must be JSON with a list of them")
        if others := sorted(args.keys() - _PARAMETERS):
            raise BadArgument(shown(others[0]), "what it costs is not known")
        model, self._endpoint, self._args = args.get("model"), endpoint, args
        self._price = endpoint.options.get("prices", {}).get(model) if isinstance(model, str) else None
        if not self._price:
            raise BadArgument("model", f"{endpoint.name} has no price for {shown(model)}, so it cannot be counted")
        for name in (OLD_CAP, NEW_CAP, "n"):
            if args.get(name) is not None and not (is_whole(args[name]) and 0 < args[name] <= 10**7):
                raise BadArgument(name, "it must be a whole number from 1 to 10,000,000")
        if not isinstance(args.get("tools") or [], list):
            raise BadArgument("tools", "it must be a list")
        self._cap = None if args.get(OLD_CAP) or args.get(NEW_CAP) else token_bound(self._price, "output")
        self._most_output = most_output_tokens(args, self._price)
        self.cost, self.currency = cost_in(most_cost(args, endpoint.options))
        self.outcome: Outcome = Failed("The program hung up before the model had finished.")
        self.reply: Reply | None = None

    def run(self) -> Generator[Reply | bytes, None, None]:
        """Make the call. A stream yields its head and then its lines, and any other answer yields nothing."""
        secret = self._endpoint.secret
        try:
            with ExitStack() as stack:
                head, chunks = self._open(stack)
                if head.status == 200 and "text/event-stream" in head.headers.get("Content-Type", ""):
                    yield (passed := Reply(200, passed_headers(head.headers, secret), b""))
                    yield from self._stream(passed, chunks)
                else:
                    self._whole(Reply(head.status, head.headers, b"".join(chunks)))
        except NotSent as error:
            self.outcome, self.cost = Unreached(str(error)), 0
        except TransportError as error:  # it may have been billed, so its reservation stands
            self.outcome = Failed(str(error), code="no_answer")

    def _open(self, stack: ExitStack) -> tuple[Reply, Iterator[bytes]]:
        """Send a cap on output if the program gave none, under the name that the server takes."""
        endpoint, args = self._endpoint, self._args
        body = args | {"model": endpoint.options.get("aliases", {}).get(args["model"], args["model"])}
        if args.get("stream"):
            body["stream_options"] = {"include_usage": True}
        url, deadline = f"{endpoint.base_url.rstrip('/')}/{'/'.join(ROUTE)}", time.monotonic() + MODEL_CALL_S
        given = {"content-type": "application/json", "accept-encoding": "identity"}
        headers = headers_of(endpoint, Request("POST", url, given))
        for name in (OLD_CAP, NEW_CAP):
            sent = dumps(body | {name: self._cap} if self._cap else body).encode()
            head, chunks = stack.enter_context(streaming(endpoint, "POST", url, headers, sent, deadline=deadline))
            if not self._cap or head.status not in (400, 422):
                break
            chunks = iter([said := b"".join(chunks)])
            if NEW_CAP.encode() not in said:
                break
        return head, chunks

    def _whole(self, reply: Reply) -> None:
        self.reply = without_secret(reply, self._endpoint.secret)
        if 200 <= reply.status < 300:
            self._succeed(_usage_in(reply.body))
            return
        cause = f"{self._endpoint.name} answered {reply.status}."
        self.outcome = RateLimited(cause, retry_after_s(reply)) if reply.status == 429 else Failed(cause)
        if reply.status not in (500, 504):  # these can come after tokens were billed
            self.cost = 0

    def _stream(self, head: Reply, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass on whole lines, so that no secret can be split over two pieces."""
        kept, rest, events, tokens, done = list[bytes](), b"", 0, None, False
        wants_usage = value_at(self._args, "stream_options.include_usage")
        for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            passed = b""
            for line in lines:
                events += line.startswith(b"data:")
                done |= line.removeprefix(b"data:").strip() == b"[DONE]"
                usage = _usage_in(line.removeprefix(b"data:")) if b'"usage"' in line else None
                tokens = usage or tokens
                if wants_usage or not usage or b'"delta"' in line:
                    passed += hide_in_bytes(line, self._endpoint.secret) + b"\n"
            if events > self._most_output + _EVENTS_WITHOUT_TOKENS and not done:
                self.outcome = Failed(_CUT_OFF, code="cut_off")
                yield (
                    b"\ndata: " + dumps({"error": {"message": _CUT_OFF, "code": "planpin_cut_off"}}).encode() + b"\n\n"
                )
                return
            kept.append(passed)
            if done:  # a client hangs up at this line, so the call must count as whole before it gets it
                self._finish(head, kept, tokens)
            if passed:
                yield passed
        kept.append(last := hide_in_bytes(rest, self._endpoint.secret))
        self._finish(head, kept, tokens)
        yield last

    def _finish(self, head: Reply, kept: list[bytes], tokens: Json | None) -> None:
        self.reply = Reply(head.status, head.headers, b"".join(kept))
        self._succeed(tokens)

    def _succeed(self, tokens: Json | None) -> None:
        """Record a success and its cost. With no usage reported, the reservation is the cost."""
        cost = cost_of(tokens, self._price)
        self.outcome = Succeeded({"tokens": tokens, "cost": cost})
        self.cost = cost_in(cost)[0] if cost else self.cost


def _usage_in(text: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        return tokens_of(value_at(json.loads(text), "usage"))
    return None
