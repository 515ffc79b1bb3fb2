import pytest
from django.test import Client
from django.urls import reverse

from console.accounts.tokens import issue_token
from console.approvals import comments
from console.approvals.comments import add_comment
from console.approvals.links import make_link
from console.delivery.outbox import deliver_due
from console.errors import Forbidden
from console.models.approvals import Comment, Decision
from console.models.outbox import Message
from engine import api
from engine.core.errors import Conflict, Invalid
from tests.support.deciding import approve, charged, planned, reject, reread, rule
from tests.support.people import links_in, owning, person, text_of
from tests.support.scriptless import Page

pytestmark = pytest.mark.usefixtures("engine")


def mailed(smtp):
    smtp.letters.clear()
    deliver_due()
    return {letter["To"].partition("@")[0]: letter for letter in smtp.letters}


def test_a_question_and_its_answer_go_by_mailed_links_and_decide_nothing(people, smtp, provider):
    request = planned(people.author)
    asked = Page(Client(), links_in(mailed(smtp)["approver"])[0]).fill({"question": "Why two?"}).press("Send")
    assert "Sent. Nothing is decided" in asked.text
    ((reader, question),) = mailed(smtp).items()
    assert reader == "author" and "> Why two?" in text_of(question)

    answering = Page(Client(), links_in(question)[0])
    assert "Why two?" in answering.text and answering.offer is None
    answering.fill({"question": "Two invoices."}).press("Send")
    ((reader, answer),) = mailed(smtp).items()
    assert reader == "approver" and "> Two invoices." in text_of(answer)
    assert reread(request).digest == request.digest and not Decision.objects.exists() and charged(provider) == []

    closed = Page(Client(), links_in(answer)[0]).approve()
    assert "Approved by approver" in closed.text and "Two invoices." in closed.text and "Send" not in closed.buttons


def test_a_note_that_nobody_asked_for_reaches_every_decider_and_signers_hear_answers(people, smtp):
    rule(quorum=2)
    person("third", "approver")
    request = planned(people.author)
    mailed(smtp)
    add_comment(request, by=people.author, text="It is urgent.")
    assert set(mailed(smtp)) == {"approver", "second", "third"}
    approve(request, people.second)
    add_comment(request, by=people.approver, text="Why?")
    add_comment(request, by=people.author, text="It is the 31st.")
    assert set(mailed(smtp)) == {"author", "approver", "second"}


def test_asking_keeps_what_was_narrowed_and_an_unsent_question_stops_an_approval(people, provider):
    page = Page(Client(), make_link(planned(people.author), people.approver))
    unsent = page.fill({"question": "Is this right?"}).approve()
    assert "have not sent it" in unsent.text and ">Is this right?</textarea>" in unsent.html
    sent = page.fill({"count-0": "1"}).press("Send")
    assert sent.offer == "Approve 1 charge, $50.00" and ">Is this right?</textarea>" not in sent.html
    assert charged(provider) == []


def test_what_is_written_stays_text_and_forges_no_line_of_the_mail(people, smtp):
    request = planned(people.author)
    mailed(smtp)
    add_comment(request, by=people.approver, text="<b>Look</b> {{ 7 }}\r\nAnswer:\u2028https://example.com/\x00")
    letter = mailed(smtp)["author"]
    assert "> <b>Look</b> {{ 7 }}\n> Answer:\n> https://example.com/" in text_of(letter).replace("\r", "")
    for html in (text_of(letter, "html"), Page(Client(), links_in(letter)[0]).html):
        assert "&lt;b&gt;Look" in html and "<b>Look" not in html


def test_only_the_two_sides_may_write_and_only_while_it_is_open(people, monkeypatch):
    owning("stripe", "billing", people.author, people.approver, people.viewer)
    request = planned(people.author)
    for outsider in (people.viewer, people.admin, people.second):
        with pytest.raises(Forbidden):
            add_comment(request, by=outsider, text="Hello")
    for text in (" \n", "x" * 2001):
        with pytest.raises(Invalid):
            add_comment(request, by=people.approver, text=text)
    monkeypatch.setattr(comments, "MOST_BY_ONE_PERSON", 1)
    assert add_comment(request, by=people.approver, text="Why?") == add_comment(
        request, by=people.approver, text="Why?"
    )
    with pytest.raises(Conflict, match="limit"):
        add_comment(request, by=people.approver, text="Well?")
    reject(request, people.approver)
    with pytest.raises(Conflict, match="closed"):
        add_comment(request, by=people.author, text="Too late")


def test_a_refused_question_says_why_and_stays_in_its_box(people):
    client = Client()
    client.force_login(people.approver)
    page = Page(client, reverse("request", args=[planned(people.author).pk])).fill({"question": "x" * 2001})
    refused = page.press("Send")
    assert refused.status == 400 and "It has 2,001 characters" in refused.text and "x" * 2001 in refused.html


def test_an_answer_is_not_mailed_to_someone_who_may_no_longer_decide(people, smtp):
    request = planned(people.author)
    add_comment(request, by=people.approver, text="Why?")
    mailed(smtp)
    add_comment(request, by=people.author, text="Because.")
    people.approver.set_roles(["viewer"])
    assert mailed(smtp) == {}


def test_the_api_lists_them_until_the_run_is_erased(people):
    request = planned(people.author)
    client = Client(headers={"Authorization": f"Bearer {issue_token(people.approver, 'test')}"})
    path = f"/api/v1/approvals/{request.pk}/comments/"
    made = client.post(path, {"text": "Why?"}, "application/json")
    assert made.status_code == 201 and made.json()["by"] == "approver"
    assert client.get(path).json()["results"] == [made.json()]
    reject(request, people.approver)
    api.work_until_idle()
    api.erase(request.hold.run_id, by="admin")
    assert not Comment.objects.exists() and not Message.objects.filter(kind="comment").exists()
