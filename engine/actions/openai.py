"""The provider `openai`: chat completions on any server that speaks them."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from engine.actions.addresses import parse_base
from engine.actions.answers import Stop, describe, parse_json, setback_of_status, text_of, value_at
from engine.actions.arguments import optional_object, refuse_others, required_text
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
    Unknown,
    Unreached,
)
from engine.actions.transport import NoAnswer, NotSent, TooLarge
from engine.core.data import Json
from engine.core.money import currency_code

# A model call's recipient says what it is for: "Step 2 of 4", or the judge's verdict.
STEP_CALL, JUDGE_CALL = "Step", "Judge"

_PRICE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_RATES = {"input": "input_per_million", "output": "output_per_million"}
_TOKEN_BOUNDS = ("max_input_tokens", "max_output_tokens")
_TRANSPORT_OPTIONS = ("ca_file", "proxy", "max_response_bytes")


class Chat(Action):
    """Its result is `{"message", "finish_reason", "tokens", "cost"}`. The last two are null when they are unknown."""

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
        },
    }

    def check(self, args: Arguments) -> None:
        refuse_others(args, self.schema["properties"])
        required_text(args, "model")
        if not (isinstance(args.get("messages"), list) and args["messages"]):
            raise BadArgument("messages", "it must be a list of one message or more")

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        from engine.actions import openai_sdk

        model, options = call.args["model"], endpoint.options
        request = call.args | {"model": options.get("aliases", {}).get(model, model)}
        price = options.get("prices", {}).get(model)
        if price and price.get("max_output_tokens"):  # the plan's bound on the cost rests on it
            request["max_completion_tokens"] = price["max_output_tokens"]
        try:
            reply = openai_sdk.complete(endpoint, request)
        except Stop as stop:
            return stop.outcome
        except NotSent as error:
            return Unreached(str(error))
        except NoAnswer as error:
            return Failed(str(error)) if isinstance(error, TooLarge) else Unknown(str(error))
        if reply.status == 429 and b"insufficient_quota" not in reply.body:  # waiting refills no account
            return setback_of_status(reply, describe(endpoint, reply), writes=False)
        if reply.status != 200:
            return Failed(describe(endpoint, reply))
        try:
            body = parse_json(text_of(reply), endpoint.secret)
            message = _message(value_at(body, "choices.0.message"))
        except ValueError as error:
            return Failed(f"The answer from {endpoint.name} is not a chat completion: {error}.")
        tokens = _tokens(body)
        cost = _cost(tokens, price)
        ending = value_at(body, "choices.0.finish_reason")
        return Succeeded({"message": message, "finish_reason": ending, "tokens": tokens, "cost": cost})


def _message(given: Any) -> Json:
    """The one shape in which a message is stored and sent back, whatever else the server put in it."""
    if not isinstance(given, dict):
        raise ValueError("it has no message")
    content, calls = given.get("content") or given.get("refusal") or "", given.get("tool_calls") or []
    if isinstance(content, list):
        content = "".join(text for part in content if isinstance(text := value_at(part, "text"), str))
    if not (isinstance(content, str) and isinstance(calls, list)):
        raise ValueError("its message cannot be read")
    message: Json = {"role": "assistant", "content": content}
    return message | ({"tool_calls": [_tool_call(call, n) for n, call in enumerate(calls)]} if calls else {})


def _tool_call(given: Any, position: int) -> Json:
    arguments = value_at(given, "function.arguments") or "{}"
    function = {
        "name": str(value_at(given, "function.name") or ""),
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }
    return {"id": str(value_at(given, "id") or f"call_{position}"), "type": "function", "function": function}


def _tokens(body: Any) -> Json | None:
    counts = {"input": value_at(body, "usage.prompt_tokens"), "output": value_at(body, "usage.completion_tokens")}
    return counts if all(type(count) is int and 0 <= count < 10**12 for count in counts.values()) else None


def _cost(tokens: Json | None, price: Json | None) -> Json | None:
    """Decimal text in major units, since one call often costs less than a minor unit."""
    if tokens is None or price is None:
        return None
    amount = sum((tokens[kind] * Decimal(price[rate]) for kind, rate in _RATES.items()), Decimal()) / 1_000_000
    return {currency_code(price["currency"]): f"{amount.normalize():f}"}


def total_cost(costs: Iterable[Json | None]) -> Json | None:
    """Unknown if any part is."""
    total: dict[str, Decimal] = {}
    for cost in costs:
        if cost is None:
            return None
        for currency, amount in cost.items():
            total[currency] = total.get(currency, Decimal()) + Decimal(amount)
    return {currency: f"{amount.normalize():f}" for currency, amount in total.items()}


def _check_price(price: Arguments, place: str) -> None:
    refuse_others(price, ("currency", *_RATES.values(), *_TOKEN_BOUNDS), f"{place}.")
    for bound in _TOKEN_BOUNDS:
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
        from engine.actions import openai_sdk

        try:
            reply = openai_sdk.list_models(endpoint)
        except (Stop, NotSent, NoAnswer) as error:
            return Failed(str(error))
        if reply.status != 200:
            return Failed(describe(endpoint, reply))
        return Succeeded(f"{endpoint.name} answered with its list of models.")


PROVIDER = OpenAiProvider()
