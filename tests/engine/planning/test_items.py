import json
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.actions.catalog import load_catalog
from engine.actions.requests import encode_headers
from engine.core import limits
from engine.core.errors import Problem
from engine.planning.items import items, list_for
from engine.planning.systems import action_of
from engine.tables.table import Table
from engine.workflow.parse import parse
from engine.workflow.templates import Scope
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.plans import planned, refusal, transform


def priced(node, rows, start=0, used_bytes=0, **top):
    workflow, scope = parse(flow(node, **top)), Scope({"rows": rows, "secret": "hidden"}, {})
    (node,) = workflow.nodes
    action = action_of(node, workflow, load_catalog())
    return list(items(node, action, scope, workflow.currency, list_for(node, scope), start, used_bytes=used_bytes))


def request(**keys):
    return {"id": "call", "type": "http", "connection": "crm", "method": "DELETE", "for_each": "{{ctx.rows}}", **keys}


def test_an_amount_inside_whole_arguments_is_priced_after_rendering():
    node = charge("{{ctx.rows}}") | {"args": "{{ctx.item}}"}
    assert [item.money for item in priced(node, customers(4, amount_cents=100))] == [(100, "USD")] * 4


def test_null_rows_keep_their_place_and_a_resume_starts_where_it_is_told():
    rows = [*customers(2), None, *customers(1)]
    assert [item.position for item in priced(charge("{{ctx.rows}}"), rows, start=1)] == [1, 3]


def test_a_list_is_one_item_over_an_object_and_none_over_a_skipped_node():
    node = parse(flow(FETCH, charge())).nodes[1]
    assert list_for(node, Scope({}, {"fetch": None})) == []
    assert list_for(node, Scope({}, {"fetch": {"rows": {"a": 1}}})) == [{"a": 1}]
    for record in ({"rows": "text"}, {"rows": 3}, {"rows": None}, {}, {"rows": [0] * (limits.FAN_OUT_ITEMS + 1)}):
        assert refusal(list_for, node, Scope({}, {"fetch": record})).startswith('node "charge", for_each')


def test_every_bad_row_is_named_as_a_spreadsheet_counts_it():
    rows = [{"customer": "c", "amount": amount} for amount in ("1.00", "1.005", "")] + [{"customer": "c"}]
    table = Table(rows, source="refunds.csv", row_numbers=[2, 14, 15, 17])
    node = charge("{{ctx.rows}}", args={"amount": "{{ctx.item.amount}}"})
    assert list(map(str, priced(node, table)[1:])) == [
        'node "charge", refunds.csv, row 14, amount: "1.005" has three decimals and USD has two.',
        'node "charge", refunds.csv, row 15, amount: the amount is empty.',
        'node "charge", refunds.csv, row 17, amount: {{ctx.item.amount}} is not there.',
    ]
    assert priced(node, rows)[1].place == 'node "charge", item 2, amount'


def test_a_table_prices_alike_when_it_is_read_back_from_storage():
    table = Table([{"customer": "c", "amount": "$19.99"}], source="a.csv", row_numbers=[2])
    node = charge("{{ctx.rows}}", args={"amount": "{{ctx.item.Amount}}"})
    assert priced(node, table) == priced(node, json.loads(json.dumps(table)))
    assert priced(node, table)[0].money == (1999, "USD")


def test_a_cell_that_looks_like_a_template_stays_text():
    note = "{{ctx.secret}} <script> =1+1"
    node = charge("{{ctx.rows}}", args={"amount_cents": 100, "description": "Re: {{ctx.item.note}}"})
    assert priced(node, customers(1, note=note))[0].args["description"] == f"Re: {note}"


def test_a_once_key_is_text_and_never_empty():
    rows = [{"customer": "c", "id": key} for key in (7, "7", "", None, 1.5)]
    found = priced(charge("{{ctx.rows}}", once_key="{{ctx.item.id}}"), rows)
    assert [item.once_keys for item in found[:2]] == [("7",)] * 2
    assert all(isinstance(each, Problem) and "once_key" in each.place for each in found[2:])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.sampled_from("a./\\?#%&= é\n2e"), min_size=1, max_size=6))
def test_a_value_in_a_path_stays_one_segment_or_is_refused(value):
    (item,) = priced(request(path="/users/{{ctx.item}}/card"), [value])
    if not isinstance(item, Problem):
        _, first, segment, last = item.args["path"].split("/")
        assert (first, unquote(segment), last) == ("users", value, "card")
        assert not set(segment) & set("?#\\\n ")
    else:
        assert "." in value or "%2" in value


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", {"a": 1}, "\ud800"], ids=ascii)
def test_a_value_that_would_name_another_resource_is_refused(value):
    assert isinstance(priced(request(path="/users/{{ctx.item}}"), [value])[0], Problem)


def test_only_a_template_that_starts_a_url_is_an_address():
    (item,) = priced(request(url="{{ctx.item.base}}/a?q={{ctx.item.q}}"), [{"base": "http://crm.test", "q": "x&y=/"}])
    assert item.args["url"] == "http://crm.test/a?q=x%26y%3D%2F"


def test_a_line_break_never_reaches_a_header():
    (item,) = priced(request(path="/a", headers={"X-Note": "{{ctx.item}}"}), ["a\r\nX-Admin: 1"])
    assert encode_headers(item.args["headers"]) == {"x-note": "a%0D%0AX-Admin: 1"}


def test_a_url_from_data_must_be_on_an_allowed_host():
    urls = ["http://a.crm.test/x", "http://other.test/x"]
    allowed, refused = priced(request(url="{{ctx.item}}"), urls, capabilities={"egress_hosts": ["*.crm.test"]})
    assert allowed.args == {"url": urls[0]}
    assert "egress_hosts" in refused.cause


def test_a_list_that_would_take_the_run_past_its_size_is_refused_before_its_first_item():
    node, rows = request(path="/a", body="{{ctx.item}}"), ["x" * 1000] * 10
    assert "limit of 4 GB" in refusal(priced, node, rows, used_bytes=limits.RUN_ARGUMENT_BYTES - 9000)
    assert len(priced(node, rows, start=5, used_bytes=limits.RUN_ARGUMENT_BYTES - 9000)) == 5


def test_a_fetched_row_in_another_currency_is_a_bad_row():
    rows = [{"customer": "a", "due": {"cents": 5, "currency": code}} for code in ("usd", "eur")]
    good, bad = priced(charge("{{ctx.rows}}", args={"amount_cents": "{{ctx.item.due.cents}}"}), rows)
    assert good.money == (5, "USD") and "is in EUR" in bad.cause


@pytest.mark.parametrize(
    ("over", "html", "sent"),
    [
        ("{{ctx.rows}}", '<a title="{{ctx.item.html}}">', '<a title="&lt;b&gt;&quot;">'),
        ("{{ctx.rows}}", "{{ctx.item.html}}", "&lt;b&gt;&quot;"),
        ("{{ctx.rows}}", "{{ctx.rows.0.html}}", "&lt;b&gt;&quot;"),
        ("{{ctx.rows}}", None, "&lt;b&gt;&quot;"),
        ("{{nodes.letters.output}}", "<p>{{ctx.item.html}}", "<p>&lt;b&gt;&quot;"),
        ("{{nodes.letters.output}}", "{{ctx.item.html}}", '&lt;b>"'),
        ("{{nodes.letters.output}}", None, '&lt;b>"'),
        ("{{ctx.rows}}", {"markup": "<p>{{ctx.item.html}}"}, '<p><b>"'),
        ("{{ctx.rows}}", "{{ctx.page}}", "<hr>"),
    ],
)
def test_a_value_in_a_letters_html_is_text_unless_it_is_the_authors_whole_page(over, html, sent):
    letter = {"to": "a@example.com", "subject": "Hello", "text": "<b>"}
    node = {"id": "mail", "type": "effect", "action_id": "email.send", "for_each": over}
    node["args"] = letter | {"html": html} if html else "{{ctx.item}}"
    document = flow(transform("letters", "output = input", "{{ctx.rows}}"), node)
    scope = planned(document, {"rows": [letter | {"html": '<b>"'}], "page": "<hr>"}).scope
    call = parse(document).nodes[1]
    (item,) = items(call, load_catalog().get("email.send"), scope, "USD", list_for(call, scope))
    assert (item.args["html"], item.args["text"]) == (sent, "<b>")


@pytest.mark.parametrize(
    ("code", "sent"),
    [
        ("output = input['name']", "&lt;a href=&quot;https://x.example/&quot;&gt;A &lt; B"),
        ("output = f\"<p id='{1}'>{input['name']}</p>\"", """<p id='1'>&lt;a href="https://x.example/">A &lt; B</p>"""),
        (
            """output = '<a href="https://shop.example/%s">%s' % (1, input['name'])""",
            '<a href="https://shop.example/1">&lt;a href="https://x.example/">A &lt; B',
        ),
    ],
)
def test_html_from_a_transform_keeps_only_the_tags_that_the_author_wrote(code, sent):
    args = {"to": "a@example.com", "subject": "Hello", "html": "{{nodes.page.output}}"}
    node = {"id": "mail", "type": "effect", "action_id": "email.send", "args": args}
    document = flow(transform("page", code, "{{ctx.row}}"), node)
    assert (
        planned(document, {"row": {"name": '<a href="https://x.example/">A < B'}}).plan.nodes[0].known["html"] == sent
    )
