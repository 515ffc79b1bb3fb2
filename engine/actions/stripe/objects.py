"""The few fields of a Stripe object that are kept. Naming them keeps results small and client secrets out."""

from collections.abc import Iterable

from engine.actions.bodies import value_at
from engine.actions.stripe.amounts import from_stripe
from engine.core.data import Json
from engine.core.sizes import Money


def money_of(made: Json) -> Money | None:
    return from_stripe(made.get("amount_received") or made.get("amount"), made.get("currency"))


def compact(made: Json, fields: Iterable[str]) -> Json:
    """Keep the named fields. The amount is `amount_cents`: a later node would read `amount` as major units."""
    kept = {name: made[name] for name in ("id", *fields) if made.get(name) is not None}
    if money := money_of(made):
        kept |= {"amount_cents": money.minor, "currency": money.currency}
    return kept


def split_of(made: Json) -> Json:
    """Return the connected account that a payment was passed on to, and the platform's fee. An undo reverses both."""
    split: Json = {}
    if destination := value_at(made, "transfer_data.destination"):
        split["destination"] = destination
    if (fee := from_stripe(made.get("application_fee_amount"), made.get("currency"))) and fee.minor:
        split["application_fee_cents"] = fee.minor
    return split
