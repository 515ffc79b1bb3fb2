"""The prices of frozen effects: whether they still stand, and what a model's call costs."""

import json
import math
from collections.abc import Iterable
from fractions import Fraction

from engine.actions.catalog import Catalog
from engine.actions.openai import most_cost
from engine.actions.protocol import Action, BadArgument
from engine.core.data import Json
from engine.core.limits import SIGNED_INTEGER
from engine.core.money import exponent
from engine.core.sizes import PARTS, Cost, Money
from engine.models import Step
from engine.store.frozen import FrozenEffect
from engine.workflow.nodes import CallNode, Workflow


def cost_in(stated: Json | None) -> Cost:
    """Read a cost as a model's result states it: decimal text in major units."""
    if not stated:
        return Cost()
    [(currency, major)] = stated.items()
    return Cost(min(math.ceil(Fraction(major) * 10 ** exponent(currency) * PARTS), SIGNED_INTEGER), currency)


def most_cost_of(chat: FrozenEffect, options: Json) -> Cost:
    return cost_in(most_cost(json.loads(chat.args), options))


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
