"""A new user's first minutes, against a real `planpin demo`."""

import pytest
from playwright.sync_api import expect

from tests.support.services import Planpin

pytestmark = [pytest.mark.browser, pytest.mark.processes, pytest.mark.slow]


def test_from_the_demos_first_page_to_ten_thousand_of_ten_thousand(tmp_path, new_page):
    with Planpin(tmp_path, TMPDIR=str(tmp_path)) as planpin:
        planpin.spawn("demo", "--port", planpin.port).wait_until(planpin.healthy, "the demo answers")
        page = new_page(planpin.url)
        page.goto("/")
        page.get_by_role("button", name="Be the approver").click()
        page.get_by_role("link", name="10,000 charges, $500,000.00").click()
        expect(page.locator(".versus .approved dd")).to_have_text(["1 charge", "$50.00"])

        books = page.context.new_page()
        books.goto("/practice/")
        expect(books.locator("main")).not_to_contain_text("10,000, $500,000.00")
        books.close()

        page.get_by_role("button", name="Approve 10,000 charges, $500,000.00").click()
        page.get_by_role("link", name="Follow the run").click()
        progress = page.get_by_role("region", name="Progress")
        expect(progress).to_contain_text("10,000 of 10,000 charges succeeded", timeout=600_000)
        expect(progress).to_contain_text("$500,000.00")

        page.get_by_role("link", name="Things to try").click()
        expect(page.locator("main")).to_contain_text("10,000, $500,000.00")
