"""The estimates for `model`, `agent` and `task` nodes, which count as their bounds."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from engine.actions.openai import DEFAULT_TOKENS
from engine.actions.protocol import Action
from engine.core.data import Json
from engine.core.money import currency_code, exponent
from engine.core.sizes import Spend, add_spend
from engine.planning.calls import has_price
from engine.planning.plan import UNKNOWN, Estimate
from engine.workflow.nodes import AgentNode, JudgedNode, ModelNode, TaskNode

_TASK_TRIES = 3


def model_calls(node: JudgedNode) -> dict[str, int]:
    """Bound the calls of each model: steps × attempts, where failures and rejections each have their own budget."""
    verdicts = node.judge.max_attempts if node.judge else 1
    calls: dict[str, int] = {}
    if isinstance(node, ModelNode | AgentNode):
        calls[node.model] = (node.max_steps if isinstance(node, AgentNode) else 1) * (node.retry.max + verdicts)
    if node.judge and node.judge.model:
        calls[node.judge.model] = calls.get(node.judge.model, 0) + verdicts + tries_of(node) - 1
    return calls


def tries_of(node: JudgedNode) -> int:
    """Count the failures that end the node. A judge that gives no verdict is asked again on this budget."""
    return (node.max_retries or _TASK_TRIES) if isinstance(node, TaskNode) else node.retry.max + 1


def model_cost(calls: dict[str, int], options: Json) -> Estimate[Spend]:
    """Bound the cost of model calls. It is unknown, never free, unless every model has a readable price."""
    cost: Spend = {}
    try:
        for model, count in calls.items():
            price = options["prices"][model]
            currency = currency_code(price["currency"])
            per_million = sum(
                _figure(price[f"{side}_per_million"]) * _figure(price.get(f"max_{side}_tokens", tokens))
                for side, tokens in DEFAULT_TOKENS.items()
            )
            minor = math.ceil(Fraction(per_million * count * 10 ** exponent(currency), 1_000_000))
            cost = add_spend(cost, {currency: minor})
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError):
        return UNKNOWN
    return Estimate("at_most", cost)


def _figure(value: Any) -> Fraction:
    figure = Fraction(str(value))
    if not 0 <= figure <= 10**9:
        raise ValueError(value)
    return figure


def agent_bounds(node: AgentNode, tools: Sequence[Action], currency: str) -> tuple[Estimate[int], Estimate[Spend]]:
    writes = [tool for tool in tools if tool.writes]
    if not writes or not node.max_tool_calls:
        return Estimate("exact", 0), Estimate("exact", {})
    count = Estimate("at_most", node.max_tool_calls)
    if (most := node.max_spend_cents) is not None:
        return count, Estimate("at_most", add_spend({}, {currency: most} if isinstance(most, int) else most))
    return count, UNKNOWN if any(has_price(tool, currency) for tool in writes) else Estimate("exact", {})
