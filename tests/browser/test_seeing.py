"""Seeing a list's dangers, and lowering or delaying it, in a real browser."""

import sqlite3
from contextlib import closing

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from console.approvals.links import make_link
from tests.support.dangers import BILL, accounts, connect_mail_and_books, letter, statement
from tests.support.deciding import charged
from tests.support.holds import Holds
from tests.support.people import people  # noqa: F401

pytestmark = [pytest.mark.browser, pytest.mark.slow]
WIDTHS = pytest.mark.parametrize("phone", [True, False], ids=["phone", "desk"])
PLANTED = {41: {"amount": "7250.00", "due": "7250.00"}, 9: {"currency": "eur"}}


@pytest.fixture
def holds(engine, people, tmp_path):  # noqa: F811
    connect_mail_and_books(engine, tmp_path / "books.db")
    return Holds(engine, people)


@WIDTHS
def test_flags_are_on_the_first_screen_and_lead_to_their_rows(holds, open_page, check_page, phone):
    page = open_page(holds.people.approver, phone=phone, dark=phone, timezone_id="Asia/Tokyo")
    page.goto(f"/queue/{holds.ask(BILL, rows=accounts(planted=PLANTED)).pk}/")
    flags = page.get_by_role("list", name="Flags").get_by_role("listitem")
    expect(flags).to_have_count(2)
    expect(flags.last).to_be_in_viewport(ratio=1)
    flags.first.get_by_role("button").click()
    expect(page.get_by_label("Include #42")).to_be_in_viewport()
    page.get_by_text("Lower #42").click()
    page.get_by_label("Lower amount of #42").fill("72.50")
    expect(page.get_by_text("It lowers 1 amount.")).to_be_visible()
    page.get_by_text("Start later").click()
    expect(page.get_by_label("Time zone")).to_have_value("Asia/Tokyo")
    check_page(page)


def test_an_amount_and_a_start_time_are_set_from_the_link_without_javascript(holds, open_page, provider):
    page, request = open_page(phone=True, script=False), holds.plan()
    page.goto(make_link(request, holds.people.approver))
    page.get_by_text("Lower #2").click()
    page.get_by_label("Lower amount of #2").fill("12.50")
    page.get_by_text("Start later").click()
    page.get_by_label("Not before").fill(f"{timezone.now().year + 2}-01-31T09:00")
    page.get_by_role("button", name="Approve 3 charges, $60.00").tap()
    page.get_by_role("button", name="Approve 3 charges, $52.50").tap()
    expect(page.get_by_text("Nothing is sent before 31 January")).to_be_visible()
    assert charged(provider) == [] and request.hold.run.effects.get(index=1).amount == 1250


@WIDTHS
def test_a_mail_and_a_statements_rows_are_shown_as_they_will_be(holds, open_page, check_page, tmp_path, phone):
    html = '<h1 style="color: navy">Hello {{ctx.item.name}}</h1><script>document.body.textContent = "ran"</script>'
    page = open_page(phone=phone)
    page.goto(make_link(holds.ask(letter(html=html), rows=accounts(3)), holds.people.approver))
    heading = page.frame_locator("#letter iframe").get_by_role("heading")
    expect(heading).to_have_text("Hello Amber Bakery")
    expect(heading).to_have_css("color", "rgb(0, 0, 128)")
    check_page(page)
    with closing(sqlite3.connect(tmp_path / "books.db")) as database:
        database.executescript("CREATE TABLE plans (name, price); INSERT INTO plans VALUES ('Basic', 9);")
    page.goto(make_link(holds.ask(statement("UPDATE plans SET price = 0", max_rows=9)), holds.people.approver))
    page.get_by_role("button", name="Show the rows before and after").click()
    expect(page.locator("#changes")).to_contain_text("price: from 9 to 0")
    check_page(page)
