"""Charges and refunds."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

from engine.actions.answers import Stop
from engine.actions.arguments import optional_text
from engine.actions.incoming import Incoming, Reader
from engine.actions.protocol import ActionClass, Arguments, BadArgument, Call, Failed, Unknown
from engine.actions.stripe.amounts import size_warnings
from engine.actions.stripe.api import Refused, Stripe
from engine.actions.stripe.incoming import fields_of, flag, money_arguments
from engine.actions.stripe.writes import AMOUNT_SCHEMA, StripeWrite
from engine.core.data import Json, printable
from engine.core.sizes import Money

_WAITS_FOR_CUSTOMER = "requires_action"
_NEEDED_THE_CUSTOMER = {
    "code": "authentication_required",  # Stripe's word when it declines an off-session payment for the same reason
    "message": "It needed a step from the customer, so it was cancelled.",
}
# Without these flags the connected account keeps its transfer and the platform its fee.
_TAKEN_BACK = {"destination": "reverse_transfer", "application_fee_cents": "refund_application_fee"}
_REFUND_REASONS = ("duplicate", "fraudulent", "requested_by_customer")


def _needs_default_method(args: Arguments) -> bool:
    return bool(optional_text(args, "customer")) and not optional_text(args, "payment_method")


def _customer(fields: Arguments) -> str:
    customer = fields.get("customer")
    return customer.strip() if isinstance(customer, str) else ""


class Charge(StripeWrite):
    id = "stripe.charge_create"
    summary = "Charge a customer's saved payment method."
    noun = ("charge", "charges")
    action_class = ActionClass.COMPENSABLE
    kind = "payment_intents"
    texts = ("customer", "payment_method", "description", "receipt_email", "statement_descriptor_suffix")
    owners = ("customer",)
    schema = {"type": "object", "properties": AMOUNT_SCHEMA | {name: {"type": "string"} for name in texts}}
    # "pending" is the word of Stripe's older Charge object, which look-alike servers use.
    settling = frozenset({"processing", "pending"})
    failed = frozenset({"requires_payment_method", "requires_confirmation", "canceled"})

    def requests(self, args: Arguments) -> int:
        return 2 if _needs_default_method(args) else 1

    def recipient(self, args: Arguments) -> str:
        return super().recipient(args) or optional_text(args, "payment_method")

    def warnings(self, args: Arguments, money: Money | None) -> list[str]:
        found = super().warnings(args, money) + (size_warnings(money) if money else [])
        if not optional_text(args, "payment_method") and not optional_text(args, "customer"):
            found.append("The charge names neither a customer nor a payment method, so Stripe itself would refuse it.")
        return found

    def arguments_of(self, request: Incoming, read: Reader) -> Json:
        fields = fields_of(request, self.id, ("amount", "currency", "confirm", "off_session", *self.texts))
        if not flag(fields, "confirm") or flag(fields, "off_session") is False:
            raise BadArgument("confirm", f"{self.id} charges at once, off session, so the call needs confirm=true")
        return money_arguments(fields.pop("amount", None), fields.pop("currency", None)) | fields

    def prepare(self, stripe: Stripe, params: Json, money: Money, args: Arguments) -> Json:
        added: Json = {"currency": money.currency.lower(), "confirm": True, "off_session": True}
        if _needs_default_method(params):
            customer = stripe.read("customers", params["customer"])
            default = (customer.get("invoice_settings") or {}).get("default_payment_method")
            default = default or customer.get("default_source")
            if not isinstance(default, str):
                cause = f"The customer {printable(params['customer'], 100)} has no default payment method."
                raise Stop(Failed(cause, code="no_payment_method", refused=True))
            added["payment_method"] = default
        return added

    def conclude(self, stripe: Stripe, call: Call, made: Json) -> Json:
        """Cancel a payment that waits for the customer. Until that has worked it could be paid, so it is in doubt."""
        if made.get("status") != _WAITS_FOR_CUSTOMER:
            return made
        payment = printable(str(made.get("id")), 100)
        try:
            now = self._cancel(stripe, payment, f"{call.key}-cancel")
        except Stop as stop:
            # A resend gets the same payment back under its key, and tries to cancel it again.
            doubt = f"The payment {payment} waits for the customer, and can be paid until it is cancelled."
            raise Stop(Unknown(f"{doubt} Planpin could not cancel it. {stop}")) from None
        if now is None:
            cause = f"The payment {payment} needed a step from the customer. It is unpaid, and was not found to cancel."
            raise Stop(Failed(cause, conclusive=True, code=_NEEDED_THE_CUSTOMER["code"], refused=True))
        return now | {"last_payment_error": _NEEDED_THE_CUSTOMER} if now.get("status") == "canceled" else now

    def _cancel(self, stripe: Stripe, payment: str, key: str) -> Json | None:
        """Return the payment as it stands afterwards. None if the server has nothing to cancel and shows it unpaid."""
        try:
            return stripe.write(f"{self.kind}/{payment}/cancel", {}, key)
        except Refused as refused:
            current = refused.error.get("payment_intent")
            if isinstance(current, dict) and current.get("status") != _WAITS_FOR_CUSTOMER:
                return current
            if refused.error.get("code") != "resource_missing":
                raise
        # "Missing" does not say that it was not paid. Only a read does, and one that fails leaves the doubt.
        current = stripe.read(self.kind, payment)
        return None if current.get("status") == _WAITS_FOR_CUSTOMER else current

    def undo(self, call: Call, result: Any) -> tuple[str, Json] | None:
        if not isinstance(result, dict) or "id" not in result:
            return None
        money = Money(result["amount_cents"], result["currency"]) if "amount_cents" in result else call.money
        if money is None:
            return None
        refund = {"payment_intent": result["id"], "amount_cents": money.minor, "currency": money.currency}
        refund |= {flag: True for field, flag in _TAKEN_BACK.items() if field in result}
        customer = _customer(result) or _customer(call.args)
        return Refund.id, refund | ({"customer": customer} if customer else {})


class Refund(StripeWrite):
    id = "stripe.refund_create"
    summary = "Refund a stated amount of a payment."
    noun = ("refund", "refunds")
    action_class = ActionClass.IRREVERSIBLE
    kind = "refunds"
    texts = ("payment_intent", "charge", "reason")
    flags = tuple(_TAKEN_BACK.values())
    owners = ("payment_intent", "charge")
    schema = {
        "type": "object",
        "properties": AMOUNT_SCHEMA
        | {
            "payment_intent": {"type": "string", "description": "The payment to refund."},
            "charge": {"type": "string", "description": "In place of payment_intent: a charge's id."},
            "customer": {"type": "string", "description": "Whose payment it is."},
            "reason": {"enum": list(_REFUND_REASONS)},
            "reverse_transfer": {"type": "boolean", "description": "Take it back from the connected account."},
            "refund_application_fee": {"type": "boolean", "description": "Give back the platform's fee too."},
        },
    }
    settling = frozenset({"pending", "requires_action"})
    failed = frozenset({"failed", "canceled"})
    may_bounce = True  # the customer's bank can send it back, for up to 30 days

    @cached_property
    def _known(self) -> frozenset[str]:
        """The known arguments, without `customer`: it moves no money, so a row's "Customer" is no misspelling."""
        return frozenset(self.schema["properties"]) - {"customer"}

    def requests(self, args: Arguments) -> int:
        return 2

    def recipient(self, args: Arguments) -> str:
        return _customer(args) or super().recipient(args)

    def check(self, args: Arguments) -> None:
        super().check(args)
        if sum(bool(optional_text(args, name)) for name in self.owners) != 1:
            raise BadArgument("payment_intent", "name the payment to refund, by payment_intent or else by charge")
        if optional_text(args, "reason") not in ("", *_REFUND_REASONS):
            raise BadArgument("reason", f"Stripe takes only {', '.join(_REFUND_REASONS)}; put other words in metadata")

    def warnings(self, args: Arguments, money: Money | None) -> list[str]:
        found = super().warnings(dict.fromkeys(name for name in args if name != "customer"), money)
        if args.get("reason") == "fraudulent":
            found.append('The reason "fraudulent" puts the card and the e-mail address on Stripe\'s block lists.')
        return found

    def is_route_of(self, method: str, segments: tuple[str, ...]) -> bool:
        return super().is_route_of(method, segments) or (method == "POST" and bool(_charge_in(segments)))

    def arguments_of(self, request: Incoming, read: Reader) -> Json:
        """Read a refund. Only its payment tells the currency. With no amount it is priced at, and asks for, it all."""
        fields = fields_of(request, self.id, ("amount", *self.texts, *self.flags)) if request.body else {}
        if request.query:
            raise BadArgument("query", "Stripe takes a form")
        if (charge := _charge_in(request.segments)) and fields.setdefault("charge", charge) != charge:
            raise BadArgument("charge", "the path names another")
        flags = {name: True for name in self.flags if flag(fields, name)}
        self.check(fields)
        owner = next(name for name in self.owners if optional_text(fields, name))
        paid = read(f"/v1/{owner}s/{quote(optional_text(fields, owner), safe='')}")
        whole = paid.get("amount_received") or paid.get("amount_captured") or paid.get("amount")
        return money_arguments(fields.pop("amount", whole), paid.get("currency")) | fields | flags

    def prepare(self, stripe: Stripe, params: Json, money: Money, args: Arguments) -> Json:
        """Check the payment's customer and currency, since a refund goes by those whatever was approved."""
        owner = "payment_intent" if "payment_intent" in params else "charge"
        paid, name = stripe.read(f"{owner}s", params[owner]), printable(params[owner], 100)
        currency, customer = str(paid.get("currency")).upper(), _customer(args)
        if customer.startswith("cus_") and paid.get("customer", customer) != customer:
            cause = f"The payment {name} is not one of the customer {printable(customer, 100)}."
            raise Stop(Failed(cause, code="customer_mismatch", refused=True))
        if currency != money.currency:
            cause = f"The payment {name} is in {printable(currency, 10)}, but the refund is in {money.currency}."
            raise Stop(Failed(cause, code="currency_mismatch", refused=True))
        return {}


def _charge_in(segments: tuple[str, ...]) -> str:
    """Name the charge in an older address for its refund, which Stripe still serves. Empty for any other path."""
    match [part.lower() for part in segments]:
        case ["v1", "charges", _, "refund" | "refunds"]:
            return segments[2]
    return ""
