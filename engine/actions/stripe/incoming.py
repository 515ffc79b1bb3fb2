"""Read a program's request for a charge or a refund into the action's arguments."""

import re
from collections.abc import Collection

from engine.actions.incoming import Incoming
from engine.actions.protocol import BadArgument
from engine.actions.stripe.amounts import from_stripe, to_stripe
from engine.core.data import Json
from engine.core.values import shown


def fields_of(request: Incoming, action_id: str, known: Collection[str]) -> Json:
    """Refuse any parameter that the action would not send: to drop it would do something else than was asked."""
    if not request.is_form:
        raise BadArgument("body", "Stripe takes a form")
    fields: Json = {}
    for name, value in request.data.items():
        if key := re.fullmatch(r"metadata\[([^\[\]]+)\]", name):
            fields.setdefault("metadata", {})[key[1]] = value
        elif name in known:
            fields[name] = value
        else:
            raise BadArgument(shown(name), f"{action_id} takes only {', '.join(known)} and metadata")
    return fields


def flag(fields: Json, name: str) -> bool | None:
    """Take a true or false out of the fields."""
    text = fields.pop(name, None)
    if text is not None and text.lower() not in ("true", "false"):
        raise BadArgument(name, "it must be true or false")
    return None if text is None else text.lower() == "true"


def money_arguments(amount: object, currency: object) -> Json:
    whole = int(amount) if isinstance(amount, str) and re.fullmatch(r"[0-9]{1,15}", amount) else amount
    money = from_stripe(whole, currency)
    if money is None or not money.minor or to_stripe(money) != whole:
        raise BadArgument("amount", "it must be a whole number of the currency's smallest unit, with a known currency")
    return {"amount_cents": money.minor, "currency": money.currency}
