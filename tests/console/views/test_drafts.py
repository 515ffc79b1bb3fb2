"""A form that outlives the sign-in under which it was opened."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from django.urls import reverse

from console.models.workflows import WorkflowVersion
from tests.support.deciding import charged, reread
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
