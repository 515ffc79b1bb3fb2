"""Reads of Stripe's lists, to the last page."""

from engine.actions.answers import Stop
from engine.actions.arguments import refuse_others, required_text, whole_number
from engine.actions.paging import past_limit
from engine.actions.protocol import (
    Action,
    ActionClass,
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Succeeded,
)
from engine.actions.stripe.api import Stripe
from engine.actions.stripe.objects import compact
from engine.core import limits
from engine.core.data import Json

_DEFAULT_MAX_ITEMS = 100_000
_TIMES = {"created_from": "gte", "created_before": "lt"}


class StripeList(Action):
    provider = "stripe"
    action_class = ActionClass.READ
    noun = ("read", "reads")

    def __init__(self, name: str, kind: str, filters: tuple[str, ...], fields: tuple[str, ...]) -> None:
        self.id, self.summary = f"stripe.{name}_list", f"Read every {name} that matches, newest first."
        self._kind, self._filters, self._fields = kind, filters, (*fields, "created", "metadata")
        properties: Json = {name: {"type": "string"} for name in filters}
        properties |= {name: {"type": "integer", "description": "Seconds since 1970."} for name in _TIMES}
        properties["max_items"] = {"type": "integer", "description": "A longer list fails the read."}
        self.schema = {"type": "object", "properties": properties, "additionalProperties": False}

    def check(self, args: Arguments) -> None:
        refuse_others(args, self.schema["properties"])
        self._query(args)
        whole_number(args, "max_items", _DEFAULT_MAX_ITEMS)

    def _query(self, args: Arguments) -> Json:
        """Build the list's query. An empty filter is refused: dropping it would list the whole account."""
        query: Json = {name: required_text(args, name) for name in self._filters if name in args}
        for name, bound in _TIMES.items():
            if name in args:
                required_text(args, name)
                query.setdefault("created", {})[bound] = whole_number(args, name, 0, least=0)
        return query

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        items: list[Json] = []
        try:
            most = min(whole_number(call.args, "max_items", _DEFAULT_MAX_ITEMS), limits.FAN_OUT_ITEMS)
            for page in Stripe(endpoint).pages(self._kind, self._query(call.args), patient=True):
                items += [compact(made, self._fields) for made in page]
                if len(items) > most:
                    raise past_limit(endpoint, f"{most:,} items (max_items)")
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome
        return Succeeded({"data": items, "count": len(items)})


LISTS = (
    StripeList("charge", "payment_intents", ("customer",), ("status", "customer", "payment_method", "description")),
    StripeList("refund", "refunds", ("payment_intent", "charge"), ("status", "payment_intent", "charge", "reason")),
    StripeList("customer", "customers", ("email",), ("email", "name", "description")),
)
