import json

import pytest

from engine.actions.catalog import load_catalog
from engine.actions.modules import ModuleSource
from engine.actions.protocol import ActionClass
from engine.planning.plan import Estimate, Plan
from engine.planning.planner import make_plan
from engine.planning.systems import ConnectionFacts
from engine.tables.table import Table
from engine.workflow.parse import parse
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.plans import figures, plan_of, planned, refusal, transform

UNKNOWN = ("unknown", None)
NOTHING = (("exact", 0), ("exact", {}))
ROWS = "{{ctx.rows}}"
BY_ROW = {"amount": "{{ctx.item.amount}}"}
KEEP_DUE = "output = [row for row in (input or []) if row['due']]"
AGENT = {"id": "help", "type": "agent", "connection": "llm", "model": "small", "tools": ["stripe.charge_create"]}
CONNECTIONS = {
    "stripe": ConnectionFacts("stripe", "https://pay.test"),
    "crm": ConnectionFacts("http", "https://crm.test/api"),
    "llm": ConnectionFacts("openai", "https://llm.test/v1"),
}


def warned(plan, words):
    return any(words in warning for warning in plan.warnings)


def test_a_known_list_is_exact_and_currencies_stay_apart():
    rows = [*customers(2, amount="19.99", code="usd"), {"customer": "c", "amount": "500", "code": "JPY"}]
    plan = plan_of(flow(charge(ROWS, args=BY_ROW | {"currency": "{{ctx.item.code}}"})), {"rows": rows})
    node = plan.node("charge")
    assert figures(plan) == (("exact", 3), ("exact", {"USD": 3998, "JPY": 500}))
    assert (node.frozen, node.each, node.largest) == (True, None, {"USD": 1999, "JPY": 500})
    assert node.known == {"payment_method": "pm_card_visa"}
    assert Plan.from_json(json.loads(json.dumps(plan.to_json()))) == plan


def test_a_bound_gives_at_most_and_reads_are_listed_but_not_counted():
    plan = plan_of(flow(FETCH, charge(bound=3)))
    assert figures(plan) == (("at_most", 3), ("at_most", {"USD": 15_000}))
    assert [(node["id"], node["class"]) for node in plan.to_json()["nodes"]] == [
        ("fetch", "read"),
        ("charge", "compensable"),
    ]
    assert warned(plan, "recipients are not yet known")


def test_what_is_not_known_is_unknown_and_never_zero():
    assert figures(plan_of(flow(FETCH, charge()))) == (UNKNOWN, UNKNOWN)
    assert figures(plan_of(flow(FETCH, charge(bound=9, args=BY_ROW)))) == (("at_most", 9), UNKNOWN)
    assert figures(plan_of(flow(FETCH, hook("{{nodes.fetch.rows}}")))) == (UNKNOWN, ("exact", {}))
    other_currency = charge(bound=9, args={"amount_cents": 100, "currency": "{{ctx.item.code}}"})
    assert figures(plan_of(flow(FETCH, other_currency)))[1] == UNKNOWN


def test_an_unknown_argument_hides_neither_the_price_nor_a_bad_row():
    document = flow(FETCH, charge(ROWS, args=BY_ROW | {"description": "For {{nodes.fetch.month}}"}))
    plan = plan_of(document, {"rows": customers(2, amount="1.50")})
    assert (figures(plan), plan.node("charge").frozen) == ((("exact", 2), ("exact", {"USD": 300})), False)
    assert "item 2, amount" in refusal(plan_of, document, {"rows": customers(2, amount="1.505")})


def test_a_transform_of_unknown_data_is_not_run():
    result = planned(flow(FETCH, transform("due", KEEP_DUE, "{{nodes.fetch.rows}}"), charge("{{nodes.due.output}}")))
    assert (figures(result.plan), result.outputs) == ((UNKNOWN, UNKNOWN), {})


def test_a_transform_of_known_data_runs_and_its_output_is_kept():
    rows = customers(3, due=1) + customers(4, due=0)
    result = planned(flow(transform("due", KEEP_DUE, ROWS), charge("{{nodes.due.output}}")), {"rows": rows})
    assert (figures(result.plan)[0], result.outputs) == (("exact", 3), {"due": rows[:3]})


def test_a_merge_with_one_unknown_input_is_unknown():
    merge = {"id": "both", "type": "merge", "inputs": ["a", "fetch"], "code": "output = input['a']['output']"}
    plan = plan_of(flow(FETCH, transform("a", "output = []"), merge, charge("{{nodes.both.output}}")))
    assert figures(plan)[0] == UNKNOWN


def test_nodes_that_have_run_make_the_plan_exact():
    plan = plan_of(flow(FETCH, charge()), outputs={"fetch": {"rows": customers(2)}})
    assert figures(plan) == (("exact", 2), ("exact", {"USD": 10_000}))


def test_with_no_inputs_not_even_the_defaults_are_known():
    workflow = parse(flow(charge(ROWS, 4), context={"rows": []}))
    assert figures(make_plan(workflow, None, load_catalog()).plan)[0] == ("at_most", 4)


def test_a_skipped_parent_skips_its_descendants_but_not_its_readers():
    optional = FETCH | {"cond": "{{ctx.live}}"}
    result = planned(flow(optional, charge(ROWS, parent="fetch"), hook("{{nodes.fetch.rows}}")), {"live": False})
    assert (figures(result.plan), result.skipped) == (NOTHING, {"fetch", "charge"})
    assert result.plan.decision == "auto_approve"


def test_an_unknown_condition_makes_descendants_at_most_and_is_named():
    gate = transform("gate", "output = input", ROWS, cond="{{nodes.fetch.n}} > 0")
    nodes = FETCH, gate, charge("{{nodes.gate.output}}", parent="gate"), hook("{{nodes.gate.output}}")
    result = planned(flow(*nodes), {"rows": customers(2)})
    below, beside = result.plan.node("charge"), result.plan.node("hook")
    assert figures(below) == (("at_most", 2), ("at_most", {"USD": 10_000}))
    assert (below.hangs_on, below.frozen, result.outputs) == (("gate",), False, {})
    assert figures(beside)[0] == UNKNOWN
    assert warned(result.plan, 'that of "gate"')


def test_a_list_over_its_bound_is_shown_at_its_true_length():
    plan = plan_of(flow(charge(ROWS, 2)), {"rows": customers(5)})
    assert figures(plan)[0] == ("exact", 5)
    assert warned(plan, "5 items, more than its for_each_max_size of 2")


def test_duplicates_whole_amounts_and_the_actions_own_warnings_are_counted():
    rows = [*customers(3, amount="20"), *customers(2, amount="20")]
    node = charge(
        ROWS,
        args={"amount": "{{ctx.item.amount}}", "customer": "", "payment_method": ""},
        once_key="{{ctx.item.amount}}",
    )
    plan = plan_of(flow(node), {"rows": rows})
    assert warned(plan, "2 rows are duplicates of an earlier row: item 4 repeats item 1")
    assert warned(plan, "4 rows are duplicates of an earlier row's once_key")
    assert warned(plan, "Every amount is a whole number, read as major units: the first is $20.00")
    assert warned(plan, "(5 of 5 items)")
    rows = [*customers(3, amount="20"), {"customer": "c", "amount": "20.50"}]
    assert plan_of(flow(charge(ROWS, args=BY_ROW)), {"rows": rows}).warnings == ()


@pytest.mark.parametrize("amount", [50, "50"])
def test_a_whole_amount_written_in_the_workflow_is_refused_with_both_spellings(amount):
    message = refusal(plan_of, flow(FETCH, charge(args={"amount": amount})))
    assert '"amount": "50.00"' in message
    assert '"amount_cents": 50' in message


def test_a_mistyped_action_column_or_input_is_refused_with_the_near_name():
    assert "stripe.charge_create" in refusal(plan_of, flow(FETCH, charge(verb="charge_creat")))
    assert 'Did you mean "custmer"?' in refusal(plan_of, flow(charge(ROWS)), {"rows": [{"custmer": "c"}]})
    document = flow(charge(ROWS, cond="{{ctx.go_liv}}"), context={"go_live": True, "rows": []})
    assert 'node "charge": {{ctx.go_liv}} is not among the inputs' in refusal(plan_of, document)


def test_a_table_that_lacks_a_column_is_refused_once_but_an_object_may_leave_a_field_out():
    rows = [{"client": "a"}, {"client": "b"}]
    table = Table(rows, source="m.csv", row_numbers=[2, 3], columns=["client"])
    assert refusal(plan_of, flow(charge(ROWS)), {"rows": table}) == (
        'node "charge", m.csv: the table has no column "customer". The columns are client.'
    )
    assert warned(plan_of(flow(charge(ROWS)), {"rows": rows}), "{{ctx.item.customer}} is in no item")


def test_a_currency_that_the_rows_name_and_the_workflow_ignores_is_pointed_out():
    rows = [{"customer": "a", "currency": "usd"}, {"customer": "b", "currency": "EUR"}]
    assert warned(plan_of(flow(charge(ROWS)), {"rows": rows}), 'such as "EUR", in 1 of 2 items')


def test_a_condition_that_finds_nothing_never_skips_silently():
    check = transform("check", "output = {'ready': True}")
    assert warned(plan_of(flow(check, charge(ROWS, cond="{{nodes.check.redy}}"))), 'Did you mean "ready"?')
    assert warned(plan_of(flow(charge(ROWS, cond="{{ctx.live}}"))), "{{ctx.live}} is not among the inputs")


def test_a_node_may_claim_a_stricter_class_but_not_a_milder_one():
    milder = plan_of(flow(FETCH, charge(bound=1, action_class="read")))
    assert (milder.node("charge").action_class, milder.decision) == ("compensable", "require_human")
    assert warned(milder, "claims to be read")
    assert plan_of(flow(FETCH, charge(action_class="external_send"))).node("charge").action_class == "irreversible"


def test_the_mistakes_of_all_nodes_are_named_at_once():
    message = refusal(
        plan_of, flow(transform("t", "output = 1 / 0"), charge("{{ctx.none}}"), hook("{{ctx.n}}")), {"n": 1}
    )
    assert [line.split(",")[0] for line in message.splitlines()] == ['node "t"', 'node "charge"', 'node "hook"']


@pytest.mark.parametrize(
    ("capabilities", "said"),
    [
        ({"providers": ["http"]}, '"charge" uses stripe'),
        ({"providers": ["stripe"]}, '"hook" uses http'),
        ({"allow_irreversible": False}, '"hook" is irreversible'),
        ({"egress_hosts": ["other.test"]}, '"hook" calls crm.test'),
    ],
)
def test_what_the_capabilities_rule_out_is_blocked(capabilities, said):
    document = flow(
        FETCH | {"cond": "egress_hosts" not in capabilities}, charge(ROWS), hook(), capabilities=capabilities
    )
    plan = plan_of(document, {"rows": customers(1)}, connections=CONNECTIONS)
    assert (plan.decision, len(plan.reasons)) == ("block", 1)
    assert said in plan.reasons[0]


def test_a_spend_over_the_authors_ceiling_needs_a_person_and_says_so():
    node = charge(ROWS) | {"args": "{{ctx.item}}"}
    plan = plan_of(flow(node, capabilities={"max_spend_cents": 250}), {"rows": customers(4, amount_cents=100)})
    assert (plan.spend.value, plan.max_spend, plan.decision) == ({"USD": 400}, 250, "require_human")
    assert warned(plan, "$4.00, over the workflow's max_spend_cents of $2.50")


def test_amounts_nested_in_a_modules_batch_are_priced():
    manifest = {"id": "acme/pay", "version": "1.2.0", "commands": [{"id": "pay.batch", "side_effects": "external"}]}
    node = {"id": "pay", "type": "effect", "action_id": "pay_batch", "args": {"payouts": ROWS}}
    options = {
        "inputs": {"rows": customers(4, amount_cents=100)},
        "catalog": load_catalog(modules=[ModuleSource(manifest)]),
    }
    assert figures(plan_of(flow(node), **options)) == (("exact", 1), ("exact", {"USD": 400}))
    too_old = flow(node, module_dependency={"id": "acme/pay", "minimum_version": "1.10"})
    assert "needs 1.10 or later" in refusal(plan_of, too_old, **options)


def test_mail_counts_its_recipients():
    args = {"to": ["a@example.com", "b@example.com"], "subject": "Hello", "text": "Hello"}
    node = {"id": "mail", "type": "effect", "action_id": "email.send", "args": args}
    assert figures(plan_of(flow(node)))[0] == ("exact", 2)
    assert figures(plan_of(flow(FETCH, node | {"args": args | {"to": "{{nodes.fetch.all}}"}})))[0] == UNKNOWN


def test_a_measured_action_is_bounded_by_its_max_rows_or_unknown():
    def count(**args):
        node = {
            "id": "sql",
            "type": "effect",
            "action_id": "sql.execute",
            "args": {"statement": "delete from t", **args},
        }
        return figures(plan_of(flow(FETCH, node)))[0]

    assert count(max_rows=40) == ("at_most", 40)
    assert count(max_rows="{{nodes.fetch.n}}") == UNKNOWN
    assert "with no template" in refusal(count, max_rows=1, statement="delete from {{nodes.fetch.table}}")


def test_connections_and_runners_are_checked_where_there_is_a_server():
    def check(node):
        return plan_of(flow(node), connections=CONNECTIONS, runners={"reader": ActionClass.READ})

    by_url = {"id": "get", "type": "http", "url": "https://crm.test/api/{{ctx.item}}", "for_each": [1]}
    assert (check(by_url).node("get").uses, check(by_url).hosts) == ({"http.GET": "crm"}, ("crm.test",))
    assert "not under the address" in refusal(check, by_url | {"url": "https://crm.test/apiary"})
    assert 'Did you mean "crm"?' in refusal(check, FETCH | {"connection": "crn"})
    assert "a connection to stripe" in refusal(check, FETCH | {"connection": "stripe"})
    task = {"id": "fix", "type": "task", "runner": "reader"}
    assert (check(task).count.value, plan_of(flow(task)).count.value) == (0, 1)
    assert 'no runner "coder"' in refusal(check, task | {"runner": "coder"})


def test_an_agent_counts_as_its_bounds():
    budget = {"max_steps": 4, "max_tool_calls": 3}
    plan = plan_of(flow(AGENT | {"budget": budget | {"max_spend_cents": 2000}, "retry": {"max": 1}}))
    assert (figures(plan), plan.node("help").model_calls) == ((("at_most", 3), ("at_most", {"USD": 2000})), 8)
    assert figures(plan_of(flow(AGENT | {"budget": budget}))) == (("at_most", 3), UNKNOWN)
    assert figures(plan_of(flow(AGENT | {"tools": []}))) == NOTHING


def test_a_model_with_no_price_is_unknown_not_free():
    node = {"id": "draft", "type": "model", "connection": "llm", "model": "small", "prompt": "Write."}
    price = {
        "currency": "USD",
        "input_per_million": "1",
        "output_per_million": "2",
        "max_input_tokens": 10_000,
        "max_output_tokens": 5000,
    }
    priced = {"llm": ConnectionFacts("openai", "https://llm.test/v1", {"prices": {"small": price}})}

    def cost(node, connections):
        return plan_of(flow(node), connections=connections).node("draft").model_cost

    assert cost(node, CONNECTIONS) == cost(node, None) == Estimate("unknown", None)
    assert cost(node | {"judge": {"criteria": "Short."}}, priced) == Estimate("at_most", {"USD": 12})
    assert cost(node | {"judge": {"criteria": "Short.", "model": "strict"}}, priced) == Estimate("unknown", None)


def test_a_total_that_could_not_be_signed_is_refused():
    assert "past the limit" in refusal(plan_of, flow(*[FETCH, charge(bound=1000, args={"amount_cents": 2**50})]))


def test_templates_that_double_a_value_again_and_again_are_refused():
    nodes = [{"id": "n0", "type": "transform", "input_from": "x"}]
    nodes += [
        {"id": f"n{n + 1}", "type": "transform", "input_from": [f"{{{{nodes.n{n}.output}}}}"] * 2} for n in range(60)
    ]
    assert "larger than the limit of 256 MB" in refusal(plan_of, flow(*nodes))
