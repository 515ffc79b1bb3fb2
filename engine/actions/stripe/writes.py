"""The base of charges and refunds: one write with an idempotency key, which can be looked up and followed."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from engine.actions.answers import Stop
from engine.actions.arguments import kind_of, near_miss, optional_object, optional_text, sendable_text
from engine.actions.bodies import value_at
from engine.actions.incoming import Routed
from engine.actions.pricing import money_from
from engine.actions.protocol import (
    Arguments,
    BadArgument,
    Call,
    Endpoint,
    Failed,
    Outcome,
    Record,
    Settling,
    Succeeded,
    Unknown,
)
from engine.actions.requests import wire_text
from engine.actions.secrets import safe_cause
from engine.actions.stripe.amounts import to_stripe
from engine.actions.stripe.api import Stripe
from engine.actions.stripe.objects import compact, money_of, split_of
from engine.core.data import Json, printable
from engine.core.money import format_money
from engine.core.sizes import Money
from engine.core.values import shown

EFFECT_KEY = "planpin_effect"
AMOUNT_SCHEMA: Json = {
    "amount_cents": {"type": "integer", "description": "The amount in minor units: 1999 is $19.99."},
    "amount": {"type": "string", "description": 'In place of amount_cents: major units, such as "19.99".'},
    "currency": {"type": "string", "description": "An ISO code; by default the workflow's."},
    "metadata": {"type": "object", "description": "Text to keep on the object at Stripe."},
}
# Stripe's clock and ours may differ.
_CLOCK_MARGIN_S = 600
# Leaving one of these out would move money in another way than its author meant.
_UNSUPPORTED = frozenset(
    {"application_fee_amount", "capture", "capture_method", "on_behalf_of", "refund_application_fee"}
    | {"reverse_transfer", "source", "stripe_account", "transfer_data"}
)
_ALWAYS_TRUE = ("confirm", "off_session")


class StripeWrite(Routed):
    provider = "stripe"
    key_lifetime_s = 23 * 3600  # Stripe may forget a key after 24 hours

    kind: str  # as in Stripe's paths
    texts: tuple[str, ...]  # arguments that reach Stripe as written
    owners: tuple[str, ...]  # those of them that name whom it is about, and that a list can be filtered by
    settling: frozenset[str]
    failed: frozenset[str]
    flags: tuple[str, ...] = ()  # arguments that are true or false
    may_bounce = False  # a success can still turn into a failure

    @cached_property
    def _known(self) -> frozenset[str]:
        return frozenset(self.schema["properties"])

    def check(self, args: Arguments) -> None:
        # Other names pass, with a warning: a whole row of a table may be given as the arguments.
        for name in args:
            if name == "idempotency_key":
                raise BadArgument(name, "Planpin sets it. To send a thing only once, give the node a once_key")
            if (name in _UNSUPPORTED and name not in self.flags) or (name in _ALWAYS_TRUE and args[name] is not True):
                raise BadArgument(name, f"{self.id} does not support it")
            if name not in self._known and (near := near_miss(name, self._known, 0.88)) and near not in args:
                raise BadArgument(name, f'there is no such argument; did you mean "{near}"?')
        self._params(args)

    def price(self, args: Arguments, currency: str) -> Money:
        money = money_from(args, currency)
        to_stripe(money)
        return money

    def recipient(self, args: Arguments) -> str:
        return next((text for name in self.owners if (text := optional_text(args, name))), "")

    def warnings(self, args: Arguments, money: Money | None) -> list[str]:
        return [f'The argument "{name}" is not sent to Stripe.' for name in args if self.ignores(name)]

    def ignores(self, name: str) -> bool:
        return name not in self._known and name not in _ALWAYS_TRUE

    def is_route_of(self, method: str, segments: tuple[str, ...]) -> bool:
        return method == "POST" and [part.lower() for part in segments] == ["v1", self.kind]

    def answer(self, args: Json, result: Any) -> Json:
        money = self.price(args, "")
        made = {"object": self.kind.removesuffix("s"), "status": "succeeded", "metadata": args.get("metadata", {})}
        made |= {"amount": to_stripe(money), "currency": money.currency.lower()}
        kept = {name: result[name] for name in ("id", "status") if name in result}
        return made | {name: args.get(name) for name in self.texts} | kept

    def _params(self, args: Arguments) -> Json:
        params: Json = {name: text for name in self.texts if name in args and (text := optional_text(args, name))}
        for name in self.flags:
            if name in args and not isinstance(args[name], bool):
                raise BadArgument(name, f"it must be true or false, not {kind_of(args[name])}")
            if args.get(name):
                params[name] = True
        metadata = optional_object(args, "metadata")
        if EFFECT_KEY in metadata:
            raise BadArgument(f"metadata.{EFFECT_KEY}", "Planpin sets it")
        params["metadata"] = {}
        for key, value in metadata.items():
            if "[" in key or "]" in key:
                raise BadArgument("metadata", "Stripe allows no square bracket in a key")
            if value is not None:
                params["metadata"][sendable_text(key, "metadata")] = wire_text(value, f"metadata.{key}")
        return params

    @abstractmethod
    def prepare(self, stripe: Stripe, params: Json, money: Money, args: Arguments) -> Json:
        """Return parameters to add, reading from Stripe if need be. A `Stop` from here is never conclusive."""

    def conclude(self, stripe: Stripe, call: Call, made: Json) -> Json:
        """Take any last step after the write. Return the object as it then stands, or raise `Stop`."""
        return made

    def send(self, endpoint: Endpoint, call: Call) -> Outcome:
        if call.money is None:
            return Failed("The call has no amount. Nothing was sent.", code="bad_argument")
        stripe = Stripe(endpoint)
        try:
            self.check(call.args)
            params: Json = self._params(call.args) | {"amount": to_stripe(call.money)}
            params["metadata"][EFFECT_KEY] = call.key
            made = stripe.write(self.kind, params | self.prepare(stripe, params, call.money, call.args), call.key)
            made = self.conclude(stripe, call, made)
        except BadArgument as error:
            return Failed(str(error), code="bad_argument")
        except Stop as stop:
            return stop.outcome
        unread = f"Stripe answered with the status {made.get('status')!r}, which says neither yes nor no."
        standing = self._standing(endpoint, made) or Unknown(safe_cause(unread, endpoint.secret), resend=False)
        if isinstance(standing, Failed) and _is_unfinished(made):
            return replace(standing, conclusive=False)  # as the answer to a resend, it ends no doubt
        return standing

    def look_up(self, endpoint: Endpoint, call: Call) -> Succeeded | Settling | Failed | None:
        """Search Stripe for the call's object. Finding nothing proves nothing: the call may still be on its way."""
        filters: Json = {name: text for name in self.owners if (text := optional_text(call.args, name))}
        try:
            for page in Stripe(endpoint).pages(self.kind, filters | {"created": {"gte": _earliest(call)}}):
                for made in page:
                    if _effect_of(made) == call.key:
                        return None if _is_unfinished(made) else self._standing(endpoint, made)
        except Stop:
            pass
        return None

    def follow(self, endpoint: Endpoint, call: Call, result: Any) -> Succeeded | Settling | Failed | None:
        try:
            return self._standing(endpoint, Stripe(endpoint).read(self.kind, result["id"]))
        except Stop:
            return None

    def retrieve(self, endpoint: Endpoint, call: Call, record_id: str) -> Succeeded | Settling | Failed:
        """Read a record. One without Planpin's mark, as from the dashboard, must match the call in all else."""
        name = f"The {self.noun[0]} {shown(record_id)}"
        try:
            made = Stripe(endpoint).read(self.kind, record_id)
        except Stop as stop:
            cause = f"{name} could not be read. {stop}"
            if isinstance(stop.outcome, Failed):
                return replace(stop.outcome, cause=cause)
            return Failed(cause, may_pass=True)
        marked = _effect_of(made) == call.key
        if not marked and (difference := self._difference(call, made)):
            return Failed(f"{name} is not this one: {difference}.")
        standing = self._standing(endpoint, made) or Failed(f"{name} has the status {shown(made.get('status'))}.")
        if isinstance(standing, Failed) and (not marked or _is_unfinished(made)):
            return Failed(standing.cause, code=standing.code)  # it shows no success, yet proves no failure of ours
        return standing

    def _difference(self, call: Call, made: Json) -> str | None:
        """Say how a record that does not carry the call's key differs from the call."""
        if other := _effect_of(made):
            return f"it was made by the effect {shown(other)}"
        if (money := money_of(made)) != call.money:
            return f"it is for {format_money(money.minor, money.currency) if money else 'an unknown amount'}"
        party = next((name for name in (*self.owners, "payment_method") if optional_text(call.args, name)), None)
        if party and made.get(party) != optional_text(call.args, party):
            return f"its {party} is {shown(made.get(party))}"
        if type(made.get("created")) is int and made["created"] < _earliest(call):
            return "it was made before this call was first sent"
        return None

    def list_records(self, endpoint: Endpoint, since: float) -> Iterator[Record]:
        for page in Stripe(endpoint).pages(self.kind, {"created": {"gte": int(since)}}, patient=True):
            for made in page:
                status = made.get("status")
                if type(made.get("created")) is not int or not isinstance(status, str):
                    raise Stop(Failed(f"{shown(made['id'])} has no time or no status."))
                holds_money = status in self.settling or status == "requires_capture"
                yield Record(
                    str(made["id"]),
                    "succeeded" if status == "succeeded" else "settling" if holds_money else "failed",
                    made["created"],
                    money_of(made),
                    key=str(_effect_of(made) or ""),
                    recipient=next((str(made[name]) for name in self.owners if made.get(name)), ""),
                )

    def where_to_look(self, endpoint: Endpoint, call: Call) -> str:
        return (
            f"In the Stripe dashboard of {endpoint.name}, search the {self.noun[1]} for the metadata "
            f"{EFFECT_KEY}:{call.key}. The request log shows the same text as the idempotency key."
        )

    def _standing(self, endpoint: Endpoint, made: Json) -> Succeeded | Settling | Failed | None:
        status = made.get("status")
        if not isinstance(made.get("id"), str) or not isinstance(status, str):
            return None
        if status == "succeeded":
            return Succeeded(
                compact(made, ("status", *self.owners)) | split_of(made), money_of(made), may_bounce=self.may_bounce
            )
        if status in self.settling:
            return Settling(compact(made, ("status", *self.owners)))
        if status in self.failed:
            error = made.get("last_payment_error") or {}
            reason = error.get("message") or made.get("failure_reason") or ""
            cause = f"The {self.noun[0]} {made['id']} did not go through: its status is {status}. {reason}"
            code = printable(str(error.get("code") or made.get("failure_reason") or status), 100)
            refused = status == "failed" or (bool(error) and error.get("type") != "api_error")
            said = safe_cause(str(error.get("message") or ""), endpoint.secret)
            return Failed(safe_cause(cause, endpoint.secret), conclusive=True, code=code, refused=refused, message=said)
        return None


def _effect_of(made: Json) -> Any:
    return value_at(made, f"metadata.{EFFECT_KEY}")


def _is_unfinished(made: Json) -> bool:
    """Whether a payment was neither tried nor cancelled. Stripe may be at work on it, or finish it after a 500."""
    declined = value_at(made, "last_payment_error.type") == "card_error"
    return made.get("status") in ("requires_payment_method", "requires_confirmation") and not declined


def _earliest(call: Call) -> int:
    """Return the earliest time, by Stripe's clock, at which the call can have made anything."""
    return max(int(call.first_sent_at) - _CLOCK_MARGIN_S, 0)
