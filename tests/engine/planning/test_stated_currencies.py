import pytest

from engine.tables.input_files import read_input
from tests.support.flows import charge, flow
from tests.support.plans import plan_of, refusal, transform

ROWS = "{{ctx.rows}}"
RENAME = "output = [{'customer': row['id'], 'due': [v for k, v in row.items() if 'amount' in k][0]} for row in input]"
EUROS = {
    "id,Amount (EUR)\na,5.50\n": "amount (eur)",
    "id,amount_eur\na,5.50\n": "amount_eur",
    "id,AmountEUR\na,5.50\n": "amounteur",
    "id,EURAmount\na,5.50\n": "euramount",
    "id,Amount €\na,5.50\n": "amount €",
    "id,Amount in Euro\na,5.50\n": "amount in euro",
    "id,amount,Ccy\na,5.50,EUR\n": "amount",
    "id;amount;Währung\na;5,50;Euro\n": "amount",
    "id,amount,pénznem\na,5.50,eur\n": "amount",
    "id,amount,unit\na,5.50,€\n": "amount",
    "id,amount\n,€\na,5.50\n": "amount",
    "All amounts in EUR\n\nid,amount\na,5.50\n": "amount",
}


def table(text):
    return {"rows": read_input(text.encode(), "rows.csv")}


def per_row(column="amount", over=ROWS, **args):
    return charge(over, args={"customer": "cus_1", "amount": "{{ctx.item." + column + "}}", **args})


@pytest.mark.parametrize("text", EUROS)
@pytest.mark.parametrize("through_a_transform", [False, True])
def test_euros_are_planned_as_euros_and_never_as_dollars(text, through_a_transform):
    nodes = [per_row(EUROS[text])]
    if through_a_transform:
        nodes = [transform("tidy", RENAME, ROWS), per_row("due", "{{nodes.tidy.output}}")]
    assert plan_of(flow(*nodes, currency="EUR"), table(text)).spend.value == {"EUR": 550}
    assert "is in EUR, but it would be sent as USD" in refusal(plan_of, flow(*nodes), table(text))


def test_only_the_rows_in_another_currency_are_named():
    message = refusal(plan_of, flow(per_row()), table("id,amount,x\na,1.50,\nb,1.50,USD\nc,1.50,EUR\n"))
    assert "row 4" in message and "\n" not in message


@pytest.mark.parametrize(
    ("text", "node", "spend"),
    [
        ("id,amount,country,name\na,5.50,FR,Bob\n", per_row(), {"USD": 550}),
        ("id,amount,country\na,5.50,ESP\nb,1.50,CHE\n", per_row(), {"USD": 700}),
        ("id,amount ($)\na,5.50\n", per_row("amount ($)"), {"USD": 550}),
        ("id,amount_usd,currency\na,5.50,EUR\n", per_row("amount_usd"), {"USD": 550}),
        ("id,amount,ccy,base\na,5.50,EUR,USD\n", per_row(currency="{{ctx.item.ccy}}"), {"EUR": 550}),
        ("customer,currency\na,EUR\n", charge(ROWS), {"USD": 5000}),
    ],
)
def test_what_says_nothing_of_this_amount_refuses_nothing(text, node, spend):
    assert plan_of(flow(node), table(text)).spend.value == spend


def test_a_transform_that_converts_names_the_currency_of_its_rows():
    convert = transform("convert", "output = [{'amount': '6.05', 'currency': 'USD'} for row in input]", ROWS)
    document = flow(convert, per_row(over="{{nodes.convert.output}}"))
    assert plan_of(document, table("id,amount_eur\na,5.50\n")).spend.value == {"USD": 605}


@pytest.mark.parametrize(("heading", "code"), [("Kwota (zł)", "PLN"), ("Belopp (kr)", "SEK"), ("Valor R$", "BRL")])
def test_a_local_sign_in_a_heading_names_its_currency(heading, code):
    node, rows = per_row(heading.lower()), table(f"id,{heading}\na,5.50\n")
    assert plan_of(flow(node, currency=code), rows).spend.value == {code: 550}
    assert "would be sent as USD" in refusal(plan_of, flow(node), rows)
