"""A request's page shows its list as people know it, and every page says what the engine knows."""

import csv
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from console.approvals import standing
from console.approvals.links import make_link
from console.approvals.summary import request_notice
from console.approvals.wording import headline
from console.audit import trail
from console.models.schedules import Schedule
from console.models.workflows import SavedWorkflow
from console.schedules import managing
from console.schedules.firing import fire_due
from console.schedules.times import in_words
from console.slack.blocks import Card
from console.workflows.saved import save_workflow
from engine.actions.custom.action import CustomHttpAction
from engine.core.data import dumps
from engine.core.sizes import Size
from engine.models import Budget, Run
from engine.tables.reader import read_table
from engine.tables.table import TableOptions
from tests.support.dangers import BILL, PAYOUT, accounts, connect_mail_and_books, letter, statement
from tests.support.deciding import approve, charged, open_request, reread, rule
from tests.support.flows import charge, customers, flow, hook
from tests.support.scriptless import Page

HOSTILE = '=<script>alert("x")</script>'


@pytest.fixture
def read(visit, people):
    def page(request, user=None):
        return Page(visit(user or people.approver), reverse("request", args=[request.pk]))

    return page


@pytest.fixture
def by_link(visit, people):
    return lambda request, user=None: Page(visit(), make_link(request, user or people.approver))


@pytest.fixture
def books(engine, tmp_path):
    connect_mail_and_books(engine, tmp_path / "books.db")
    with closing(sqlite3.connect(tmp_path / "books.db")) as database:
        database.executescript(
            "CREATE TABLE plans (id, name, price); INSERT INTO plans VALUES (1, 'Basic', 9), (2, '<b>Pro</b>', 29);"
        )
        yield database


def table_in(response):
    return list(csv.DictReader(response.getvalue().decode().removeprefix("\ufeff").splitlines()))


def test_a_flag_leads_to_its_rows_and_keeps_what_was_typed(holds, by_link):
    request = holds.ask(BILL, rows=accounts(planted={40: {"customer": "CUS_3"}}))
    page = by_link(request).untick("keep-0", 0).press("See them")
    assert page.values("keep-0") == ["3", "40"] and "No recipient is named twice" not in page.text
    assert page.untick("keep-0", 40).press("Review").offer.startswith("Approve 58 charges")


def test_a_tick_claims_only_what_was_compared(holds, read):
    assert "No recipient is named twice" in read(holds.ask(hook(), rows=customers(3))).text
    unnamed = read(holds.ask(hook(body={"n": "{{ctx.item.customer}}"}), rows=customers(3))).text
    assert "No recipient is named twice" not in unnamed and "cannot tell whom" in unnamed


def test_a_payout_by_plain_http_shows_its_money_and_payees_first(holds, read):
    first_card = read(holds.ask(PAYOUT, rows=accounts(5))).text.split("Worth a look")[0]
    assert (
        '"amount" adds up to 367.5 EUR' in first_card
        and "Amber Bakery, Amber Cycles, Amber Dental and 2 more" in first_card
    )


def test_the_list_has_its_files_own_columns_or_those_that_its_author_chose(holds, read):
    data = b"Customer,Name,Invoice No,Fee cents\n\ncus_0,Amber Bakery,A-7,250\n"
    rows = read_table(data, "due.csv", TableOptions())
    page = read(holds.ask(charge("{{ctx.rows}}"), rows=rows))
    assert "Amber Bakery cus_0 row 3 invoice no A-7 fee $2.50" in page.text and "5000" not in page.text
    assert page.fill({"q": "a-7"}).press("Show").values("keep-0") == ["0"]
    chosen = read(holds.ask(charge("{{ctx.rows}}", show=["Invoice No", "nmae"]), rows=rows)).text
    assert "A-7 (cus_0)" in chosen and "Amber" not in chosen and 'no column "nmae". Did you mean "name"?' in chosen


def test_an_undo_shows_whose_charges_it_refunds_and_the_run_what_was_given_back(holds, read, visit):
    run = holds.finish(holds.ask(BILL, rows=accounts(2)))
    request = open_request(holds.engine.undo(run))
    text = read(request).text
    assert "Amber Cycles (cus_1), Amber Bakery (cus_0)" in text and "$72.50" in text and "undoes" not in text
    holds.finish(request)
    client = visit(holds.people.viewer)
    assert "2 undone, and $108.00 given back" in Page(client, reverse("run", args=[run.pk])).text
    assert "($108.00 given back)" in Page(client, reverse("runs")).text


def test_a_mail_reads_as_it_will_arrive_and_its_html_can_do_nothing(holds, by_link, books):
    page = by_link(holds.ask(letter(html="<p>Hi {{ctx.item.name}}</p><script>go()</script>"), rows=accounts(40)))
    assert "From Billing <billing@shop.example> To billing@amber-bakery.example" in page.text
    assert "Dear Amber Bakery," in page.text and "<script>go" not in page.html
    page = page.press("Next").press("Read mail #27")
    assert "Dear Delta Dental," in page.text and page.values("keep-0")[0] == "25"
    frame = page.client.get(page.url, {"list": 0, "mail": 26})
    assert b"<p>Hi Delta Dental</p>" in frame.content
    assert frame["Content-Security-Policy"].startswith("sandbox; default-src 'none'")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "UPDATE plans SET price = price * :n WHERE id > 1",
            "matches 1 row now id 2 name <b>Pro</b> price: from 29 to 58",
        ),
        ("DELETE FROM plans RETURNING :n", "matches 2 rows now id 1 name Basic price 9 This row would be deleted."),
        ("INSERT INTO plans VALUES (3, 'x', :n)", "Only a plain UPDATE or DELETE"),
        ("DELETE FROM absent WHERE id = :n", "Its rows could not be read. books refused the statement: no such table"),
    ],
)
def test_a_decider_can_see_a_statements_rows_before_and_after_and_nothing_changes(holds, read, books, text, shown):
    request, label = holds.ask(statement(text, params={"n": 2}, max_rows=5)), "Show the rows before and after"
    page = read(request)
    assert "Basic" not in page.text and shown in page.press(label).text
    assert books.execute("SELECT sum(price) FROM plans").fetchone() == (38,)
    theirs = read(request, holds.people.author)
    assert (
        label not in theirs.buttons
        and "matches" not in theirs.fill({"changes": "yes"}).press("Review").text.split("The list")[1]
    )


def test_the_list_downloads_from_the_page_and_the_link_and_values_stay_text(holds, read, by_link):
    request = holds.ask(BILL, rows=accounts(planted={7: {"name": HOSTILE, "currency": "eur", "extra": {"deep": 1}}}))
    for page in (read(request), by_link(request)):
        assert HOSTILE in page.text and "<script>alert" not in page.html
        rows = table_in(page.client.get(page.url + "?csv"))
        assert len(rows) == 60 and rows[7]["name"] == f"'{HOSTILE}" and rows[7]["extra.deep"] == "1"
        assert [rows[7][f"Planpin {name}"] for name in ("item", "amount", "flags")] == ["8", "114.50", "odd_currency"]
    blocks = Card.of(request_notice(request, "opened", "")).blocks
    assert blocks[1]["text"]["type"] == "plain_text" and blocks[1]["text"]["text"].startswith(
        "Check: 1 of 60 charges in EUR"
    )
    approve(request, holds.people.approver)
    assert page.client.get(page.url + "?csv")["Content-Type"].startswith("text/html")


def test_an_amount_is_lowered_across_pages_and_the_next_signer_signs_the_same(holds, by_link, provider):
    rule(quorum=2)
    request = holds.ask(charge("{{ctx.rows}}"), rows=customers(30))
    page = by_link(request).fill({"lower-0-1": "12.50"}).press("Next").fill({"lower-0-29": "50.01"}).approve()
    assert page.status == 400 and "#30 is $50.00, and can be lowered but not raised" in page.text
    page = page.fill({"lower-0-29": ""}).approve()
    assert page.offer == "Approve 30 charges, $1,462.50" and "It lowers 1 amount." in page.text
    page.approve()
    second = by_link(request, holds.people.second)
    assert second.values("lower-0-1") == ["12.50"] and "lowering the amount of #2" in second.text
    assert second.fill({"lower-0-1": ""}).press("Review").offer == "Approve 30 charges, $1,500.00"
    by_link(request, holds.people.second).approve()
    assert len(charged(provider)) == 30 and sum(made["amount"] for made in provider.charges) == 146_250


def test_a_start_time_is_typed_on_the_approvers_own_clock(holds, by_link, visit, provider):
    request, year = holds.plan(), timezone.now().year + 2
    late = by_link(request).fill({"start-at": "2001-01-31T09:00"}).approve()
    assert late.status == 400 and "has passed" in late.text
    page = late.fill({"start-at": f"{year}-01-31T09:00", "start-zone": "Asia/Tokyo"}).approve()
    assert f"Nothing is sent before 31 January {year} at 00:00 UTC." in page.text
    page.approve()
    assert charged(provider) == [] and Run.objects.get().due_at == datetime(year, 1, 31, tzinfo=UTC)
    for url in (reverse("run", args=[request.hold.run_id]), reverse("runs"), reverse("overview")):
        assert f"waits until 31 Jan {year}, 00:00 UTC" in Page(visit(holds.people.viewer), url).text


def test_clearing_a_colleagues_start_time_is_a_change(holds, read, provider):
    rule(quorum=2)
    request = holds.plan()
    approve(request, holds.people.second, not_before=(timezone.now() + timedelta(days=2)).isoformat())
    read(request).fill({"start-at": ""}).press("Review").approve()
    assert reread(request).is_open
    read(request, holds.people.second).approve()
    assert len(charged(provider)) == 3


def test_the_queue_shows_what_was_granted(holds, visit):
    holds.finish(holds.plan(), parts={"charge": {"limit": {"count": 1}}})
    holds.provider.rows = customers(1, cents=500)
    holds.then(holds.unknown_plan())
    text = Page(visit(holds.people.viewer), reverse("queue")).text
    assert "1 charge, $10.00 Asked for: 3 charges, $60.00" in text and " 0 charges" not in text


def test_who_said_which_write_happened_is_on_record(holds, read, visit):
    request = holds.unknown_outcome()
    run = holds.finish(request, outcomes=dict(zip(request.hold.doubts, ["happened", "unsent"], strict=True)))
    said = "said that #1 (POST /hook) happened; #2 (POST /hook) did not happen, to stay unsent"
    client = visit(holds.people.viewer)
    for page in (read(request), Page(client, reverse("run", args=[run.pk])), Page(client, reverse("audit"))):
        assert said in page.text
    event = run.events.get(kind="effects.settled").data
    assert (event["by"], event["outcomes"]) == (["approver"], [[0, 0, "happened"], [1, 0, "unsent"]])


def scheduled(people, count):
    schedule = Schedule(name=f"For {count}", workflow=SavedWorkflow.objects.get(), cron="0 9 31 * *", time_zone="UTC")
    schedule.owner, schedule.inputs = people.author, {"rows": customers(count)}
    managing.save(schedule, by=people.author)
    return schedule


def test_a_schedule_is_called_covered_only_if_its_run_then_starts_by_itself(holds, visit):
    people = holds.people
    save_workflow("monthly", dumps(flow(charge("{{ctx.rows}}"))), by="author")
    bounds = {"ceilings": {"charge": Size(3, {"USD": 500_00})}, "budget": Size(4, {"USD": 2000_00}), "period": "month"}
    expires_at = timezone.now() + timedelta(days=90)
    asked = standing.request(people.author, "monthly", submitters=["author"], expires_at=expires_at, **bounds)
    standing.decide(asked.pk, by=people.approver, decision="approve", digest=asked.digest, via="page", proof="sign_in")
    fits, too_long = scheduled(people, 3), scheduled(people, 4)
    assert managing.cover(fits).covered and "needs 4 charges, $200.00, more than" in managing.cover(too_long).why
    Schedule.objects.update(next_at=timezone.now())
    fire_due()
    run = holds.engine.work(fits.firings.get().run)
    assert (run.state, too_long.firings.get().run.state) == ("succeeded", "awaiting_approval")
    fits.next_at = timezone.now()
    assert "has too little left" in managing.cover(fits).why
    save_workflow("monthly", dumps(flow(charge("{{ctx.rows}}"), name="Later")), by="author")
    assert "the schedule For 3 · monthly, version 1" in Page(visit(people.viewer), reverse("run", args=[run.pk])).text


def test_a_schedules_days_are_spelled_as_people_say_them():
    assert all(day in in_words("0 9 2,11,22,23,31 * *") for day in ("11th", "22nd", "23rd", "31st"))


def test_a_drafts_note_about_money_goes_once_it_has_a_price():
    arguments = {"type": "object", "properties": {"sum": {"type": "integer"}}}
    draft = {"method": "POST", "path": "/p", "arguments": arguments, "review": ["It may move money (sum).", "Other."]}
    priced = draft | {"price": {"argument": "sum", "unit": "minor", "currency": "USD"}}
    assert [len(CustomHttpAction("a.b", each).notes) for each in (draft, priced)] == [2, 1]


def test_the_audit_trail_writes_a_budget_as_money(holds, visit):
    budget = Budget(name="Cards", scope="connection", target="stripe", period="day", currency="USD", limit=2_500_000)
    trail.save(budget, by="admin")
    budget.limit = 3_000_000
    trail.save(budget, by="admin")
    text = Page(visit(holds.people.admin), reverse("audit")).text
    assert "limit: $25,000.00 → $30,000.00" in text and "2500000" not in text


def test_the_headline_of_an_undo_states_what_it_refunds(holds):
    request = open_request(holds.engine.undo(holds.finish(holds.ask(BILL, rows=accounts(2)))))
    assert headline(request.hold) == "2 refunds, $108.00"
