import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.workflow.conditions import holds
from engine.workflow.nodes import CallNode, TransformNode, WaitNode
from engine.workflow.templates import Scope, record_of, render
from engine.workflow.waits import wait_until
from tests.support.plans import refusal

seeded = settings(derandomize=True, max_examples=150, deadline=None)
TEXT = st.text() | st.sampled_from(["{{ctx.secret}}", "{{", "}}", "\\1"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


def ctx(**values):
    return Scope(values, {})


@seeded
@given(VALUES)
def test_a_lone_template_gives_the_value_unchanged(value):
    assert render({"a": ["{{ ctx.v }}"]}, ctx(v=value, secret="hidden")) == {"a": [value]}


@seeded
@given(TEXT, TEXT)
def test_data_is_written_into_text_and_never_expanded(first, second):
    assert render("<{{ctx.a}}{{ctx.b}}>", ctx(a=first, b=second, secret="hidden")) == f"<{first}{second}>"


@seeded
@given(VALUES.filter(lambda value: value is not None and not isinstance(value, str)))
def test_other_values_are_written_into_text_as_json(value):
    assert json.loads(render(" {{ctx.v}}", ctx(v=value))) == value


def test_a_missing_path_is_null_alone_and_an_error_in_longer_text():
    assert render(["{{ctx.no}}", "{{ctx.a.b.c}}"], ctx(a=1)) == [None, None]
    assert "{{ctx.no}} is not there" in refusal(render, "Dear {{ctx.no}}", ctx())
    assert "{{ctx.name}} is null" in refusal(render, "Dear {{ctx.name}}", ctx(name=None))


def test_a_key_matches_whatever_its_case_unless_that_is_ambiguous():
    scope = ctx(row={"Amount": 1, "ID": 2, "Id": 3, "payment intent": 4}, rows=[5])
    paths = ["row.amount", "row.id", "row.Id", "row.Payment Intent", "rows.0", "rows.1"]
    assert render([f"{{{{ctx.{path}}}}}" for path in paths], scope) == [1, None, 3, 4, 5, None]


def test_braces_around_what_is_not_a_name_are_plain_text():
    assert render('Answer {{"ok": true}}', ctx()) == 'Answer {{"ok": true}}'


def test_each_kind_of_node_leaves_its_record():
    call = {"id": "n", "type": "effect", "action": "a", "args": {}}
    records = {
        "t": record_of(TransformNode(id="t", type="transform"), {"n": 1, "output": 2}),
        "e": record_of(CallNode(**call), {"order": {"id": 7}}),
        "f": record_of(CallNode(**call, for_each="{{ctx.rows}}"), [{"id": 1}, None]),
        "skipped": None,
    }
    expected = {
        "t.n": 1,
        "t.output": {"n": 1, "output": 2},
        "e.order.id": 7,
        "e._.order.id": 7,
        "e.output": {"order": {"id": 7}},
        "f": {"items": [{"id": 1}, None]},
        "f.output": [{"id": 1}, None],
        "skipped.a.b": None,
    }
    assert {path: render(f"{{{{nodes.{path}}}}}", Scope({}, records)) for path in expected} == expected


@pytest.mark.parametrize(
    ("cond", "value", "expected"),
    [
        *[("{{ctx.v}}", value, False) for value in (False, None, "", 0, [], {})],
        *[("{{ctx.v}}", text, False) for text in ("false", " FALSE", "No", "0", "0.00", "off", "FALSCH", " ")],
        *[("{{ctx.v}}", text, False) for text in ("$0.00", "EUR 0.00", "0,00 €", "0%", "FALSKT")],
        *[("{{ctx.v}}", text, True) for text in ("true", "yes", "1", "#billing", "0.01", "$0.01", "A0")],
        ("{{ctx.v}} != false", "FALSE", False),
        ("{{ctx.v}} == true", "TRUE", True),
        ("{{ctx.v}} == true", "maybe", False),
        ("{{ctx.missing}}", 1, False),
        ({"ctx": "v", "eq": "false"}, "false", True),
        ({"ctx": "v", "eq": False}, "false", False),
        ({"ctx": "v", "eq": 1}, True, False),
        ({"ctx": "v", "eq": "{{ctx.v}}"}, "x", False),
        ("{{ctx.v}} == 0", 0, True),
        ("{{ctx.v}} == 0", "0", True),
        ("{{ctx.v}} == 0", False, False),
        ("{{ctx.v}} == 7", "007", False),
        ("{{ctx.v}} > 9", "10", True),
        ("{{ctx.v}} <= 19.99", "19.99", True),
        ("{{ctx.v}} > 0", None, False),
        ("{{ctx.v}} != null", 0, True),
        ("{{ctx.v}} == 'a > b'", "a > b", True),
        ("{{ctx.v}} == paid", "paid", True),
        ("{{ctx.v}} == 1", "1 == 1", False),
    ],
)
def test_conditions(cond, value, expected):
    assert holds(cond, ctx(v=value)) is expected


def test_an_order_between_text_and_a_number_is_an_error():
    assert "cannot be compared" in refusal(holds, "{{ctx.v}} > 5", ctx(v="many"))


def test_a_wait_ends_after_its_seconds_or_at_its_time():
    now = datetime(2030, 1, 1, tzinfo=UTC)

    def ends(**keys):
        return wait_until(WaitNode(id="w", type="wait", **keys), ctx(n="90"), now)

    assert ends(seconds="{{ctx.n}}") == now + timedelta(seconds=90)
    assert ends(until="2030-01-01T03:00:00+02:00") == now + timedelta(hours=1)
    assert "with its zone" in refusal(ends, until="2030-01-01T03:00:00")
    for wrong in (-1, True, "nan", 10**400, [1]):
        assert refusal(ends, seconds=wrong).startswith('node "w", seconds')
