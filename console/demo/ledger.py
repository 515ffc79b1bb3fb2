"""The practice provider's books: payments and refunds that behave as Stripe's do."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

from engine.core.data import Json

KINDS = {"payment_intents": ("pi", "payment_intent"), "refunds": ("re", "refund")}
_OWNERS = {"payment_intents": "customer", "refunds": "payment_intent"}


class Answer(NamedTuple):
    status: int
    body: Any
    headers: tuple[tuple[str, str], ...] = ()


def refusal(status: int, code: str, message: str, kind: str = "invalid_request_error", **more: Any) -> Answer:
    return Answer(status, {"error": {"type": kind, "code": code, "message": message} | more})


def missing(what: str, status: int = 404) -> Answer:
    return refusal(status, "resource_missing", f"No such {what}.")


class Ledger:
    """The payments and refunds made. It is not thread-safe: the provider holds a lock around it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.made: dict[str, list[Json]] = {kind: [] for kind in KINDS}
        self._by_id: dict[str, Json] = {}
        self._by_owner: dict[tuple[str, Any], list[Json]] = defaultdict(list)
        self._places: dict[str, tuple[int, int]] = {}  # in `made`, and among its owner's

    def find(self, kind: str, object_id: str) -> Json | None:
        found = self._by_id.get(object_id)
        return found if found and found["object"] == KINDS[kind][1] else None

    def page(self, kind: str, query: dict[str, str]) -> Answer:
        owner = query.get(_OWNERS[kind])
        listed = self.made[kind] if owner is None else self._by_owner.get((kind, owner), [])
        end = len(listed)
        if after := query.get("starting_after"):
            if after not in self._places:
                return missing(f"object: {after}", 400)
            end = self._places[after][owner is not None]
        size = min(int(query.get("limit", 10)), 100)
        since, before = int(query.get("created[gte]", 0)), int(query.get("created[lt]", 2**62))
        data: list[Json] = []
        for place in range(min(end, len(listed)) - 1, -1, -1):
            if len(data) > size or listed[place]["created"] < since:
                break
            if listed[place]["created"] < before:
                data.append(dict(listed[place]))
        return Answer(200, {"object": "list", "url": f"/v1/{kind}", "data": data[:size], "has_more": len(data) > size})

    def add_earlier_payment(self, payment_id: str, amount: int, currency: str) -> None:
        payment = {"id": payment_id, "object": "payment_intent", "amount": amount, "currency": currency.lower()}
        self._by_id[payment_id] = payment
        self.settle(payment_id, "succeeded")

    def settle(self, object_id: str, status: str, **fields: Any) -> None:
        made = self._by_id[object_id]
        made.update(fields, status=status)
        if made["object"] == "payment_intent":
            made["amount_received"] = made["amount"] if status == "succeeded" else 0

    def cancel(self, payment_id: str) -> Answer:
        payment = self.find("payment_intents", payment_id)
        if payment is None:
            return missing(f"payment_intent: {payment_id}")
        if not payment["status"].startswith("requires_"):
            message = f"A payment that is {payment['status']} cannot be cancelled."
            return refusal(400, "payment_intent_unexpected_state", message, payment_intent=dict(payment))
        self.settle(payment_id, "canceled")
        return Answer(200, dict(payment))

    def create(self, kind: str, params: dict[str, str], fault: str | None) -> Answer:
        if fault == "decline" or params.get("payment_method") == "pm_card_chargeDeclined":  # as in Stripe's test mode
            return refusal(402, "card_declined", "Your card was declined.", "card_error")
        written = params.get("amount")
        if (written is not None or kind != "refunds") and not (written and written.isdecimal() and int(written)):
            return refusal(400, "parameter_invalid_integer", "The amount must be a positive integer.")
        amount = int(written or 0)
        fields = self._refund(params, amount) if kind == "refunds" else self._payment(params, amount)
        if isinstance(fields, Answer):
            return fields
        if fault == "overbook":
            fields["amount"] *= 2
        elif fault == "pending":
            fields["status"] = "pending" if kind == "refunds" else "processing"
        elif fault == "requires_action":
            fields["status"] = fault
        return Answer(200, dict(self._book(kind, params, fields)))

    def _payment(self, params: dict[str, str], amount: int) -> Json | Answer:
        if "currency" not in params:
            return refusal(400, "parameter_missing", "Missing required param: currency.")
        status = "succeeded" if params.get("confirm", "").lower() == "true" else "requires_confirmation"
        fields: Json = {name: params.get(name) for name in ("customer", "payment_method", "description")}
        return fields | {"amount": amount, "currency": params["currency"].lower(), "status": status}

    def _refund(self, params: dict[str, str], amount: int) -> Json | Answer:
        payment = self.find("payment_intents", params.get("payment_intent", ""))
        if payment is None:
            return missing(f"payment_intent: {params.get('payment_intent')}", 400)
        earlier = self._by_owner.get(("refunds", payment["id"]), [])
        refunded = sum(made["amount"] for made in earlier if made["status"] not in ("failed", "canceled"))
        left = payment["amount_received"] - refunded
        if left <= 0 or amount > left:
            return refusal(400, "amount_too_large", f"Only {max(left, 0)} of this payment is left to refund.")
        fields = {"payment_intent": payment["id"], "reason": params.get("reason"), "status": "succeeded"}
        return fields | {"amount": amount or left, "currency": payment["currency"]}

    def _book(self, kind: str, params: dict[str, str], fields: Json) -> Json:
        short, name = KINDS[kind]
        object_id = f"{short}_{self._prefix}{len(self._by_id) + 1:07d}"
        metadata = {key[9:-1]: value for key, value in params.items() if key.startswith("metadata[")}
        made = {"id": object_id, "object": name, "created": int(time.time()), "metadata": metadata} | fields
        if kind == "payment_intents":
            made["client_secret"] = f"{object_id}_secret_practice"
        owned = self._by_owner[kind, made[_OWNERS[kind]]]
        self._places[object_id] = len(self.made[kind]), len(owned)
        self._by_id[object_id] = made
        self.made[kind].append(made)
        owned.append(made)
        self.settle(object_id, fields["status"])
        return made
