"""Deciding in a real browser."""

import pytest
from playwright.sync_api import expect

from console.delivery.outbox import deliver_due
from tests.support.deciding import charged, reject, reread, rule
from tests.support.holds import Holds
from tests.support.people import links_in, people, smtp  # noqa: F401

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)


@pytest.fixture
def holds(engine, people):  # noqa: F811
    return Holds(engine, people)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_the_queue_fills_and_empties_by_itself(holds, open_page):
    page = open_page(holds.people.approver)
    page.goto("/queue/")
    expect(page.get_by_text("No request is waiting")).to_be_visible()
    request = holds.plan()
    expect(page.get_by_role("region", name="Waiting for you")).to_contain_text("3 charges, $60.00")
    reject(request, holds.people.second)
    expect(page.get_by_text("No request is waiting")).to_be_visible()


def test_the_button_follows_a_partial_grant(holds, open_page, provider):
    page = open_page(holds.people.approver)
    page.goto(f"/queue/{holds.overrun(30).pk}/")
    page.get_by_label("Include #2", exact=True).uncheck()
    expect(button(page, "Approve 29 charges, $1,450.00")).to_be_enabled()
    button(page, "Next").click()
    page.get_by_label("Include #26").uncheck()
    page.get_by_label("Search").fill("cus_29")
    page.keyboard.press("Enter")
    expect(page.get_by_text("2 unticked in all")).to_be_visible()
    page.get_by_role("link", name="Approve a part").click()
    page.get_by_label("Only the first").fill("25")
    page.keyboard.press("Enter")
    button(page, "Approve 25 charges, $1,250.00").click()
    expect(page.get_by_text("Approved by approver")).to_be_visible()
    assert set(charged(provider)) == {f"cus_{n}" for n in range(27) if n not in (1, 25)}


def test_enter_in_a_field_decides_nothing_without_javascript(holds, open_page):
    request = holds.plan()
    page = open_page(holds.people.approver, script=False)
    page.goto(f"/queue/{request.pk}/")
    page.get_by_label("Search").fill("cus_1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("checkbox")).to_have_count(1)
    assert reread(request).is_open


def test_a_quorum_of_two(holds, open_page, provider):
    rule(quorum=2)
    url = f"/queue/{holds.plan().pk}/"
    first, second = open_page(holds.people.approver), open_page(holds.people.second)
    first.goto(url)
    button(first, "Approve 3 charges, $60.00").click()
    expect(first.get_by_text("It has 1 of 2 approvals")).to_be_visible()
    assert charged(provider) == []
    second.goto(url)
    button(second, "Approve 3 charges, $60.00").click()
    expect(second.get_by_text("Approved by approver and second")).to_be_visible()
    assert len(charged(provider)) == 3


def test_a_rejection_asks_for_its_reason(holds, open_page):
    request = holds.plan()
    page = open_page(holds.people.approver, timezone_id="Asia/Tokyo", locale="en-GB")
    page.goto(f"/queue/{request.pk}/")
    button(page, "Reject").click()
    page.keyboard.type("Wrong month")
    button(page, "Reject").click()
    expect(page.get_by_text("Rejected by approver")).to_be_visible()
    expect(page.locator(".outcome time")).to_contain_text("GMT+9")
    assert reread(request).hold.comment == "Wrong month"


@pytest.mark.parametrize("script", [True, False], ids=["script", "no script"])
def test_the_mailed_link_on_a_phone(holds, open_page, provider, smtp, script):  # noqa: F811
    page = open_page(phone=True, script=script)
    holds.overrun(30)
    deliver_due()
    referers = []
    page.on("request", lambda request: referers.append(request.headers.get("referer", "")))
    page.goto(links_in(smtp.to("second")[-1])[0])
    approve = button(page, "Approve 30 charges, $1,500.00")
    for part in (
        page.get_by_role("heading", level=1),
        page.get_by_text("can only be offset"),
        approve,
        button(page, "Reject"),
    ):
        expect(part).to_be_in_viewport(ratio=1)
    approve.tap()
    expect(page.get_by_text("Approved by second")).to_be_visible()
    assert len(charged(provider)) == 30
    assert referers and not any("/l/" in referer for referer in referers)


def test_a_limit_typed_after_the_sign_in_has_lapsed_comes_back(holds, open_page):
    approver = holds.people.approver
    approver.set_password("a long practice phrase")
    approver.save()
    page = open_page(approver)
    page.goto(f"/queue/{holds.plan().pk}/")
    page.get_by_role("link", name="Approve a part").click()
    page.context.clear_cookies(name="sessionid")
    page.get_by_label("Only the first").fill("2")
    page.locator("[name=login]").fill("approver")
    page.locator("[name=password]").fill("a long practice phrase")
    page.keyboard.press("Enter")
    expect(button(page, "Approve 2 charges, $30.00")).to_be_enabled()


def test_a_request_can_be_printed(holds, open_page):
    page = open_page(holds.people.approver)
    page.goto(f"/queue/{holds.plan().pk}/")
    page.emulate_media(media="print")
    expect(page.get_by_role("heading", name="3 charges, $60.00")).to_be_visible()
    expect(page.get_by_role("row", name="Include #3")).to_contain_text("$30.00")
