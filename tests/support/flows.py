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


def customers(count, **more):
    return [{"customer": f"cus_{number}", **more} for number in range(count)]


def usd(count, cents):
    return {"count": count, "spend": {"USD": cents}}
