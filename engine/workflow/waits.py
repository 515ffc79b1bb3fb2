"""Work out when a `wait` node ends."""

from datetime import UTC, datetime, timedelta
from typing import Any

from engine.core.errors import Invalid, Problem
from engine.core.values import in_node, shown
from engine.workflow.nodes import WaitNode
from engine.workflow.templates import Scope, render

LONGEST_WAIT_S = 366 * 24 * 3600


def wait_until(node: WaitNode, scope: Scope, now: datetime) -> datetime:
    try:
        if node.until is not None:
            return _moment(render(node.until, scope, "until"))
        return now + timedelta(seconds=_seconds(render(node.seconds, scope, "seconds")))
    except Invalid as error:
        raise in_node(node.id, error) from None


def _seconds(value: Any) -> float:
    try:
        if not isinstance(value, bool) and 0 <= float(value) <= LONGEST_WAIT_S:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise Invalid([Problem("seconds", f"{shown(value)} is not a number from 0 to {LONGEST_WAIT_S:,} (a year).")])


def _moment(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(value.strip())
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (AttributeError, ValueError, OverflowError):
        pass
    raise Invalid([Problem("until", f'{shown(value)} is not a time with its zone, such as "2030-01-31T09:00:00Z".')])
