"""Questions, linking Slack, search and statements, on a phone and on a desktop."""

import pytest
from playwright.sync_api import expect

from console.delivery.outbox import deliver_due
from console.statements.making import make_due
from tests.support.deciding import charged, planned
from tests.support.flows import charge, customers, flow
from tests.support.people import links_in, people, smtp  # noqa: F401
from tests.support.slack import slack  # noqa: F401

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.usefixtures("engine")]
expect.set_options(timeout=30_000)
at_both_widths = pytest.mark.parametrize("phone", [True, False], ids=["phone", "desktop"])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_question_is_asked_and_answered_from_links_without_javascript(people, smtp, open_page, check_page, provider):  # noqa: F811
    def follow(name, **options):
        deliver_due()
        page = open_page(**options)
        page.goto(links_in(smtp.to(name)[-1])[0])
        return page

    planned(people.author)
    asking = follow("approver", phone=True, script=False)
    asking.get_by_role("link", name="Questions").click()
    asking.get_by_label("Ask author").fill("Why is cus_1 here? " + "x" * 200)
    press(asking, "Send")
    expect(asking.get_by_text("Sent. Nothing is decided")).to_be_in_viewport()
    answering = follow("author", phone=True, script=False)
    expect(answering.get_by_text("Why is cus_1 here?")).to_be_in_viewport()
    answering.get_by_label("Your answer").fill("They joined on the 30th.")
    press(answering, "Send")
    for phone in (True, False):
        answered = follow("approver", phone=phone, dark=phone)
        expect(answered.get_by_text("They joined on the 30th.")).to_be_visible()
        check_page(answered)
    assert charged(provider) == []


@at_both_widths
def test_the_account_page_leads_to_a_code_for_slack(people, slack, open_page, check_page, phone):  # noqa: F811
    slack.add_channel()
    page = open_page(people.approver, phone=phone)
    page.goto("/account/")
    page.get_by_role("link", name="Slack").click()
    press(page, "Get a code")
    expect(page.get_by_text("Give it to nobody")).to_be_visible()
    check_page(page)


@at_both_widths
def test_search_and_a_statement_tell_what_became_of_a_customer(engine, people, open_page, check_page, provider, phone):  # noqa: F811
    run = engine.run(flow(charge("{{ctx.rows}}"), name="Monthly billing"), rows=customers(2))
    engine.approve(engine.undo(run))
    provider.charges[0]["amount_received"] = 9000
    provider.bounce(provider.refunds[0]["id"])
    page = open_page(people.approver, phone=phone, dark=phone)
    page.goto("/search/")
    for text, found in ((run.pk.hex[:8], "2 of 2"), ("CUS_1", "stripe.refund_create")):
        page.get_by_role("searchbox").fill(text)
        press(page, "Search")
        expect(page.get_by_text(found)).to_be_visible()
        check_page(page)

    page.goto("/statements/")
    check_page(page)
    page.get_by_role("link", name="stripe").click()
    press(page, "Compare now")
    expect(page.get_by_text("A new one is being made")).to_be_visible()
    make_due()
    expect(page.get_by_role("region", name="Changed: 2")).to_contain_text("the provider $90.00")
    check_page(page)
