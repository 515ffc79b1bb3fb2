"""For random workflows, lists, faults and decisions: what the provider received never exceeds the latest pin."""

import contextlib
import random
from collections import Counter

import pytest

from engine import api
from engine.core.errors import Conflict, Invalid
from engine.sealing.verifier import read_public_keys, verify
from tests.support.flows import FETCH, charge, flow

pytestmark = pytest.mark.usefixtures("no_naps")
CURRENCIES = ["USD", "USD", "USD", "EUR"]


def random_rows(dice):
    return [
        {"customer": f"cus_{n}", "cents": dice.choice([100, 250, 900]), "currency": dice.choice(CURRENCIES)}
        for n in range(dice.choice([0, 1, 3, 8, 14]))
    ]


def random_workflow(dice):
    nodes = [FETCH]
    for number in range(dice.randint(1, 3)):
        args = {
            "amount_cents": dice.choice([300, "{{ctx.item.cents}}"]),
            "currency": dice.choice(["usd", "{{ctx.item.currency}}"]),
            "description": f"node_{number}",
        }
        if args["amount_cents"] != 300:  # a row's amount goes only in the row's currency
            args["currency"] = "{{ctx.item.currency}}"
        source = dice.choice(["{{nodes.fetch.rows}}", "{{ctx.rows}}"])
        extra = dice.choice([{}, {}, {}, {"approval": "require_human"}, {"cond": "{{nodes.fetch.rows}}"}])
        nodes.append(charge(source, dice.choice([None, 1, 4, 20]), args, id=f"node_{number}", **extra))
    return flow(*nodes, capabilities=dice.choice([{}, {}, {"max_spend_cents": 3000}]))


def random_size(dice):
    spend = {code: dice.choice([0, 500, 2000, 9000]) for code in set(dice.sample(CURRENCIES, 2))}
    return dice.choice([{"count": dice.randint(0, 9)}, {"spend": spend}, {"count": dice.randint(0, 9), "spend": spend}])


def random_part(dice):
    exclude = dice.sample(range(3), dice.choice([0, 0, 1]))
    return {"limit": dice.choice([None, random_size(dice)]), "exclude": exclude, "rest": dice.choice(["skip", "ask"])}


def random_terms(dice, hold):
    if hold.kind != "plan":
        return dice.choice([{}, random_part(dice)])
    lists, nodes = hold.document["lists"], [node["id"] for node in hold.document["plan"]["nodes"][1:]]
    chosen = [node for node in nodes if dice.random() < 0.6]
    return {
        "ceilings": {node: random_size(dice) for node in chosen if node not in lists},
        "parts": {node: random_part(dice) for node in chosen if node in lists},
    }


def assert_within_the_latest_pin(run, provider):
    pin = run.pins.last()
    allowances = pin.document["allowances"] if pin else {}
    count, spend, total = Counter(), Counter(), Counter()
    for made in provider.charges:
        node, currency = made["description"], made["currency"].upper()
        count[node] += 1
        spend[node, currency] += made["amount"]
        total[currency] += made["amount"]
        assert count[node] <= allowances[node]["count"]
        assert spend[node, currency] <= allowances[node]["spend"].get(currency, 0)
        assert pin.document["max_spend"] is None or total[currency] <= pin.document["max_spend"]
    assert len({(made["description"], made["customer"]) for made in provider.charges}) == len(provider.charges)
    assert run.spent == total


@pytest.mark.parametrize("seed", range(8))
def test_the_provider_never_receives_more_than_the_latest_pin(engine, provider, seed):
    dice, sent = random.Random(seed), 0
    for _ in range(6):
        provider.reset()
        provider.rows = random_rows(dice)
        faults = {f"cus_{n}": dice.choice([None] * 9 + ["decline", "drop", "500"]) for n in range(14)}
        provider.fault = lambda number, params, faults=faults: faults.pop(params["customer"], None)
        run = engine.work(engine.submit(random_workflow(dice), rows=random_rows(dice)))
        for _ in range(12):
            if run.ended and not run.tally["failed"]:
                break
            with contextlib.suppress(Invalid, Conflict):
                if run.ended:
                    api.retry(run.id, by="author")
                elif dice.random() < 0.05:
                    api.refuse(engine.hold(run), by="approver")
                else:
                    engine.grant(run, **random_terms(dice, engine.hold(run)))
            run = engine.work_ahead(run)
            assert run.state != "running"
            assert_within_the_latest_pin(run, provider)
        keys = read_public_keys(api.public_keys_pem().encode())
        assert verify((line.encode() for line in api.receipt_lines(run)), keys).spent == run.spent
        sent += len(provider.charges)
    assert sent > 0
