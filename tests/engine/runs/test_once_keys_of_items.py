"""Under the `once_key` of an `each`, no later run pays an item again: by another way, or by a stage of another name."""

import pytest

from tests.engine.runs.test_each import failing, recorded, states
from tests.support.flows import charge, customers, dunning, flow, hook, stage

pytestmark = pytest.mark.usefixtures("no_naps")

KEY = "{{ctx.item.customer}}"
ROWS = customers(1, lines=[100, 200])
WHOLE = stage(charge())
LINES = charge("{{ctx.item.lines}}", args={"amount_cents": "{{ctx.subitem}}"})
PAYOUT = stage(hook(), id="payout", if_refused="charge", body={"paid": KEY, "amount": 50})
PAYOUTS = PAYOUT | {"for_each": "{{ctx.item.lines}}", "body": {"paid": KEY, "amount": "{{ctx.subitem}}"}}
BACKUP = stage(charge(args={"amount_cents": 300, "payment_method": "pm_backup"}), id="backup", if_refused="charge")
FEE = stage(charge(args={"amount_cents": 100, "description": "For {{nodes.charge.id}}"}), id="fee")


def keyed(*stages):
    return flow(dunning(once_key=KEY, nodes=list(stages)))


def finish(engine, run):
    run = engine.work_ahead(run, 60)
    while run.open_hold:
        run = engine.work_ahead(engine.grant(run), 60)
    return run


def send(engine, workflow, rows=ROWS):
    return finish(engine, engine.submit(workflow, rows=rows))


def decline_the_first_card(provider):
    provider.fault = lambda _, params: "decline" if params.get("payment_method") == "pm_card_visa" else None


@pytest.mark.parametrize(
    "workflow",
    [
        keyed(WHOLE, PAYOUT),
        keyed(LINES, PAYOUT),
        keyed(LINES, PAYOUTS),
        keyed(LINES, BACKUP),
        keyed(WHOLE, PAYOUT | {"once_key": "payout " + KEY}),
        flow(dunning(nodes=[WHOLE | {"once_key": KEY}, PAYOUT])),
    ],
    ids=["payout", "lines, payout", "lines, payouts", "lines, backup", "handler's key", "stage's key"],
)
def test_what_a_fallback_has_paid_is_not_paid_the_first_way_by_a_later_run(engine, provider, workflow):
    decline_the_first_card(provider)
    assert states(send(engine, workflow)) == ["handled"]
    failing(provider)
    calls = provider.calls
    again = send(engine, workflow)
    assert provider.calls == calls and "in another way" in again.effects.first().error


@pytest.mark.parametrize(("cents", "state"), [(5000, "succeeded"), (300, "partial")])
def test_a_later_run_takes_an_item_for_paid_only_if_its_fallback_had_the_same_amount(engine, provider, cents, state):
    decline_the_first_card(provider)
    workflow = keyed(WHOLE, BACKUP | {"args": BACKUP["args"] | {"amount_cents": cents}})
    send(engine, workflow)
    assert send(engine, workflow).state == state


@pytest.mark.parametrize("connection", ["stripe", "second"])
def test_a_fallback_for_each_line_pays_only_those_that_were_refused(engine, provider, connection):
    engine.connect("second", "stripe")
    backup = LINES | {"id": "backup", "if_refused": "charge", "connection": connection}
    backup["args"] = LINES["args"] | {"payment_method": "pm_backup"}
    provider.fault = lambda _, sent: (
        "decline" if (sent["payment_method"], sent["amount"]) == ("pm_card_visa", "200") else None
    )
    run = send(engine, keyed(LINES | {"connection": "stripe"}, backup))
    assert (states(run), run.spent) == (["handled"], {"USD": 300})


def test_a_fallback_holds_its_own_key_too(engine, provider):
    decline_the_first_card(provider)
    send(engine, keyed(WHOLE, PAYOUT))
    send(engine, flow(hook(body=PAYOUT["body"], once_key=KEY)))
    assert recorded(provider) == ["cus_0"]


def test_any_payment_of_a_fallback_holds_the_key_even_if_its_first_fails(engine, provider):
    provider.fault = lambda _, params: None if params.get("amount") == 200 else "decline"
    send(engine, keyed(WHOLE, PAYOUTS))
    assert [body["amount"] for body in provider.hooks] == [200]
    failing(provider)
    send(engine, keyed(WHOLE, PAYOUTS))
    assert provider.charges == []


def test_a_fallback_for_one_line_leaves_the_other_lines_key_free(engine, provider):
    provider.fault = lambda _, params: None if params.get("amount") == 200 else "decline"
    send(engine, keyed(LINES, PAYOUTS))
    failing(provider)
    send(engine, keyed(LINES, PAYOUTS))
    assert [made["amount"] for made in provider.charges] == [100]


def test_a_fallback_that_waited_does_not_pay_what_another_run_has_paid_meanwhile(engine, provider):
    decline_the_first_card(provider)
    held = engine.run(keyed(LINES, PAYOUT), rows=ROWS)
    assert engine.hold(held).document["node"] == "dun/payout"
    failing(provider)
    send(engine, keyed(LINES, PAYOUT))
    assert (finish(engine, held).state, len(provider.charges), provider.hooks) == ("partial", 2, [])


def test_two_rows_with_one_key_get_one_fallback(engine, provider):
    decline_the_first_card(provider)
    send(engine, flow(dunning(nodes=[WHOLE | {"once_key": KEY}, PAYOUT])), ROWS * 2)
    assert recorded(provider) == ["cus_0"]


def test_a_renamed_stage_is_not_sent_again_and_gives_its_first_result(engine, provider):
    send(engine, keyed(WHOLE, FEE))
    fee = FEE | {"id": "extra", "args": FEE["args"] | {"description": "For {{nodes.main.id}}"}}
    record = stage(hook(), body={"paid": "{{nodes.extra.id}}"})
    run = engine.submit(keyed(WHOLE | {"id": "main"}, fee, record), rows=ROWS)
    assert engine.hold(run).document["requested"] == {"count": 1, "spend": {}}
    assert (finish(engine, run).state, len(provider.charges)) == ("succeeded", 2)
    assert recorded(provider) == [provider.charges[1]["id"]]


@pytest.mark.parametrize(("stages", "amounts"), [([FEE, FEE | {"id": "more"}], [100]), ([BACKUP, FEE], [])])
def test_a_stage_that_is_added_is_all_that_a_later_run_sends(engine, provider, stages, amounts):
    send(engine, keyed(WHOLE, FEE))
    assert send(engine, keyed(WHOLE, *stages)).state == "succeeded"
    assert [made["amount"] for made in provider.charges[2:]] == amounts


def test_a_fallback_that_a_retry_sends_holds_the_refused_key_too(engine, provider):
    provider.fault = lambda _, params: "401" if "paid" in params else "decline"
    run = send(engine, keyed(LINES, PAYOUT))
    failing(provider)
    assert states(finish(engine, engine.retry(run))) == ["handled"]
    send(engine, keyed(LINES, PAYOUT))
    assert (recorded(provider), provider.charges) == (["cus_0"], [])


def test_a_renamed_subworkflow_is_not_sent_again(engine, provider):
    inner = flow(stage(charge(args={"customer": "{{ctx.who}}", "amount_cents": 100})))
    for name in ("fee", "extra"):
        sub = {"id": name, "type": "subworkflow", "workflow": inner, "inputs": {"who": KEY}}
        assert send(engine, keyed(WHOLE, sub)).state == "succeeded"
    assert len(provider.charges) == 2
