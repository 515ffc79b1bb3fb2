from engine.workflow.parse import parse
from engine.workflow.templates import Scope, record_of
from engine.workflow.transforms import run_transform
from tests.support.flows import FETCH, charge, customers, flow, hook
from tests.support.plans import figures, plan_of, planned, refusal, transform

BILL = flow(
    charge("{{ctx.people}}", args={"amount_cents": "{{ctx.cents}}", "description": "{{ctx.note}}"}),
    context={"cents": 700, "note": "{{ctx.secret}}"},
    context_schema={"people": {"type": "array", "required": True}},
)
SAVED = {"bill": BILL}.get
TWO = {"rows": customers(2), "secret": "hidden"}


def call(workflow="bill", node_id="sub", inputs=None, **more):
    inputs = {"people": "{{ctx.rows}}"} if inputs is None else inputs
    return {"id": node_id, "type": "subworkflow", "workflow": workflow, "inputs": inputs, **more}


def test_a_subworkflow_is_inlined_and_its_defaults_stay_data():
    plan = plan_of(
        flow(call(), call(node_id="again", inputs={"people": "{{ctx.rows}}", "cents": 100})), TWO, saved=SAVED
    )
    assert [node.id for node in plan.nodes] == ["sub/charge", "again/charge"]
    assert figures(plan) == (("exact", 4), ("exact", {"USD": 1600}))
    assert plan.node("sub/charge").known["description"] == "{{ctx.secret}}"


def test_the_stored_document_no_longer_needs_the_saved_one():
    workflow = parse(flow(call(flow(call(inputs={"people": "{{ctx.people}}"})))), SAVED)
    assert parse(workflow.document) == workflow
    assert "sub/sub/charge" in [node.id for node in workflow.nodes]


def test_its_result_is_its_last_nodes_output():
    double = flow(
        transform("a", "output = input * 2", "{{ctx.n}}"), transform("b", "output = input + 1", "{{nodes.a.output}}")
    )
    after = transform("after", "output = input", ["{{nodes.sub.output}}", "{{nodes.sub/a.output}}"])
    assert planned(flow(call(double, inputs={"n": 4}), after)).outputs["after"] == [9, 8]


def test_its_condition_covers_all_its_nodes():
    assert planned(flow(call(cond=False)), TWO, saved=SAVED).skipped == {"sub/(inputs)", "sub/charge", "sub"}
    plan = plan_of(flow(FETCH, call(cond="{{nodes.fetch.due}}")), TWO, saved=SAVED)
    assert figures(plan) == (("at_most", 2), ("at_most", {"USD": 1400}))


def test_one_unknown_input_does_not_hide_the_others():
    node = call(inputs={"people": "{{ctx.rows}}", "note": "{{nodes.fetch.month}}"})
    result = planned(flow(FETCH, node), TWO, saved=SAVED)
    assert (figures(result.plan), result.outputs) == ((("exact", 2), ("exact", {"USD": 1400})), {})
    node = call(inputs={"people": "{{ctx.rows}}", "cents": "{{nodes.fetch.cents}}"})
    assert figures(plan_of(flow(FETCH, node), TWO, saved=SAVED))[1] == ("unknown", None)


def test_the_stricter_capabilities_win():
    inner = BILL | {"capabilities": {"max_spend_cents": 2000, "providers": ["stripe"], "allow_irreversible": False}}
    plan = plan_of(flow(call(inner), hook(), capabilities={"max_spend_cents": 9000}), TWO)
    assert (plan.max_spend, plan.decision) == (2000, "require_human")
    assert plan_of(flow(call(inner), capabilities={"providers": ["email"]}), TWO).decision == "block"


def test_it_keeps_its_own_currency_and_its_callers_checkpoint():
    plan = plan_of(flow(call(BILL | {"currency": "EUR"}, approval="require_human"), charge("{{ctx.rows}}")), TWO)
    assert (plan.spend.value, plan.node("sub/charge").asks) == ({"EUR": 1400, "USD": 10_000}, True)


def test_it_sees_only_the_inputs_that_it_is_given():
    assert "inputs.people: the sub-workflow requires it" in refusal(parse, flow(call(inputs={})), SAVED)
    assert "neither given" in refusal(parse, flow(call(flow(hook()), inputs={})))
    untyped = call(BILL | {"context_schema": {}}, inputs={"people": "text"})
    assert '{{ctx.people}} is "text"' in refusal(plan_of, flow(untyped))


def test_circles_missing_names_and_runaway_growth_are_refused():
    circle = {"a": flow(call("b", inputs={})), "b": flow(call("a", inputs={}))}
    assert "a → b → a" in refusal(parse, circle["b"], circle.get)
    assert 'no saved workflow "none"' in refusal(parse, flow(call("none")), SAVED)

    def tenfold(name):
        return flow(*[call(name + "x", f"n{n}", {}) for n in range(10)]) if len(name) < 8 else flow(FETCH)

    assert "limit of 5,000" in refusal(parse, tenfold(""), tenfold)


def test_its_inputs_must_fit_its_context_schema_as_soon_as_they_are_known():
    wrong = 'node "sub", input "people": it must be a list'
    one = {"people": {"customer": "c"}}
    assert wrong in refusal(plan_of, flow(call(inputs=one)), saved=SAVED)
    assert wrong in refusal(plan_of, flow(FETCH, call(inputs=one | {"note": "{{nodes.fetch.note}}"})), saved=SAVED)
    assert "it is required" in refusal(plan_of, flow(call()), saved=SAVED)

    late = flow(FETCH, call(inputs={"people": "{{nodes.fetch.rows}}"}))
    assert figures(plan_of(late, saved=SAVED))[0] == ("unknown", None)
    fetch, inputs, *_ = parse(late, SAVED).nodes
    assert wrong in refusal(run_transform, inputs, Scope({}, {"fetch": record_of(fetch, {"rows": {}})}))
