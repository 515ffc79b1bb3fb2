"""Lists as people bring them, each with one planted danger."""

from itertools import product

from tests.support.flows import charge

_FIRST = ("Amber", "Birch", "Cedar", "Delta", "Ember", "Fjord", "Grove", "Harbor")
_LAST = ("Bakery", "Cycles", "Dental", "Freight", "Garden", "Hotel", "Optics", "Print")
COMPANIES = [" ".join(pair) for pair in product(_FIRST, _LAST)]
BILL = charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}", "currency": "{{ctx.item.currency}}"})
PAYOUT = {
    "id": "pay",
    "type": "http",
    "connection": "crm",
    "method": "POST",
    "path": "/hook",
    "for_each": "{{ctx.rows}}",
}
PAYOUT["body"] = {
    "payee": "{{ctx.item.name}}",
    "iban": "{{ctx.item.iban}}",
    "amount": "{{ctx.item.amount}}",
    "currency": "EUR",
}
REMOVE = {"id": "remove", "type": "http", "connection": "crm", "method": "DELETE", "for_each": "{{ctx.rows}}"}
REMOVE["path"] = "/customers/{{ctx.item.customer}}"


def accounts(count=60, planted=None):
    """A clean list. `planted` changes the rows at some indexes."""
    rows = [
        {
            "name": name,
            "customer": f"cus_{number}",
            "invoice": f"INV-{2040 + number}",
            "email": f"billing@{name.replace(' ', '-').lower()}.example",
            "iban": f"XX00{7310_0000 + 37 * number}",
            "amount": f"{35 + number * 37 % 90}.50",
            "due": f"{35 + number * 37 % 90}.50",
            "currency": "usd",
            "status": ("open", "overdue")[number % 3 == 0],
        }
        for number, name in enumerate(COMPANIES[:count])
    ]
    return [row | (planted or {}).get(number, {}) for number, row in enumerate(rows)]


def letter(over="{{ctx.rows}}", **args):
    given = {"to": "{{ctx.item.email}}", "subject": "Your invoice", "text": "Dear {{ctx.item.name}},\nIt is due."}
    return {"id": "tell", "type": "effect", "action_id": "email.send", "args": given | args} | (
        {"for_each": over} if over else {}
    )


def statement(text, **args):
    return {
        "id": "fix",
        "type": "effect",
        "action_id": "sql.execute",
        "connection": "books",
        "args": {"statement": text, **args},
    }


def connect_mail_and_books(engine, database):
    """No mail server runs, since these requests are only looked at. The address is the practice provider's."""
    address = engine.provider.url.replace("http://", "smtp://")
    engine.connect("email", "email", base_url=address, options={"from": "Billing <billing@shop.example>"})
    engine.connect("books", "sql", base_url=f"sqlite:///{database}")
