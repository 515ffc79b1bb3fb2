import pytest

from console.models.approvals import ApprovalRequest
from engine.models import PolicyRule
from tests.support.flows import charge, customers, flow
from tests.support.people import person

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.fixture
def run(engine):
    return engine.submit(flow(charge("{{ctx.rows}}")), rows=customers(3))


@pytest.mark.parametrize("look", [{}, {"phone": True, "dark": True}])
def test_each_kind_of_page_in_the_panel_is_accessible(run, open_page, check_page, look):
    admin = person("admin", "admin", "approver", groups=["finance"])
    page = open_page(admin, **look)
    request = ApprovalRequest.objects.get()
    for path in ("", "run/", "connection/", f"user/{admin.pk}/", "customaction/add/", f"approvalrequest/{request.pk}/"):
        assert page.goto(f"/admin/{path}").ok
        check_page(page)


def test_a_rule_is_corrected_tried_and_saved(run, open_page, check_page):
    page = open_page(person("admin", "admin"))
    page.goto("/admin/policyrule/add/")
    page.get_by_label("Name").fill("Large runs")
    page.get_by_label("Quorum").fill("2")
    for when, answer in (("spned.USD > 10000", "Nothing was saved"), ("spend.USD > 10000", "is over $100.00")):
        page.get_by_label("When").fill(when)
        page.get_by_role("button", name="Try it on past runs").click()
        page.get_by_text(answer).wait_for()
        check_page(page)
    assert not PolicyRule.objects.exists()
    page.get_by_role("button", name="Save").click()
    page.wait_for_url("**/admin/policyrule/")
    assert PolicyRule.objects.get().quorum == 2
