"""Read a chat completion: its message, why it ended, and how many tokens it used."""

import json
import re
from typing import Any

from engine.actions.bodies import value_at
from engine.core.data import Json, printable
from engine.core.errors import Invalid
from engine.core.values import shown
from engine.workflow.reader import read_json

# Servers have many words for an answer that broke off, so it is the words for a whole one that are listed.
_WHOLE = {"", "stop", "tool_calls", "end_turn", "tool_use", "eos", "eos_token", "stop_sequence"}
_REFUSAL = "refusal"
_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL)
_JSON_BYTES = 16 * 1024 * 1024
_ONLY_FOR_THE_CLIENT = ("annotations", "refusal")


def read_completion(body: Any) -> Json:
    """Extract a completion's message, finish reason and tokens. Raise ValueError with a readable cause."""
    given = value_at(body, "choices.0.message")
    if not isinstance(given, dict):
        raise ValueError(printable(str(value_at(body, "error.message") or "it has no message"), 300))
    content: Any = given.get("content") or ""
    calls, refusal = given.get("tool_calls") or [], given.get("refusal")
    if isinstance(content, list):
        content, refusal = _text_of(content, "text"), refusal or _text_of(content, "refusal")
    if not (isinstance(content, str) and isinstance(calls, list)):
        raise ValueError("its message cannot be read")
    message: Json = {"role": "assistant", "content": str(refusal or content)}
    if calls:
        message = _extras(given) | message | {"tool_calls": [_tool_call(call, n) for n, call in enumerate(calls)]}
    ending = _REFUSAL if refusal else value_at(body, "choices.0.finish_reason")
    return {"message": message, "finish_reason": ending, "tokens": tokens_of(value_at(body, "usage"))}


def why_no_answer(completion: Json) -> str | None:
    """Say why a completion must not be acted on. None for a whole answer."""
    ending = str(completion["finish_reason"] or "").lower()
    if ending in _WHOLE:
        return None
    if ending == _REFUSAL:
        return f"The model refused. {printable(completion['message']['content'], 300)}".strip()
    if ending == "length":
        return "The model's answer was cut off at its limit of tokens."
    if ending == "content_filter":
        return "The model's server withheld its answer."
    return f"The model's answer did not end as a whole one does: its finish_reason is {shown(ending)}."


def _text_of(parts: list[Any], kind: str) -> str:
    texts = (value_at(part, kind) for part in parts if value_at(part, "type") in (kind, None))
    return "".join(text for text in texts if isinstance(text, str))


def _extras(given: Any) -> Json:
    """Pick the fields to send back beside a tool call.

    A reasoning model's server refuses the next request without its `reasoning_content`, `reasoning_details` or
    signature, and each server has a name of its own for them.
    """
    fields = given if isinstance(given, dict) else {}
    return {name: value for name, value in fields.items() if value is not None and name not in _ONLY_FOR_THE_CLIENT}


def _tool_call(given: Any, position: int) -> Json:
    arguments = value_at(given, "function.arguments") or "{}"
    function = {
        "name": str(value_at(given, "function.name") or ""),
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }
    call_id = str(value_at(given, "id") or f"call_{position}")
    return _extras(given) | {"id": call_id, "type": "function", "function": function}


def tokens_of(usage: Any) -> Json | None:
    """Count tokens. Reasoning bills as output: OpenAI has it in `completion_tokens`, xAI and Google in the total."""
    names = ("prompt_tokens", "completion_tokens", "total_tokens", "completion_tokens_details.reasoning_tokens")
    counts = (value_at(usage, name) for name in names)
    prompt, output, total, reasoning = (n if type(n) is int and 0 <= n < 10**12 else None for n in counts)
    if prompt is None or output is None:
        return None
    if reasoning and reasoning > output:  # so it cannot be a part of it
        output += reasoning
    return {"input": prompt, "output": max(output, (total or 0) - prompt)}


def strict_json(text: str, name: str) -> Any:
    return read_json(text.encode(errors="replace"), name, _JSON_BYTES)


def value_of(text: str) -> Any:
    """Return the object or list that a message consists of, in a code fence or not; else its text."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = strict_json(fenced[1] if fenced else text, "")
    except Invalid:
        return text
    return value if isinstance(value, dict | list) else text
