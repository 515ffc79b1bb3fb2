import pytest

from engine import api
from engine.core.errors import Invalid
from engine.models import Connection, Effect, Pin, Run, RunSource, Step
from tests.support.engine import in_another_thread, names
from tests.support.flows import FETCH, charge, customers, flow, hook, usd

BY_ROW = {"amount_cents": "{{ctx.item.cents}}"}


def overrun(engine, provider, rows):
    provider.rows = rows
    return engine.run(flow(FETCH, charge(bound=1)))


def test_one_approved_and_ten_thousand_found_holds_before_the_first_charge(engine, provider):
    run = overrun(engine, provider, customers(10_000))
    seen = engine.hold(run, "overrun").document
    assert (seen["approved"], seen["requested"]) == (usd(1, 5000), usd(10_000, 50_000_000))
    assert provider.calls == 0

    api.refuse(engine.hold(run), by="approver")
    run = engine.work(run)
    assert (run.state, run.tally["skipped"], provider.calls) == ("rejected", 10_000, 0)


def test_the_second_approval_sends_exactly_the_list(engine, provider):
    run = engine.approve(overrun(engine, provider, customers(2_500)), "overrun")
    assert engine.charged() == names(2_500)
    assert (run.state, run.spent, provider.fetches) == ("succeeded", {"USD": 12_500_000}, 1)
    first, second = run.pins.all()
    assert second.document["previous"] == first.digest


@pytest.mark.parametrize("count", [5, 3, 0])
def test_a_list_within_its_bound_needs_no_second_request(engine, provider, count):
    provider.rows = customers(count)
    run = engine.run(flow(FETCH, charge(bound=5)))
    assert (run.state, run.holds.count(), engine.charged()) == ("succeeded", 1, names(count))


def test_one_item_over_the_bound_holds(engine, provider):
    provider.rows = customers(6)
    assert engine.hold(engine.run(flow(FETCH, charge(bound=5))), "overrun").document["requested"] == usd(6, 30_000)
    assert provider.calls == 0


def test_spend_holds_although_the_count_fits(engine, provider):
    provider.rows = customers(2, cents=8000)
    run = engine.approve(
        engine.submit(flow(FETCH, charge(bound=10, args=BY_ROW))), ceilings={"charge": usd(10, 10_000)}
    )
    assert [excess["measure"] for excess in engine.hold(run, "overrun").document["excess"]] == ["spend"]
    assert provider.calls == 0


@pytest.mark.parametrize("node", [charge(), charge(bound=5, args=BY_ROW)])
def test_what_was_unknown_is_allowed_nothing_and_asked_again(engine, provider, node):
    provider.rows = customers(2, cents=700)
    run = engine.run(flow(FETCH, node))
    assert engine.hold(run, "overrun").document["approved"] == {"count": 0, "spend": {}}
    assert provider.calls == 0
    assert engine.approve(run).state == "succeeded"
    assert engine.charged() == names(2)


def test_a_typed_count_is_priced_at_the_known_amount(engine, provider):
    provider.rows = customers(3)
    run = engine.approve(engine.submit(flow(FETCH, charge())), ceilings={"charge": {"count": 3}})
    assert run.pins.get().document["allowances"]["charge"]["spend"] == {"USD": 15_000}
    assert engine.charged() == names(3)


def test_an_approver_may_ask_to_be_asked_again_about_a_bounded_list(engine, provider):
    provider.rows = customers(1)
    run = engine.approve(engine.submit(flow(FETCH, charge(bound=5))), ceilings={"charge": {"count": 0}})
    assert engine.hold(run).kind == "overrun"
    assert provider.calls == 0


def test_a_filtered_list_is_gated_at_its_true_size(engine, provider):
    provider.rows = [row | {"due": number < 2} for number, row in enumerate(customers(9))]
    code = "output = [row for row in input if row['due']]"
    due = {"id": "due", "type": "transform", "input_from": "{{nodes.fetch.rows}}", "code": code}
    run = engine.run(flow(FETCH, due, charge("{{nodes.due.output}}")))
    assert engine.hold(run, "overrun").document["requested"] == usd(2, 10_000)


@pytest.mark.parametrize("known", [True, False])
def test_amounts_in_whole_argument_objects_stay_under_the_authors_limit(engine, provider, known):
    rows = provider.rows = customers(4, payment_method="pm_card_visa", amount_cents=100)
    node = charge("{{ctx.rows}}" if known else "{{nodes.fetch.rows}}") | {"args": "{{ctx.item}}"}
    run = engine.submit(flow(FETCH, node, capabilities={"max_spend_cents": 250}), rows=rows)
    run = run if known else engine.approve(run, ceilings={"charge": usd(9, 900)})
    with pytest.raises(Invalid, match="no approval raises it"):
        engine.approve(run)
    part = {"limit": {"spend": {"USD": 250}}}
    run = engine.approve(run, **({"parts": {"charge": part}} if known else part))
    assert (run.state, run.spent, engine.charged()) == ("partial", {"USD": 200}, names(2))


def test_the_authors_limit_is_shared_by_the_runs_nodes(engine, provider):
    provider.rows = customers(2)
    nodes = [FETCH, charge(bound=2), charge(bound=2, id="again")]
    run = engine.run(flow(*nodes, capabilities={"max_spend_cents": 15_000}))
    assert engine.hold(run, "overrun").step.node == "again"
    assert engine.approve(run, limit={"count": 1}).spent == {"USD": 15_000}


def test_a_provider_that_books_more_uses_up_the_allowance(engine, provider):
    engine.connect("stripe", "stripe", concurrency=1, rate=1000)
    provider.fault = lambda number, params: "overbook" if number == 1 else None
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(3))
    assert (run.spent, engine.charged()) == ({"USD": 15_000}, names(2))
    assert engine.hold(run, "overrun").document["requested"] == usd(1, 5000)
    assert engine.approve(run).spent == {"USD": 20_000}


def test_the_frozen_list_runs_whatever_becomes_of_its_source(engine, provider):
    run = overrun(engine, provider, customers(4))
    provider.rows = customers(400)[::-1]
    engine.approve(run, "overrun")
    assert (engine.charged(), provider.fetches) == (names(4), 1)


def test_a_run_keeps_its_own_sub_workflow(engine):
    saved = {"inner": flow(charge("{{ctx.rows}}"))}
    outer = flow({"id": "sub", "type": "subworkflow", "workflow": "inner", "inputs": {"rows": "{{ctx.rows}}"}})
    run = api.submit(outer, {"rows": customers(2)}, submitter="author", saved=saved.get)
    saved["inner"]["nodes"][0]["args"]["amount_cents"] = 9_999
    assert engine.approve(run).spent == {"USD": 10_000}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda: {"encrypted_secret": api.encrypt_secret("sk_live_other")}, "another secret"),
        (lambda: {"base_url": Connection.objects.get(name="stripe").base_url + "/"}, "now points at another place"),
    ],
)
def test_a_changed_connection_holds_as_drift(engine, provider, change, said):
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(2)))
    Connection.objects.filter(name="stripe").update(**change())
    reason = engine.hold(engine.work(run), "drift").document["reason"]
    assert said in reason and "sk_" not in reason
    assert provider.calls == 0
    assert engine.approve(run).pins.count() == 2
    assert engine.charged() == names(2)


def test_a_connection_changed_in_mid_run_stops_the_claims(engine, provider):
    engine.connect("stripe", "stripe", concurrency=1)
    other = api.encrypt_secret("sk_live_other")

    def swap(number, params):
        if number == 5:
            in_another_thread(lambda: Connection.objects.filter(name="stripe").update(encrypted_secret=other))

    provider.fault = swap
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(50))
    assert engine.hold(run).kind == "drift"
    assert 5 <= provider.calls <= 8


def raise_the_allowance(run):
    pin = Pin.objects.get(run=run)
    pin.document["allowances"]["charge"]["count"] = 9
    pin.save()


def edit_the_workflow(run):
    source = RunSource.objects.get(run=run)
    source.workflow["nodes"][0]["args"]["amount_cents"] = 1
    source.save()


TAMPERING = {
    "pin": raise_the_allowance,
    "workflow": edit_the_workflow,
    "amount": lambda run: Effect.objects.filter(index=2).update(amount=1),
    "arguments": lambda run: Effect.objects.filter(index=2).update(args={"amount_cents": 5000, "customer": "cus_x"}),
    "no pin": lambda run: Pin.objects.all().delete(),
}


@pytest.mark.parametrize("what", TAMPERING)
def test_a_broken_seal_sends_nothing(engine, provider, what):
    run = engine.grant(engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(3)))
    TAMPERING[what](run)
    run = engine.work(run)
    assert (run.state, provider.calls, run.due_at) == ("failed", 0, None)
    assert "seal is broken" in run.error


def test_an_effect_that_is_altered_after_the_gate_is_not_sent_and_fails_the_run(engine, provider):
    engine.connect("stripe", "stripe", concurrency=1)
    provider.retry_after = "0"

    def alter_it_before_its_second_try(number, params):
        in_another_thread(lambda: Effect.objects.update(amount=1))
        return "429"

    provider.fault = alter_it_before_its_second_try
    run = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(1))
    assert (run.state, provider.calls) == ("failed", 1) and "seal is broken" in run.error


def test_the_meter_stops_what_is_slipped_past_the_gate(engine, provider):
    run = overrun(engine, provider, customers(9))
    run.holds.filter(state="open").update(state="cancelled")
    Step.objects.filter(node="charge").update(gated_pin=1)
    Run.objects.update(state="running", due_at=run.created_at)
    assert engine.hold(engine.work(run)).kind == "overrun"
    assert engine.charged() == names(1)


def test_another_currency_holds(engine, provider):
    provider.rows = [{"customer": "cus_0", "currency": "usd"}, {"customer": "cus_1", "currency": "eur"}]
    node = charge(bound=5, args={"amount_cents": 100, "currency": "{{ctx.item.currency}}"})
    run = engine.approve(engine.submit(flow(FETCH, node)), ceilings={"charge": usd(5, 10_000)})
    assert engine.hold(run, "overrun").document["requested"]["spend"] == {"EUR": 100, "USD": 100}
    assert provider.calls == 0


@pytest.mark.parametrize("node", [charge(bound=0), charge(verb="charge_creat"), charge(connection="nowhere")])
def test_a_refused_workflow_stores_nothing(engine, node):
    with pytest.raises(Invalid, match="charge"):
        engine.submit(flow(FETCH, node))
    assert not Run.with_drafts.exists()


def test_fetched_rows_that_cannot_be_priced_are_all_named_before_any_write(engine, provider):
    provider.rows = [*customers(2_500, cents=100), *({"customer": "x", "cents": bad} for bad in (-1, "lots"))]
    run = engine.approve(engine.submit(flow(FETCH, charge(args=BY_ROW))), ceilings={"charge": usd(9_999, 10**9)})
    assert (run.state, provider.calls, run.tally["pending"]) == ("held", 0, 2_500)
    assert [row["index"] for row in engine.hold(run).bad_rows if "amount_cents" in row["cause"]] == [2_500, 2_501]


def test_a_failed_item_is_null_for_later_nodes(engine, provider):
    provider.fault = lambda number, params: "decline" if params.get("customer") == "cus_1" else None
    run = engine.submit(flow(charge("{{ctx.rows}}"), hook("{{nodes.charge.items}}")), rows=customers(3))
    assert engine.approve(run, ceilings={"hook": {"count": 3}}).state == "partial"
    assert sorted(body["to"] for body in provider.hooks) == ["cus_0", "cus_2"]


def test_a_node_whose_condition_fails_is_skipped_with_its_children(engine, provider):
    nodes = [FETCH, charge("{{ctx.rows}}", cond="{{nodes.fetch.rows}}"), hook(parent="charge")]
    run = engine.run(flow(*nodes), rows=customers(2))
    assert (run.state, run.tally["skipped"], provider.calls) == ("succeeded", 4, 0)


def test_a_run_without_writes_needs_nobody(engine, provider):
    run = engine.work(engine.submit(flow(FETCH)))
    assert (run.state, run.pins.get().document["basis"], provider.fetches) == ("succeeded", "policy", 1)


def test_a_wait_is_a_due_time(engine, provider):
    run = engine.run(flow({"id": "pause", "type": "wait", "seconds": 600}, hook()), rows=customers(1))
    assert (run.state, run.leased, provider.hooks) == ("running", False, [])
    assert engine.work_ahead(run).state == "succeeded"
    assert len(provider.hooks) == 1


def test_looking_first_asks_once_about_the_exact_list(engine, provider):
    provider.rows = customers(7)
    run = engine.work(api.submit(flow(FETCH, charge()), {}, submitter="author", look_first=True))
    assert engine.hold(run, "plan").document["plan"]["count"] == {"kind": "exact", "value": 7}
    assert (run.state, run.pins.get().document["allowances"], provider.calls) == ("awaiting_approval", {}, 0)
    provider.rows = []
    run = engine.approve(run)
    assert (run.state, run.holds.count(), provider.fetches, engine.charged()) == ("succeeded", 1, 1, names(7))


@pytest.mark.parametrize("odd", ["a\0b", "\ud800", 2**63 + 1])
def test_odd_fetched_values_are_kept_exactly(engine, provider, odd):
    provider.rows = [{"customer": odd}]
    run = engine.run(flow(FETCH, hook("{{nodes.fetch.rows}}", for_each_max_size=1)))
    assert (run.state, provider.hooks) == ("succeeded", [{"to": odd}])


def test_inputs_that_have_already_run_bring_a_warning(engine):
    first = engine.run(flow(charge("{{ctx.rows}}")), rows=customers(2))
    again = engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(2))
    assert any(first.id.hex[:8] in warning for warning in again.source.plan["warnings"])
