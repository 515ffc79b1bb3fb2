"""Checking that frozen effects still have the class and price that they will be metered at."""

import json
from collections.abc import Iterable

from engine.actions.catalog import Catalog
from engine.actions.protocol import Action, BadArgument
from engine.core.sizes import Money
from engine.models import Step
from engine.store.frozen import FrozenEffect
from engine.workflow.nodes import CallNode, Workflow


def stale_price(step: Step, effects: Iterable[FrozenEffect], actions: Catalog, workflow: Workflow) -> str | None:
    """Say why these effects cannot be sent as they are, if an action has changed under any of them."""
    node = workflow.nodes[step.position]
    currency = (node.currency if isinstance(node, CallNode) else None) or workflow.currency
    for effect in effects:
        if (action := actions.get(effect.action)) and not _is_priced_alike(action, effect, currency):
            cause = f"{action.id} has changed, and its frozen items no longer have the class or price that was approved"
            return f'node "{step.node}": {cause}. Retry the run to price them again.'
    return None


def _is_priced_alike(action: Action, effect: FrozenEffect, currency: str) -> bool:
    args = json.loads(effect.args)
    try:
        money = action.price(args, currency) or Money(0, "")
        units = effect.units if action.measured else action.count(args)
    except BadArgument:
        return False
    return (action.writes, units, *money) == (effect.writes, effect.units, effect.amount, effect.currency)
