"""A form that outlives the sign-in under which it was opened."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from console.models.schedules import Schedule
from console.models.workflows import WorkflowVersion
from console.workflows.saved import save_workflow
from engine.core.data import dumps
from engine.models import Run, StandingApproval
from tests.support.deciding import charged, reread
from tests.support.flows import charge, flow
from tests.support.scriptless import Page


@pytest.fixture
def narrowed(holds, visit):
    """A request, and its page with a limit and a comment typed but not yet posted."""
    request = holds.plan()
    page = Page(visit(holds.people.approver), reverse("request", args=[request.pk]))
    page.url = re.search(r'<form method="post" action="([^"]+)" class="request"', page.html)[1]
    return request, page.fill({"count-0": "1", "comment": "A canary"})


def after_signing_in(sign_in_address, client):
    return Page(client, parse_qs(urlsplit(sign_in_address).query)["next"][0])


@pytest.fixture
def saved(engine):
    return save_workflow("monthly", dumps(flow(charge("{{ctx.rows}}"))), by="author").workflow


@pytest.fixture
def press_too_late(visit, people):
    """Presses a button once the author's sign-in has lapsed, and gives the page that they come back to."""

    def press(page, label):
        del page.client.cookies["sessionid"]
        back = after_signing_in(page.press(label).url, visit(people.author))
        assert "You had to sign in again" in back.text
        return back

    return press


def test_terms_outlast_a_sign_in_that_lapsed(narrowed, visit, people, provider):
    request, page = narrowed
    del page.client.cookies["sessionid"]
    back = after_signing_in(page.approve().url, visit(people.approver))
    assert reread(request).is_open and "Nothing is decided yet" in back.text and "A canary" in back.text
    back.press("Approve 1 charge, $10.00")
    assert charged(provider) == ["cus_0"]


def test_terms_outlast_a_new_sign_in_in_another_tab_and_decide_nothing(narrowed, visit, people):
    request, page = narrowed
    page = page.press("Review")
    page.client = visit(people.approver)  # another session, and another CSRF token
    back = page.approve()
    assert reread(request).is_open and back.offer == "Approve 1 charge, $10.00"


def test_a_colleague_who_signs_in_instead_gets_none_of_it(narrowed, visit, people):
    request, page = narrowed
    page.client = visit(people.second)
    back = page.approve()
    assert reread(request).is_open and "were not kept" in back.text and "A canary" not in back.text


def test_nothing_is_kept_without_a_true_stamp_and_the_loss_is_told(narrowed, visit, people):
    _, page = narrowed
    del page.client.cookies["sessionid"]
    page.fill({"stamp": page.values("stamp")[0][:-1]})
    assert "were not kept" in after_signing_in(page.approve().url, visit(people.approver)).text


def test_a_stamp_does_not_stand_in_for_the_csrf_token(narrowed):
    request, page = narrowed
    assert page.press("Review").fill({"csrfmiddlewaretoken": ""}).approve().status == 403
    assert reread(request).is_open


def test_the_editors_text_outlasts_a_sign_in_that_lapsed_while_it_was_planning(engine, visit, people):
    page = Page(visit(people.author), reverse("workflow_new"))
    del page.client.cookies["sessionid"]
    typed = dict(page.fields) | {"name": "late-fees", "text": "title: Half written", "do": "save"}
    answer = page.client.post(reverse("workflow_plan"), typed, headers={"HX-Request": "true"})
    back = after_signing_in(answer["HX-Redirect"], visit(people.author))
    assert "title: Half written" in back.text and back.values("name") == ["late-fees"]
    assert not WorkflowVersion.objects.exists()


def test_a_runs_inputs_outlast_a_sign_in_that_lapsed_and_start_nothing(saved, visit, people, press_too_late):
    page = Page(visit(people.author), reverse("start_saved", args=[saved.pk]))
    page = page.fill({"file.rows": SimpleUploadedFile("may.csv", b"customer\ncus_0\ncus_1\n")}).press("Show the plan")
    back = press_too_late(page, "Submit for approval")
    assert "2 charges, $100.00" in back.text and not Run.objects.exists()
    back.press("Submit for approval")
    assert Run.objects.get().state == "awaiting_approval"


def test_a_pasted_workflow_outlasts_a_sign_in_that_lapsed(engine, visit, people, press_too_late):
    page = Page(visit(people.author), reverse("start"))
    page.fill({"text": dumps(flow(charge("{{ctx.rows}}"), title="Pasted by hand"))})
    assert "Pasted by hand" in press_too_late(page, "Continue").text


def test_a_schedule_outlasts_a_sign_in_that_lapsed_and_is_not_saved(saved, visit, people, press_too_late):
    page = Page(visit(people.author), reverse("schedule_new", args=[saved.pk]))
    back = press_too_late(page.fill({"cron": "0 9 1 * *", "text.rows": '[{"customer": "cus_7"}]'}), "Save the schedule")
    assert back.values("cron") == ["0 9 1 * *"] and "cus_7" in back.text and not Schedule.objects.exists()


def test_standing_bounds_outlast_a_sign_in_that_lapsed_and_ask_nobody(saved, visit, people, press_too_late):
    page = Page(visit(people.author), reverse("standing_new") + "?workflow=monthly")
    page.fill({"count-0": "10", "amount-0": "500", "count-budget": "40", "amount-budget": "2000"})
    back = press_too_late(page, "Ask the approvers")
    assert not StandingApproval.objects.exists()
    assert "At most 10 charges, $500.00" in back.press("Ask the approvers").text
