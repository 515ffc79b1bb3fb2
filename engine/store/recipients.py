"""Identify the recipients of writes, as budgets for each recipient count them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from engine.actions.stripe.payments import Refund
from engine.core.data import integer_digest
from engine.models import Effect, Recipient, Step
from engine.store.frozen import FrozenEffect
from engine.store.search import folded

_PAYMENT_ID = re.compile("(pi|ch|py)_")


def recipients_of(step: Step, effects: Sequence[FrozenEffect]) -> list[tuple[int, ...]]:
    """Digest each effect's recipients, whatever their case or spacing. One that names nobody has none.

    A mail has several. A refund that names only its payment goes to whoever Planpin charged with that payment.
    """
    several, payers = defaultdict[int, set[str]](set), dict[str, str]()
    if indexes := [effect.index for effect in effects if effect.units > 1]:
        for index, name in Recipient.objects.filter(step=step, index__in=indexes).values_list("index", "name"):
            several[index].add(name)
    if payments := {
        each.recipient for each in effects if each.action == Refund.id and _PAYMENT_ID.match(each.recipient)
    }:
        paid = Effect.objects.filter(provider_id__in=payments).values_list("provider_id", "recipient")
        payers = dict.fromkeys(payments, "") | {str(payment): payer for payment, payer in paid}

    names = [folded(payers.get(each.recipient, each.recipient)) for each in effects]
    found: list[tuple[int, ...]] = [(integer_digest(name),) if name else () for name in names]
    for place, effect in enumerate(effects if several else ()):
        if len(others := several.get(effect.index, ())) > 1:
            found[place] = tuple(integer_digest(other) for other in others if other != names[place])
    return found
