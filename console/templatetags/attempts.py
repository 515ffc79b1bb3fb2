"""The attempts of a run's model, agent and task nodes, as its page shows them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from django import template

from engine.actions.openai import STEP_CALL, Chat, total_cost
from engine.core.data import Json, printable
from engine.models import Attempt, Effect, EffectState, Run, Step
from engine.workflow.templates import as_text

register = template.Library()

LATEST = 30
_LINES = 200
_CHARACTERS = 4_000
_SPEAKERS = {"system": "Instructions", "user": "Input", "assistant": "Model", "tool": "Tool result"}
_BUDGETS = {
    "failure": "Failures",
    "protocol_violation": "Protocol violations in a row",
    "rate_limit": "Rate limits, for up to an hour",
    "rejection": "The judge's cap",
}


class Line(NamedTuple):
    speaker: str
    text: str


@dataclass
class Shown:
    """One attempt as a page shows it. With no `attempt` it is under way. `key` changes whenever its transcript does."""

    key: str
    step: Step
    number: int
    attempt: Attempt | None
    data: Json
    cost: str = ""
    lines: list[Line] = field(default_factory=list)
    lines_left_out: int = 0
    tool_calls: list[Effect] = field(default_factory=list)

    @property
    def budget(self) -> str:
        return _BUDGETS.get(self.attempt.budget, "") if self.attempt else ""

    @property
    def output(self) -> str:
        return _text(self.data["output"]) if "output" in self.data else ""


@register.simple_tag
def most_attempts() -> int:
    return LATEST


@register.simple_tag
def attempts_of(run: Run) -> list[Shown]:
    """List a run's latest attempts, oldest first."""
    shown: list[Shown] = []
    for step in run.steps.filter(type__in=["model", "agent", "task"], list_length__gt=0).reverse():
        if len(shown) >= LATEST:
            break
        rows = step.attempts.filter(effect=None).exclude(budget="worker").order_by("-id")
        count, latest = rows.count(), list(rows[: LATEST - len(shown)])
        if not run.erased_at:
            shown += _under_way(step, count + 1, (latest[0].data or {}).get("next_index", 0) if latest else 0)
        for number, attempt in zip(range(count, 0, -1), latest, strict=False):
            closed = Shown(f"{step.position}-{number}", step, number, attempt, attempt.data or {})
            shown.append(_with_calls(closed, closed.data.get("first_index", 0), closed.data.get("next_index", 0)))
    return shown[::-1]


def _under_way(step: Step, number: int, first: int) -> list[Shown]:
    if step.type == "task":
        noted = step.effects.filter(index=0).values_list("result", flat=True).first() or {}
        begun, data = noted.get("attempt") == number, noted.get("facts") or noted
    else:
        begun, data = first < step.list_length, {}
    if not begun:
        return []
    finished = step.effects.filter(index__gte=first, state__in=[EffectState.SUCCEEDED, EffectState.FAILED]).count()
    key = f"{step.position}-{number}-{step.list_length}-{finished}"
    return [_with_calls(Shown(key, step, number, None, data), first, step.list_length)]


def _with_calls(shown: Shown, first: int, end: int) -> Shown:
    effects = shown.step.effects.filter(index__gte=first, index__lt=end).order_by("index")
    chats = effects.filter(action=Chat.id)
    if shown.step.type == "agent":
        shown.tool_calls = list(effects.exclude(action=Chat.id).defer("args", "result")[:_LINES])
    if last := chats.filter(recipient__startswith=STEP_CALL).last():
        if shown.attempt is None:
            shown.data = {"at_step": last.recipient}
        messages = [*(last.args or {}).get("messages", ()), *([last.result["message"]] if last.result else ())]
        lines = [line for message in messages for line in _lines(message)]
        shown.lines, shown.lines_left_out = lines[-_LINES:], max(len(lines) - _LINES, 0)
    if shown.attempt is not None:
        shown.cost = _money(shown.data["cost"]) if "cost" in shown.data else ""
    elif results := [result for result in chats.values_list("result", flat=True) if result]:
        shown.cost = _money(total_cost(result["cost"] for result in results))
    return shown


def _lines(message: Json) -> list[Line]:
    said = [Line(_SPEAKERS[message["role"]], _text(message["content"]))] if message["content"] else []
    calls = (call["function"] for call in message.get("tool_calls", ()))
    return said + [Line(f"Model calls {printable(call['name'], 100)}", _text(call["arguments"])) for call in calls]


def _money(cost: Json | None) -> str:
    return "Unknown" if cost is None else ", ".join(f"{amount} {currency}" for currency, amount in cost.items())


def _text(value: object) -> str:
    return printable(as_text(value), _CHARACTERS)
