"""The provider `openai`: chat completions on any server that speaks them."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from engine.actions.addresses import parse_base
from engine.actions.answers import Stop, describe, setback_of_status
from engine.actions.arguments import optional_object, refuse_others, required_text
from engine.actions.bodies import parse_json, text_of, value_at
from engine.actions.completions import read_completion
from engine.actions.http import HttpProvider
from engine.actions.protocol import (
    Action,
    ActionClass,
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Provider,
    Succeeded,
)
from engine.actions.requests import Request, perform
from engine.actions.transport import Reply
from engine.core.data import Json
from engine.core.money import currency_code

# A model call's recipient says what it is for: "Step 2 of 4", or the judge's verdict.
STEP_CALL, JUDGE_CALL = "Step", "Judge"
# What one call of a priced model may read and write, unless its price says otherwise.
DEFAULT_TOKENS = {"input": 128_000, "output": 16_384}

_PRICE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_RATES = {"input": "input_per_million", "output": "output_per_million"}
_TOKEN_BOUNDS = {"input": "max_input_tokens", "output": "max_output_tokens"}
_ALSO_READ = ("functions", "response_format")
_TRANSPORT_OPTIONS = ("ca_file", "proxy", "max_response_bytes")
OLD_CAP, NEW_CAP = "max_tokens", "max_completion_tokens"
# The address and the model of each server that has asked for the new name, so that it is refused only once.
_knows_new_cap: set[tuple[str, str]] = set()


class Chat(Action):
    """One chat completion.

    Its result is `{"message", "finish_reason", "tokens", "cost"}`. The last two are null when they are unknown.

    A refusal or half an answer is a success too, since it was paid for: ask `completions.why_no_answer`.
    """

    id = "openai.chat"
    provider = "openai"
    action_class = ActionClass.READ
    summary = "Ask a model for the next message of a conversation."
    noun = ("model call", "model calls")
    schema = {
        "type": "object",
        "required": ["model", "messages"],
        "properties": {
            "model": {"type": "string"},
            "messages": {"type": "array", "items": {"type": "object"}},
            "tools": {"type": "array", "items": {"type": "object"}},
            "counted": {"type": "object", "description": "The `tokens` that the tools and the first `messages` took."},
        },
    }

    def check(self, args: Arguments) -> None:
        refuse_others(args, self.schema["properties"])
        required_text(args, "model")
        if not (isinstance(args.get("messages"), list) and args["messages"]):
            raise BadArgument("messages", "it must be a list of one message or more")

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        model, options = call.args["model"], endpoint.options
        price = options.get("prices", {}).get(model)
        if price and (size := _most_input_tokens(call.args)) > (limit := token_bound(price, "input")):
            cause = f"The model's input could come to {size:,} tokens, and one call may read {limit:,}."
            mend = f"Shorten it, or raise prices.{model}.max_input_tokens of {endpoint.name}."
            return Failed(f"{cause} It was not sent. {mend}", code="max_input_tokens")
        request = {name: value for name, value in call.args.items() if name != "counted"}
        request["model"] = options.get("aliases", {}).get(model, model)
        try:
            reply = _post_capped(endpoint, request, price) if price else _post(endpoint, request)
        except Stop as stop:
            return stop.outcome
        # Waiting refills no account. A 500 often comes of the conversation itself, and after tokens were billed.
        if reply.status == 500 or (reply.status == 429 and b"insufficient_quota" in reply.body):
            return Failed(describe(endpoint, reply), code=str(reply.status))
        if not 200 <= reply.status < 300:
            return setback_of_status(reply, describe(endpoint, reply), writes=False)
        try:
            completion = read_completion(parse_json(text_of(reply), endpoint.secret))
        except ValueError as error:
            return Failed(f"The answer from {endpoint.name} is not a chat completion: {error}.", code="unreadable")
        return Succeeded(completion | {"cost": cost_of(completion["tokens"], price)})


def _post(endpoint: Endpoint, request: Json) -> Reply:
    """Post a chat request as a write that can be repeated: a call whose answer is lost may have been billed."""
    url, headers = f"{endpoint.base_url.rstrip('/')}/chat/completions", {"content-type": "application/json"}
    return perform(endpoint, Request("POST", url, headers, _encoded(request), writes=True, idempotent=True))[1]


def _post_capped(endpoint: Endpoint, request: Json, price: Json) -> Reply:
    """Send the cap on output under a name that the server heeds.

    Many servers ignore the new name in silence. Those that dislike the old one say so, and OpenAI refuses both at once.
    """
    cap, server = token_bound(price, "output"), (endpoint.base_url, request["model"])
    for name in (NEW_CAP,) if server in _knows_new_cap else (OLD_CAP, NEW_CAP):
        reply = _post(endpoint, request | {name: cap})
        said = text_of(reply) if reply.status in (400, 422) else ""
        if name not in said and str(cap) not in said:
            return reply
        if name == OLD_CAP and NEW_CAP in said:
            _knows_new_cap.add(server)
    # A model that cannot write as much as the default cap refuses it, and does not need it.
    return reply if _TOKEN_BOUNDS["output"] in price else _post(endpoint, request)


def _encoded(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def token_bound(price: Json, side: str) -> int:
    return int(price.get(_TOKEN_BOUNDS[side], DEFAULT_TOKENS[side]))


def _most_input_tokens(args: Arguments) -> int:
    """Bound a call's input tokens. What the server has not counted yet is taken at the maximum, a token a byte."""
    if counted := args.get("counted"):
        return int(counted["tokens"]) + len(_encoded(args["messages"][counted["messages"] :]))
    return len(
        _encoded(args["messages"] + [args[name] for name in _ALSO_READ if args.get(name)] + (args.get("tools") or []))
    )


def _is_all_text(messages: list[Any]) -> bool:
    contents = (value_at(message, "content") for message in messages)
    return all(value_at(part, "type") == "text" for parts in contents if isinstance(parts, list) for part in parts)


def most_output_tokens(args: Arguments, price: Json) -> int:
    """Bound a call's output tokens. A program's call may state a cap of its own, and ask for several answers."""
    cap = max(args.get(OLD_CAP) or 0, args.get(NEW_CAP) or 0) or token_bound(price, "output")
    return int(cap * (args.get("n") or 1))


def cost_of(tokens: Json | None, price: Json | None) -> Json | None:
    """Price tokens as decimal text in major units, since one call often costs less than a minor unit."""
    if tokens is None or price is None:
        return None
    amount = sum((tokens[kind] * Decimal(price[rate]) for kind, rate in _RATES.items()), Decimal()) / 1_000_000
    return {currency_code(price["currency"]): f"{amount.normalize():f}"}


def most_cost(args: Arguments, options: Json) -> Json | None:
    """Return the most that one call can cost, in the form of its result's `cost`. None for a model with no price."""
    price = options.get("prices", {}).get(args["model"])
    if not price:
        return None
    at_least = 0 if _is_all_text(args["messages"]) else token_bound(price, "input")  # an image's address is short
    return cost_of({"input": max(_most_input_tokens(args), at_least), "output": most_output_tokens(args, price)}, price)


def total_cost(costs: Iterable[Json | None]) -> Json | None:
    """Add up costs. The total is None, for unknown, if any part is."""
    total: dict[str, Decimal] = {}
    for cost in costs:
        if cost is None:
            return None
        for currency, amount in cost.items():
            total[currency] = total.get(currency, Decimal()) + Decimal(amount)
    return {currency: f"{amount.normalize():f}" for currency, amount in total.items()}


def _check_price(price: Arguments, place: str) -> None:
    refuse_others(price, ("currency", *_RATES.values(), *_TOKEN_BOUNDS.values()), f"{place}.")
    for bound in _TOKEN_BOUNDS.values():
        if bound in price and not (type(price[bound]) is int and price[bound] > 0):
            raise BadArgument(f"{place}.{bound}", "it must be a whole number, 1 or more")
    try:
        currency_code(price.get("currency"))
    except ValueError as error:
        raise BadArgument(f"{place}.currency", str(error)) from None
    for rate in _RATES.values():
        if not (isinstance(price.get(rate), str) and _PRICE.fullmatch(price[rate])):
            raise BadArgument(f"{place}.{rate}", 'it must be decimal text in major units, such as "0.15"')


class OpenAiProvider(Provider):
    name = "openai"
    actions = (Chat(),)
    takes_secret_parts = True

    def check_address(self, base_url: str) -> None:
        if parse_base(base_url).path.endswith("/chat/completions"):
            raise BadArgument("address", "it must stop before /chat/completions, usually at /v1")

    def check_options(self, options: Json) -> None:
        refuse_others(options, ("prices", "aliases", *_TRANSPORT_OPTIONS))
        if unset := [name for name, value in options.items() if value is None]:
            raise BadArgument(unset[0], "it is null")
        HttpProvider(self.name).check_options({name: options[name] for name in _TRANSPORT_OPTIONS if name in options})
        for alias, model in optional_object(options, "aliases").items():
            if not (isinstance(model, str) and model):
                raise BadArgument(f"aliases.{alias}", "it must be a model's name")
        prices = optional_object(options, "prices")
        for model in prices:
            _check_price(optional_object(prices, model), f"prices.{model}")

    def probe(self, endpoint: Endpoint) -> Succeeded | Failed:
        try:
            _, reply = perform(endpoint, Request("GET", f"{endpoint.base_url.rstrip('/')}/models"))
        except Stop as stop:
            return Failed(str(stop))
        if reply.status != 200:
            return Failed(describe(endpoint, reply))
        return Succeeded(f"{endpoint.name} answered with its list of models.")


PROVIDER = OpenAiProvider()
