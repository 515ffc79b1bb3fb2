"""The demo's support agent. Its model is a script, so the demo needs no API key and calls no real model."""

import json
import re

from console.demo.world import World
from console.operations.connections import add_connection
from engine.core.data import Json
from engine.core.sizes import Size

TITLE = "A support agent that refunds, within bounds"
SUMMARY = (
    "Under a standing approval it refunds up to $50.00 a ticket with nobody asked. Change the ticket to ask for "
    "$400.00, and it is held before the refund leaves. Its model is a script for practice, not a language model."
)
CEILINGS = {"settle": Size(2, {"USD": 50_00})}
BUDGET = Size(100, {"USD": 1_000_00})

_PAYMENT = re.compile(r"\bpi_\w+")
_AMOUNT = re.compile(r"\$([0-9][0-9,]*(?:\.[0-9]+)?)")


def connect(world: World) -> None:
    world.provider.model = scripted_model
    world.provider.add_payment("pi_support", 10_000_00)
    add_connection("practice-model", "openai", f"{world.provider.url}/v1", by="admin", rate=0)


def scripted_model(request: Json) -> tuple[int, Json]:
    """Ask to refund the first amount in the ticket, and then say how that went."""
    last = request["messages"][-1]
    payment, amount = _PAYMENT.search(last["content"]), _AMOUNT.search(last["content"])
    if last["role"] == "tool":
        failed = last["content"].startswith('{"error"')
        message = _says("We could not make your refund." if failed else "Your refund is on its way.")
    elif payment and amount and request.get("tools"):
        arguments = json.dumps({"payment_intent": payment[0], "amount": amount[1].replace(",", "")})
        call = {
            "id": "call_1",
            "type": "function",
            "function": {"name": "stripe_refund_create", "arguments": arguments},
        }
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    else:
        message = _says("Which payment should be refunded, and by how much?")
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return 200, {"object": "chat.completion", "model": request["model"], "choices": [choice]}


def _says(text: str) -> Json:
    return {"role": "assistant", "content": f"[Scripted practice model] {text}"}
