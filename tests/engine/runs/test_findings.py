"""A request's flags name what is wrong with its list, and a clean list has none."""

import random

import pytest

from engine import api
from engine.admission.findings.amounts import least_outlier
from tests.support.dangers import BILL, PAYOUT, REMOVE, accounts, connect_mail_and_books, letter, statement
from tests.support.flows import FETCH, charge, customers, flow, hook

ALL = list(range(60))
TAG = hook(body={"to": "{{ctx.item.customer}}", "role": "{{ctx.item.role}}", "discount": "{{ctx.item.discount}}"})
TAGGED = {"role": "reader", "discount": 10}


@pytest.fixture(autouse=True)
def connections(engine, tmp_path):
    connect_mail_and_books(engine, tmp_path / "books.db")


def flags_of(engine, run):
    return engine.hold(run).findings["flags"]


def found(engine, *nodes, **inputs):
    return [(flag["kind"], flag["items"]) for flag in flags_of(engine, engine.submit(flow(*nodes), **inputs))]


def sized(amount):
    return {"amount": amount, "due": amount}


@pytest.mark.parametrize(
    "node", [BILL, letter(bcc="archive@shop.example"), hook(), hook(body={"n": "{{ctx.item.invoice}}"})]
)
@pytest.mark.parametrize("count", [1, 2, 60])
def test_a_clean_list_has_no_flag(engine, node, count):
    assert found(engine, node, rows=accounts(count)) == []


@pytest.mark.parametrize(
    ("node", "planted", "flags"),
    [
        (BILL, {41: sized("7250.00")}, [("outlier", [41])]),
        (BILL, {8: sized("0.72")}, [("tiny", [8])]),
        (BILL, {9: {"currency": "eur"}}, [("odd_currency", [9])]),
        (BILL, {30: {"customer": "CUS_3"}}, [("same_recipient", [3, 30])]),
        (BILL, {30: {"invoice": "inv-2043 "}}, [("duplicate", [3, 30])]),
        (BILL, {5: {"due": "12.00"}}, [("over_stated", [5])]),
        (BILL, {5: {"status": "Paid"}, 7: {"status": "disputed"}}, [("ruled_out", [5, 7])]),
        (BILL, {2: {"name": "TEST do not use"}}, [("test_data", [2])]),
        (letter(), {30: {"email": "Amber <Billing@Amber-Bakery.example>"}}, [("same_recipient", [0, 30])]),
        (letter(), {4: {"name": ""}}, [("unfilled", [4])]),
        (letter(), {4: {"name": "#N/A"}}, [("unfilled", [4])]),
        (letter(), {4: {"unsubscribed": "yes"}}, [("ruled_out", [4])]),
        (letter(text="Hello {first_name}"), {}, [("unfilled", ALL)]),
        (letter(text="Use sk_live_" + "0" * 12), {}, [("secret", ALL)]),
        (letter(to="boss@shop.example"), {}, [("same_recipient", ALL)]),
        (REMOVE, {}, [("deletes", ALL)]),
        (PAYOUT, {1: {"amount": "9000.00"}}, [("outlier", [1]), ("unpriced", ALL)]),
        (PAYOUT, {1: {"name": "amber\u200b  BAKERY"}}, [("same_recipient", [0, 1]), ("unpriced", ALL)]),
        (PAYOUT, {1: {"iban": "xx00 7310 0000"}}, [("same_account", [0, 1]), ("unpriced", ALL)]),
        (TAG, dict.fromkeys(ALL, TAGGED) | {7: TAGGED | {"role": "admin"}}, [("odd_value", [7])]),
        (TAG, {n: TAGGED | {"discount": 100 if n == 7 else 5 + n % 6} for n in ALL}, [("outlier", [7])]),
    ],
)
def test_a_planted_danger_is_flagged_with_its_items(engine, node, planted, flags):
    assert found(engine, node, rows=accounts(planted=planted)) == flags


def test_flags_speak_of_people_and_money_with_the_gravest_first(engine):
    rows = accounts(planted={9: {"currency": "eur"}, 41: sized("7250.00")})
    assert [
        flag["text"] for flag in flags_of(engine, engine.submit(flow(BILL, PAYOUT | {"for_each": rows[:2]}), rows=rows))
    ] == [
        "#42 Fjord Cycles (cus_41): $7,250.00, 94 times the typical $77.50.",
        "1 of 60 charges in EUR, while 59 are in USD: #10 Birch Cycles (cus_9), €98.50.",
        'Both requests may move money that Planpin cannot count or limit. As written, "amount" adds up to 108 EUR.',
    ]


def test_cents_that_are_sent_as_whole_units_are_flagged(engine):
    node = charge("{{ctx.rows}}", args={"amount": "{{ctx.item.cents}}"})
    assert found(engine, node, rows=customers(3, cents=2000)) == [("wrong_unit", [0, 1, 2])]


def test_one_mail_that_shows_everyone_the_others_is_flagged(engine):
    everyone = [row["email"] for row in accounts()]
    assert found(engine, letter(None, to=everyone, text="News")) == [("exposed", [0])]
    assert found(engine, letter(None, to=everyone[0], bcc=everyone, text="News")) == []


def test_someone_who_is_charged_by_two_nodes_is_flagged(engine):
    rows = accounts(6)
    assert found(engine, BILL | {"for_each": rows[:4]}, BILL | {"id": "more", "for_each": rows[3:]}) == [
        ("same_recipient", [0])
    ]


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("UPDATE a SET n = 0", ["no_where"]),
        ("update a set n = (select 1 from b where b.id = 2) -- where id = 1", ["no_where"]),
        ("UPDATE a SET note = 'where' WHERE (id = 3 OR 1=1)", ["no_where"]),
        ("WITH gone AS (DELETE FROM a RETURNING id) UPDATE b SET n = 0 WHERE id = 1", ["no_where", "deletes"]),
        ("DELETE FROM a WHERE 1 = 1 AND id = 3", ["deletes"]),
        ("UPDATE a SET note = 'delete' WHERE id = 3", []),
        ("INSERT INTO a VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1", []),
    ],
)
def test_a_statement_that_deletes_or_reaches_every_row_is_flagged(engine, text, kinds):
    assert [kind for kind, _ in found(engine, statement(text))] == kinds


def test_a_list_that_is_not_known_yet_is_flagged_for_what_is_and_in_full_later(engine, provider):
    provider.rows = accounts(4)
    run = engine.submit(flow(FETCH, REMOVE | {"for_each": "{{nodes.fetch.rows}}", "for_each_max_size": 1}))
    assert [(flag["kind"], flag["items"]) for flag in flags_of(engine, run)] == [("deletes", [])]
    assert flags_of(engine, engine.approve(run))[0]["items"] == [0, 1, 2, 3]


def test_the_request_after_a_canary_says_what_failed(engine, provider):
    provider.fault = lambda number, params: "decline" if params.get("customer") == "cus_1" else None
    run = engine.submit(flow(BILL), rows=accounts())
    [flag] = flags_of(engine, engine.approve(run, parts={"charge": {"limit": {"count": 3}, "rest": "ask"}}))
    assert (flag["kind"], flag["items"]) == ("failed_before", [1])
    assert flag["text"].startswith("1 of the 3 already tried failed.") and "declined" in flag["text"]


def test_a_list_that_was_paid_is_flagged_as_a_repeat_or_in_other_words(engine, settings):
    settings.PLANPIN_REPEAT_DAYS = 7
    engine.run(flow(BILL), rows=accounts(3))
    assert found(engine, BILL, rows=accounts(4)) == [("repeat", [0, 1, 2])]
    reworded = BILL | {"args": BILL["args"] | {"description": "Again"}}
    assert found(engine, reworded, rows=accounts(4)) == [("sent_before", [0, 1, 2])]


def test_a_list_is_compared_with_the_last_runs(engine):
    engine.run(flow(BILL), rows=accounts(5, dict.fromkeys(range(5), sized("20.00"))))
    rows = accounts(
        16, dict.fromkeys(range(16), sized("40.00")) | {1: sized("100.00"), 2: sized("30.00") | {"iban": "XX99"}}
    )
    findings = engine.hold(engine.submit(flow(BILL), rows=rows[1:])).findings
    assert [(flag["kind"], flag["items"][:2]) for flag in findings["flags"]] == [
        ("new_account", [1]),
        ("jump", [0]),
        ("growth", [0, 1]),
    ]
    assert findings["lists"]["charge"]["last"] == {
        "size": {"count": 5, "spend": {"USD": 10_000}},
        "new": 11,
        "gone": 1,
        "changed": 4,
    }


def test_a_long_tail_and_a_dearer_plan_are_seldom_taken_for_outliers_and_a_slipped_point_always_is():
    draw = random.Random(1)
    lists = [sorted(5000 * draw.lognormvariate(0, 0.8) for _ in range(200)) for _ in range(100)]
    assert sum(least_outlier(amounts) is not None for amounts in lists) <= 3
    assert all(least_outlier([*amounts, max(500_000, amounts[-1])]) for amounts in lists)
    assert least_outlier([900] * 60 + [2900] * 25 + [29_900] * 15) is None


def look_first(engine, *nodes):
    return engine.work(api.submit(flow(FETCH, *nodes), {}, submitter="author", look_first=True))


def test_looking_first_asks_nobody_when_there_is_nothing_to_do(engine, provider):
    provider.rows = []
    run = look_first(engine, charge(), letter("{{nodes.fetch.rows}}"))
    assert (run.state, run.holds.count(), engine.verify(run).succeeded) == ("succeeded", 0, 0)
    assert look_first(engine, charge(), letter(None, to="a@shop.example", text="Done")).state == "awaiting_approval"


@pytest.mark.parametrize("more", [{"approval": "require_human"}, {"bound": 1}])
def test_looking_first_asks_once_for_one_list(engine, provider, more):
    provider.rows = customers(3)
    run = engine.approve(look_first(engine, charge(**more)), "plan")
    assert (run.state, len(provider.charges)) == ("succeeded", 3)


def test_a_checkpoint_after_another_write_still_asks_after_looking_first(engine, provider):
    provider.rows = customers(2)
    run = engine.approve(look_first(engine, hook("{{nodes.fetch.rows}}"), charge(approval="require_human")), "plan")
    assert engine.hold(run).kind == "checkpoint" and provider.charges == []
