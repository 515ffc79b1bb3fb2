"""Refunding from a spreadsheet as its how-to tells it, from the upload to the results file."""

import csv

import pytest
from playwright.sync_api import expect

from engine.models import Run
from tests.support.engine import at_rest, worker_pool
from tests.support.manual import examples
from tests.support.people import people, smtp, text_of  # noqa: F401
from tests.support.workbooks import Cell, workbook

pytestmark = pytest.mark.browser

COUNT, MISSING = 24, 7


def test_from_the_upload_to_the_results_file(engine, people, smtp, open_page, check_page, tmp_path):  # noqa: F811
    engine.connect("email", "email", base_url=smtp.url, encrypted_secret="", options={"from": "billing@example.com"})
    cents = {f"pi_{number:03}": 1099 + 100 * number for number in range(COUNT)}
    paid = {payment: amount for payment, amount in cents.items() if payment != f"pi_{MISSING:03}"}
    for payment in paid:
        engine.provider.add_payment(payment, 10_000)
    rows = [
        [payment, f"{payment}@example.com", Cell(f"{amount / 100:.17g}", '"$"#,##0.00')]
        for payment, amount in cents.items()
    ]
    sheet = tmp_path / "refunds.xlsx"
    sheet.write_bytes(
        workbook([["Refunds for May"], [], ["Payment", "Email", "Amount "], *rows, ["Total", None, 539.76]])
    )

    page = open_page(people.author)
    page.goto("/workflows/new/")
    page.get_by_label("Name", exact=True).fill("refund-and-tell")
    page.get_by_label("Workflow, as JSON or YAML").fill(examples("how-to/refund-from-a-spreadsheet.md", "yaml")[0])
    page.get_by_role("button", name="Save").click()
    page.get_by_role("main").get_by_role("link", name="Start a run").click()
    page.get_by_label("Refunds (required)").set_input_files(sheet)
    page.get_by_role("button", name="Show the plan").click()
    expect(page.get_by_role("alert")).to_contain_text("refunds.xlsx, row 28: looks like a totals row")
    check_page(page)

    page.get_by_label("Skip rows").fill("28")
    page.get_by_role("button", name="Show the plan").click()
    expect(page.get_by_role("region", name="Inputs")).to_contain_text("$539.76")
    expect(page.get_by_role("region", name="Plan")).to_contain_text("24 items: each at most one refund, then one")
    check_page(page)
    page.get_by_role("button", name="Submit for approval").dblclick()
    page.wait_for_url("**/runs/*/")
    run = Run.objects.get()
    assert engine.provider.refunds == []

    with worker_pool():
        approver = open_page(people.approver, phone=True)
        approver.goto("/queue/")
        approver.locator(f'a[href*="{engine.hold(run).pk}"]').first.click()
        approver.locator('button[name="decision"][value="approve"]').first.click()
        expect(approver.get_by_role("main")).to_contain_text("Approved", timeout=30_000)
        assert at_rest(run).state == "partial"

    assert sorted((made["payment_intent"], made["amount"]) for made in engine.provider.refunds) == sorted(paid.items())
    assert sorted(letter["To"] for letter in smtp.letters) == [f"{payment}@example.com" for payment in paid]
    assert "We have refunded $10.99 of your payment pi_000." in text_of(smtp.to("pi_000")[0])

    page.reload()
    with page.expect_download() as download:
        page.get_by_role("link", name="Results as CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        results = [{name.lower(): cell for name, cell in row.items()} for row in csv.DictReader(file)]
    refunds = [(row["state"], row["amount"]) for row in results if row["node"] == "row/refund"]
    assert refunds == [("succeeded" if one in paid else "failed", f"{cents[one] / 100:.2f}") for one in cents]
    assert [row["state"] for row in results if row["node"] == "row/tell"] == ["succeeded"] * (COUNT - 1)
