"""Find money that no price counts. A plan and a run both ask here, so it is never taken for free."""

from collections.abc import Mapping
from typing import Any

from engine.actions.protocol import Action
from engine.core.sizes import Money
from engine.workflow.unknown import Partial

MOVES_MONEY = "moves_money"  # the connection option by which an admin says that such fields are not money
_FIELDS_NAMED = 5


def may_move_money(action: Action, options: Mapping[str, Any]) -> bool:
    return action.writes and options.get(MOVES_MONEY) is not False


def unpriced_fields(action: Action, args: Any, money: Money | None = None) -> list[str]:
    """Name a call's fields that may hold uncounted money. `args` may be known in part, or still be templates."""
    given = args.known if isinstance(args, Partial) else args
    return [] if money else action.unpriced_money(given if isinstance(given, Mapping) else {})[:_FIELDS_NAMED]
