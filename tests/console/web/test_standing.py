import re

from django.urls import reverse

from console.models.workflows import WorkflowVersion
from console.runs import commands
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.models import Budget, StandingApproval
from tests.support.deciding import charged, rule
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.scriptless import Page

BOUNDS = {"count-0": "10", "amount-0": "500", "count-budget": "40", "amount-budget": "2,000.00"}


def form(visit, people):
    save_workflow("monthly", dumps(flow(FETCH, charge())), by="author")
    return Page(visit(people.author), reverse("standing_new") + "?workflow=monthly")


def test_it_is_asked_for_signed_used_and_revoked(engine, visit, people, provider):
    asked = form(visit, people).fill(BOUNDS).press("Ask the approvers")
    assert asked.offer is None and "At most 10 charges, $500.00" in asked.text
    page = Page(visit(people.approver), asked.url)
    assert page.offer == "Approve at most 40 writes, $2,000.00 each month"
    page.approve()

    provider.rows = customers(3)
    commands.start(people.author, "monthly", {})
    assert len(charged(provider)) == 3
    page = Page(page.client, asked.url)
    assert "Left this month37 writes, $1,850.00" in page.text.replace("month ", "month")

    page.press("Revoke this standing approval")
    assert commands.start(people.author, "monthly", {}).state == "awaiting_approval"


def test_its_signers_are_told_of_a_budget_that_it_may_escape(engine, visit, people):
    save_workflow("capped", dumps(flow(charge("{{ctx.rows}}"))), by="author")
    Budget.objects.create(name="Cap", scope="workflow", target="capped", period="day", limit=1)
    assert 'the saved workflow "capped"' in form(visit, people).fill(BOUNDS).press("Ask the approvers").text


def test_its_page_leads_to_the_very_text_that_is_signed_and_to_its_sub_workflows(engine, visit, people):
    def save(note):
        save_workflow("fees", f"# {note} inner\n" + dumps(flow(FETCH, charge(), title=note)), by="author")
        outer = flow({"id": "bill", "type": "subworkflow", "workflow": "fees"}, title=note)
        save_workflow("monthly", f"# {note} outer\n" + dumps(outer), by="author")

    save("earlier")
    save("signed")
    asking = Page(visit(people.author), reverse("standing_new") + "?workflow=monthly")
    asked = asking.fill(BOUNDS).press("Ask the approvers")
    save("later")
    page = Page(visit(people.approver), asked.url)
    links = re.findall(r'href="(/workflows/\d+/[^"]*)"', page.html)
    texts = [Page(page.client, link).response.context["version"].text for link in links]
    assert [text.splitlines()[0] for text in texts] == ["# signed outer", "# signed inner"]


def test_its_page_offers_no_text_that_differs_from_what_is_signed(holds, visit, people):
    standing = holds.standing()
    save_workflow("monthly", dumps(flow(FETCH, charge(), title="Saved while it was being asked for")), by="author")
    WorkflowVersion.objects.update(saved_at=standing.created_at)
    page = Page(visit(people.approver), reverse("standing", args=[standing.pk]))
    assert "its text cannot be shown" in page.text and "?version=" not in page.html


def test_mistakes_are_named_and_nothing_is_stored(engine, visit, people):
    page = form(visit, people)
    for wrong, cause in (({"amount-0": "5.005"}, "three decimals"), ({"last_day": "2001-01-01"}, "in the past")):
        answer = page.fill(BOUNDS | wrong).press("Ask the approvers")
        assert answer.status == 400 and cause in answer.text and answer.values("count-budget") == ["40"]
    assert "no workflow is saved as" in Page(page.client, reverse("standing_new") + "?workflow=x").text
    assert not StandingApproval.objects.exists()


def test_a_viewer_can_neither_sign_nor_revoke(holds, visit, people):
    standing = holds.standing()
    page = Page(visit(people.viewer), reverse("standing", args=[standing.pk]))
    for wish in ({"decision": "approve"}, {"revoke": ""}):
        assert page.client.post(page.url, {**dict(page.fields), **wish}).status_code == 403
    assert StandingApproval.objects.get().state == "requested"


def test_a_signer_can_confirm_once_a_lower_quorum_makes_their_signature_enough(holds, visit, people):
    four_eyes = rule(quorum=2)
    page = Page(visit(people.approver), reverse("standing", args=[holds.standing().pk])).approve()
    assert page.offer is None and "You have signed" in page.text
    four_eyes.delete()
    Page(page.client, page.url).approve()
    assert StandingApproval.objects.get().state == "active"
