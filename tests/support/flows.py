"""Small workflows and rows."""

FETCH = {"id": "fetch", "type": "http", "connection": "crm", "method": "GET", "path": "/rows"}


def flow(*nodes, **top):
    return {"name": "Test", "nodes": list(nodes), **top}


def charge(over="{{nodes.fetch.rows}}", bound=None, args=None, **more):
    """Charges each row's customer: $50, unless `args` has another amount."""
    payer = {"customer": "{{ctx.item.customer}}", "payment_method": "pm_card_visa"}
    node = {"id": "charge", "type": "effect", "provider": "stripe", "verb": "charge_create", "for_each": over}
    if bound is not None:
        node["for_each_max_size"] = bound
    return {**node, "args": {**payer, **(args or {"amount_cents": 5000})}, **more}


def hook(over="{{ctx.rows}}", **more):
    """A write that is neither idempotent nor priced."""
    node = {"id": "hook", "type": "http", "connection": "crm", "method": "POST", "path": "/hook", "for_each": over}
    return {**node, "body": {"to": "{{ctx.item.customer}}"}, **more}


def stage(node, **more):
    """The node as it is written inside an each, with no list of its own."""
    return {key: value for key, value in node.items() if not key.startswith("for_each")} | more


RECORD = stage(
    hook(), id="record", parent="charge", body={"paid": "{{ctx.item.customer}}", "payment": "{{nodes.charge.id}}"}
)
TELL = stage(
    hook(), id="tell", if_refused="charge", body={"told": "{{ctx.item.customer}}", "why": "{{errors.charge.code}}"}
)


def dunning(over="{{ctx.rows}}", **more):
    """For each row: charge $50, then record the payment, or else tell the customer why it was refused."""
    return {"id": "dun", "type": "each", "for_each": over, "nodes": [stage(charge()), RECORD, TELL], **more}


def customers(count, **more):
    return [{"customer": f"cus_{number}", **more} for number in range(count)]


def usd(count, cents):
    return {"count": count, "spend": {"USD": cents}}
