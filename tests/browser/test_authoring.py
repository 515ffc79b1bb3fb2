import pytest
from playwright.sync_api import expect

from console.web.authoring.editor import STARTER
from console.workflows.saved import save_workflow
from engine.models import Run
from tests.support.people import team

pytestmark = [pytest.mark.browser, pytest.mark.slow]

TABLE = {"name": "may.csv", "mimeType": "text/csv", "buffer": b"Payment;Amount\npi_1;19,99\npi_2;1.200,50\n"}


@pytest.fixture
def author(engine):
    return team().author


@pytest.fixture
def saved(author):
    save_workflow("refunds", STARTER.replace("USD", "EUR"), by="author")
    return save_workflow("refunds", STARTER, by="author").workflow


def test_the_editor_plans_as_i_type_and_takes_me_to_a_mistake(author, open_page, check_page):
    page = open_page(author)
    page.goto("/workflows/new/")
    text, plan = page.get_by_label("Workflow, as JSON or YAML"), page.get_by_role("region", name="Plan")
    text.fill(STARTER.replace("type: effect", "type: efect"))
    plan.get_by_role("link", name="Line 7").click()
    assert "type: efect" in text.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")
    expect(page.locator(".gutter mark")).to_have_text("7")
    check_page(page)
    text.fill(STARTER.replace("USD", "EUR"))
    expect(plan).to_contain_text("1 refund, €19.99", timeout=30_000)


def test_a_run_starts_with_no_script(author, saved, open_page):
    page = open_page(author, script=False)
    page.goto("/start/")
    page.get_by_role("link", name="Refund a list of payments").click()
    page.get_by_label("Rows (required)").set_input_files(TABLE)
    page.get_by_role("button", name="Show the plan").click()
    page.get_by_role("button", name="Submit for approval").click()
    page.wait_for_url("**/runs/*/")
    assert Run.objects.get().estimate["spend"]["value"] == {"USD": 122_049}


@pytest.mark.parametrize("look", [{"phone": True}, {"dark": True}], ids=["phone", "dark"])
def test_every_page_is_accessible_and_fits(author, saved, open_page, check_page, look):
    page = open_page(author, **look)
    page.goto(f"/schedules/new/{saved.pk}/")
    page.get_by_label("Cron").fill("monthly")
    page.get_by_label("Rows (required)").set_input_files(TABLE)
    page.get_by_role("button", name="Save the schedule").click()
    expect(page.get_by_role("main")).to_contain_text("five fields")
    check_page(page)
    page.get_by_label("Cron").fill("0 9 1 * *")
    page.get_by_role("button", name="Save the schedule").click()
    expect(page.get_by_role("main")).to_contain_text("No standing approval covers it")
    check_page(page)
    for address in (
        "/start/",
        "/workflows/",
        saved.get_absolute_url(),
        "/workflows/new/",
        "/catalog/?q=s",
        "/schedules/",
    ):
        assert page.goto(address).ok
        check_page(page)
