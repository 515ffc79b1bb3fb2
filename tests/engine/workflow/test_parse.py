import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.core import limits
from engine.core.errors import Invalid
from engine.workflow import json_schema
from engine.workflow.inputs import resolve_inputs
from engine.workflow.keys import NODE, NODE_TYPES, WORKFLOW
from engine.workflow.nodes import Capabilities, Retry
from engine.workflow.parse import parse
from tests.support.flows import FETCH, charge, flow
from tests.support.plans import plan_of, refusal, transform

JUDGE = {"criteria": "Polite.", "max_attempts": 2, "on_cap": "hold"}
EVERY_TYPE = flow(
    FETCH,
    transform("due", "output = input", "{{nodes.fetch.rows}}", cond={"ctx": "mode", "eq": "live"}),
    {"id": "both", "type": "merge", "inputs": ["fetch", "due"], "code": "output = input"},
    charge("{{nodes.due.output}}", 5, once_key="{{ctx.item.id}}", retry={"max": 2}, approval="require_human"),
    {"id": "pause", "type": "wait", "seconds": 5, "parent": "charge"},
    {"id": "draft", "type": "model", "model": "small", "prompt": "Say {{ctx.mode}}", "judge": JUDGE},
    {"id": "help", "type": "agent", "model": "small", "tools": ["stripe.charge_create"], "budget": {"max_steps": 4}},
    {"id": "fix", "type": "task", "runner": "coder", "max_retries": 5},
    {"id": "sub", "type": "subworkflow", "workflow": flow(FETCH), "inputs": {}},
    context={"mode": "live"},
    on_failure="undo",
)


def test_every_type_of_node_is_read():
    workflow = parse(EVERY_TYPE)
    nodes = {node.id: node for node in workflow.nodes}
    assert nodes["both"].input_from == {"fetch": "{{nodes.fetch}}", "due": "{{nodes.due}}"}
    assert nodes["both"].reads == {"fetch", "due"}
    assert (nodes["charge"].asks, nodes["charge"].retry) == (True, Retry(max=2))
    assert (nodes["draft"].judge.model, nodes["draft"].judge.on_cap) == ("small", "hold")
    assert (nodes["help"].max_steps, nodes["fix"].max_retries, nodes["fetch"].action) == (4, 5, "http.GET")
    assert workflow.undo_on_failure


def test_the_schema_takes_what_the_parser_takes_and_refuses_a_wrong_shape():
    validator = jsonschema.Draft202012Validator(json_schema())
    validator.check_schema(json_schema())
    assert validator.is_valid(EVERY_TYPE)
    assert validator.is_valid({"engine_spec": EVERY_TYPE, "nodes": [{"drawn": True}]})
    assert not validator.is_valid(flow(charge(bound=0)))


def test_a_listing_runs_its_spec_alone_under_the_stricter_capabilities():
    spec = flow(FETCH, context={"a": 1}, capabilities={"max_spend_cents": 900, "providers": ["stripe", "sql"]})
    outer = {"max_spend_cents": 1000, "providers": ["stripe"], "allow_irreversible": False}
    listing = {"nodes": [{"type": "drawn"}], "context": {"a": 0, "b": 2}, "capabilities": outer, "kind": "workflow"}
    workflow = parse({**listing, "providers": ["x"], "engine_spec": {**spec, "edges": [["no", "such"]]}})
    assert ([node.id for node in workflow.nodes], workflow.context) == (["fetch"], {"a": 1, "b": 2})
    assert workflow.capabilities == Capabilities(max_spend_cents=900, providers={"stripe"}, allow_irreversible=False)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        *[({"for_each_max_size": bound}, "a whole number from 1") for bound in (0, -1, True, "many", 1.5, 10**7)],
        ({"for_each": "{{nodes.fetc.rows}}"}, 'no node "fetc". Did you mean "fetch"?'),
        ({"for_each": "{{nodes.charge.items}}"}, "has not run by then"),
        ({"for_each": "{{node.fetch.rows}}"}, "must start with ctx"),
        ({"for_each": "nodes.fetch.rows"}, "is text"),
        ({"for_each": "{{ctx.item}}"}, "has no item here"),
        ({"for_each": None}, "has no item here"),
        ({"for_each_maxsize": 5}, 'Did you mean "for_each_max_size"?'),
        ({"forEach": "{{ctx.rows}}"}, 'Did you mean "for_each"?'),
        ({"onceKey": "x"}, 'Did you mean "once_key"?'),
        ({"condition": "{{ctx.live}}"}, 'Did you mean "cond"?'),
        ({"approval": "require-human"}, 'Did you mean "require_human"?'),
        ({"parent": "fetc"}, 'no node "fetc"'),
        ({"type": "efect"}, 'Did you mean "effect"?'),
        ({"verb": None}, "provider and verb"),
        ({"cond": "false"}, "is not a condition"),
        ({"cond": "{{ctx.a}} and {{ctx.b}}"}, "is not a condition"),
        ({"cond": "{{ctx.a}} == 1 or 2"}, "is not a template, a number or quoted text"),
        ({"cond": {"ctx": "a", "ne": 1}}, "is not a condition"),
        ({"retry": {"max": -1}}, "retry.max"),
        ({"args": {"customer": "{{ctx.rows[0]}}"}}, "not a dotted path"),
        ({"args": {"customer": "{{ctx.a | upper}}"}}, "not a dotted path"),
        ({"args": {"customer": "{{ctx.item.id}"}}, "lacks a brace"),
    ],
)
def test_a_mistake_is_refused_naming_the_node(change, said):
    message = refusal(parse, flow(FETCH, charge() | change))
    assert message.startswith('node "charge"')
    assert said in message


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ([], "must be an object"),
        ({"name": "x"}, "at least one node"),
        (flow(FETCH, FETCH), "the same id"),
        (flow(FETCH | {"id": "a.b"}), "no dot"),
        (flow(FETCH, capabilities={"max_spend_cent": 1}), 'Did you mean "max_spend_cents"?'),
        (flow(FETCH, capabilites={}), 'Did you mean "capabilities"?'),
        (flow(FETCH, capabilities={"allow_irreversible": "no"}), "true or false"),
        (flow(FETCH, currency="dollars"), "not a currency"),
        (flow(FETCH | {"params": {"id": 1}}), 'Did you mean "query"?'),
        (flow(transform("t", "output = input", inputfrom="{{ctx.a}}")), 'Did you mean "input_from"?'),
        (flow(FETCH | {"metod": "POST"}), 'Did you mean "method"?'),
        (flow(FETCH | {"url": "http://a.test/"}), "either path or url"),
        (flow({"id": "w", "type": "wait"}), "either seconds or until"),
        (flow(transform("t", "x = 1\noutput = (")), "code, line 2: SyntaxError"),
        (flow(transform("t", "x = 1")), "never assigns `output`"),
        (flow(transform("t", "output = 1", for_each="{{ctx.rows}}")), "only effect, http and each"),
        (flow(*[FETCH] * (limits.NODES + 1)), "limit of 5,000"),
        (flow(FETCH, note="x" * limits.WORKFLOW_BYTES), "limit of 5 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_document_is_refused(document, said):
    assert said in refusal(parse, document)


def test_all_mistakes_are_named_at_once_and_each_only_once():
    with pytest.raises(Invalid) as caught:
        parse(flow(FETCH | {"type": "htp"}, charge(bound=0, parent="nobody"), 7))
    places = [problem.place for problem in caught.value.problems]
    assert places == ['node "fetch", type', 'node "charge", for_each_max_size', 'node "charge", parent', "node 3"]


def test_other_keys_are_ignored_and_a_listings_approval_is_pointed_out():
    node = FETCH | {"risk": "low", "owner": "billing", "query": {}, "branch": "a", "x-ticket": 5}
    workflow = parse(flow(node, trigger={}, outputs=[], concurrency=2, approval="require_human"))
    assert workflow.warnings == ("approval: it means nothing in this place, and is ignored.",)
    assert workflow.stray_keys == ()


@pytest.mark.parametrize("approval", ["yes", "always", "manual", {"required": True}])
def test_an_approval_that_asks_nobody_is_pointed_out(approval):
    [warning] = parse(flow(FETCH, charge(approval=approval))).warnings
    assert "asks nobody" in warning and "require_human" in warning


def test_a_limit_may_have_a_point_and_an_empty_one_is_pointed_out():
    workflow = parse(flow(FETCH, charge(bound=100.0), capabilities={"max_spend_cents": None}))
    assert repr(workflow.nodes[1].for_each_max_size) == "100"
    assert workflow.warnings == ("capabilities.max_spend_cents: it is empty, so it limits nothing.",)


def test_inputs_lie_over_the_defaults_and_are_never_coerced():
    schema = {"who": {"type": "string", "required": True}, "live": {"type": "boolean"}, "n": {"type": "number"}}
    workflow = parse(flow(FETCH, context={"live": "false"}, context_schema=schema))
    assert resolve_inputs(workflow, {"who": ""}) == {"who": "", "live": "false"}
    assert refusal(resolve_inputs, workflow, {"n": "3"}).splitlines() == [
        'input "who": it is required, and none was given.',
        'input "n": it must be a number, not "3".',
    ]


WORDS = [
    "{{ctx.mode}}",
    "{{ctx.item}}",
    "{{nodes.fetch}}",
    "{{ctx}}",
    "{{nodes}}",
    "{{ctx.}}",
    "fetch",
    "",
    *NODE_TYPES,
]
KEYS = sorted({*NODE, "type", *(key for keys in NODE_TYPES.values() for key in keys)})
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.sampled_from([0.5, 10**30, *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["id", "ctx", "eq", "value", "nodes", "max", "amount", "url"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.integers(0, 9), st.sampled_from(KEYS), st.sampled_from(sorted(WORKFLOW)), JUNK)
def test_any_value_in_any_key_gives_a_plan_or_a_refusal(position, key, top_key, junk):
    nodes = [node | {key: junk} if index == position else node for index, node in enumerate(EVERY_TYPE["nodes"])]
    try:
        plan = plan_of(EVERY_TYPE | {"nodes": nodes} | ({top_key: junk} if position == 9 else {}))
    except Invalid as error:
        assert all(problem.cause for problem in error.problems)
    else:
        assert type(plan).from_json(plan.to_json()) == plan
