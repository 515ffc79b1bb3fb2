from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from console.approvals import eligibility
from console.approvals.links import open_link
from console.delivery import mail, outbox
from console.delivery.outbox import deliver_due
from console.models.approvals import ApprovalRequest, Link
from console.models.outbox import Message
from console.notifications.notices import queue_mail
from engine.models import Budget, Connection
from engine.signals import hold_opened
from tests.support.deciding import approve, open_request, overrun, planned
from tests.support.flows import charge, customers, flow, hook
from tests.support.people import links_in, text_of, token_in

pytestmark = pytest.mark.usefixtures("engine")


def after(**span):
    return time_machine.travel(timezone.now() + timedelta(**span))


def deliver_all():
    while Message.objects.filter(state="waiting", due_at__lte=timezone.now()).exists():
        deliver_due()


def test_an_ask_sets_approved_beside_requested_in_text_and_html(people, provider, smtp):
    request = overrun(people, provider, 1200)
    deliver_all()
    (letter,) = smtp.to("second")
    assert letter["Subject"].startswith("Approval needed: 1,200 charges, $60,000.00")
    for kind in ("plain", "html"):
        assert "1 charge, $50.00" in text_of(letter, kind)
        assert links_in(letter, kind)[0] == links_in(letter)[0]
    link = open_link(token_in(letter))
    assert (link.request, link.user) == (request, people.second)


def test_an_authors_text_stays_text(people, smtp, settings):
    title = f"<script>x</script>\r\nBcc: other@example.com\u2028{settings.PLANPIN_URL}/decoy {{{{ 7|add:7 }}}} é"
    planned(people.author, title=title)
    deliver_all()
    (letter,) = smtp.to("approver")
    assert letter["Bcc"] is None and "\nBcc" not in text_of(letter)
    assert "<script>" not in text_of(letter, "html") and "{{ 7|add:7 }} é" in text_of(letter)
    assert open_link(token_in(letter))


def test_while_the_mail_server_is_down_the_request_waits_and_the_mail_follows(people, smtp):
    smtp.stop()
    request = planned(people.author)
    deliver_due()
    assert list(eligibility.waiting_for(people.approver)) == [request]
    assert all("mail server" in message.error for message in Message.objects.all())
    assert Link.objects.count() == 0
    smtp.start()
    with after(seconds=5):
        deliver_all()
    assert Counter(letter["To"] for letter in smtp.letters) == {"approver@example.com": 1, "second@example.com": 1}


def test_there_is_no_mail_for_what_was_rolled_back(people, smtp):
    def fail(**_):
        assert Message.objects.count() == 2
        raise RuntimeError("the commit fails")

    hold_opened.connect(fail)
    try:
        with pytest.raises(RuntimeError, match="commit fails"):
            planned(people.author)
    finally:
        hold_opened.disconnect(fail)
    deliver_all()
    assert (ApprovalRequest.objects.count(), Message.objects.count(), smtp.letters) == (0, 0, [])


def test_mail_waits_until_smtp_is_set_and_stale_asks_are_dropped(people, smtp, settings):
    settings.EMAIL_CONFIGURED = False
    closed, waiting = planned(people.author), planned(people.author, 3)
    approve(closed, people.approver)
    deliver_due()
    people.approver.set_roles(["viewer"])
    assert smtp.letters == []
    settings.EMAIL_CONFIGURED = True
    deliver_all()
    assert [open_link(token_in(letter)).request for letter in smtp.to("second")] == [waiting]
    assert smtp.to("approver") == []


def test_many_senders_send_each_message_once(smtp):
    for number in range(30):
        queue_mail("reader@example.com", f"Number {number}", "Text")

    def send(_):
        try:
            deliver_all()
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    assert Counter(letter["Subject"] for letter in smtp.letters) == {f"Number {number}": 1 for number in range(30)}


def test_the_message_of_a_sender_that_died_goes_after_its_lease(smtp, monkeypatch):
    def die(*_):
        raise SystemExit

    queue_mail("reader@example.com", "Hello", "Text")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(mail.Mailer, "send", die)
        deliver_due()
    deliver_due()
    assert smtp.letters == []
    with time_machine.travel(timezone.now() + outbox.LEASE):
        deliver_due()
    assert len(smtp.letters) == 1


def test_one_refused_address_does_not_hold_up_the_others(smtp):
    smtp.refusals = {"gone@example.com": "550 No such user", "full@example.com": "452 Try later"}
    for name in ("gone", "full", "fine"):
        queue_mail(f"{name}@example.com", "Hello", "Text")
    deliver_all()
    states = {message.address[:4]: message.state for message in Message.objects.all()}
    assert states == {"gone": "failed", "full": "waiting", "fine": "sent"}


def test_a_link_that_the_mail_server_quotes_is_not_kept(people, smtp, caplog):
    smtp.filter = lambda letter: f"554 Blocked for its link {links_in(letter)[0]}"
    planned(people.author)
    deliver_all()
    errors = list(Message.objects.values_list("error", flat=True))
    assert len(errors) == 2 and all("554: Blocked for its link" in error for error in errors)
    assert not any(token_in(letter) in str(errors) + caplog.text for letter in smtp.letters)


def test_private_mail_is_never_readable_in_the_outbox(smtp):
    queue_mail("reader@example.com", "Invitation", "The secret word")
    assert "secret word" not in str(Message.objects.get().content)
    deliver_due()
    assert "The secret word" in text_of(smtp.letters[0])
    assert Message.objects.get().content == {"subject": "Invitation"}


def test_past_twenty_a_minute_the_rest_become_one_digest(people, smtp):
    people.second.set_roles(["viewer"])
    requests = [planned(people.author, 1) for _ in range(24)]
    with time_machine.travel(timezone.now(), tick=False) as clock:
        deliver_all()
        assert len(smtp.to("approver")) == 20
        approve(requests[-1], people.approver)
        clock.shift(outbox.DIGEST_GATHERS_FOR)
        deliver_all()
        (digest,) = smtp.to("approver")[20:]
        assert digest["Subject"] == "3 more requests need your approval"
        assert [open_link(link.split("/")[-2]).request for link in links_in(digest)[:3]] == requests[20:23]
        clock.shift(60)
        planned(people.author, 1)
        deliver_all()
    assert smtp.to("approver")[21]["Subject"].startswith("Approval needed")


def test_old_messages_are_deleted_but_an_ask_that_still_waits_is_not(people, settings):
    settings.EMAIL_CONFIGURED = False
    planned(people.author)
    queue_mail("reader@example.com", "Invitation", "Text")
    with after(days=31):
        deliver_due()
    assert [message.kind for message in Message.objects.all()] == ["ask", "ask"]


def trip_the_breaker(provider):
    provider.fault = lambda number, params: "decline"


def lose_the_answer(provider):
    provider.fault = lambda number, params: "drop"


def repoint_the_connection(provider):
    Connection.objects.filter(name="stripe").update(base_url=provider.url + "/other")


def set_a_budget(provider):
    Budget.objects.create(name="Daily", scope="connection", target="stripe", period="day", currency="USD", limit=5000)


@pytest.mark.parametrize(
    ("kind", "trouble", "node", "rows", "says"),
    [
        ("failures", trip_the_breaker, charge("{{ctx.rows}}"), 200, "Written so far: Nothing"),
        ("unknown_outcome", lose_the_answer, hook(), 1, "with an unknown outcome"),
        ("drift", repoint_the_connection, charge("{{ctx.rows}}"), 2, "now points at"),
        ("budget", set_a_budget, charge("{{ctx.rows}}"), 3, "Daily"),
    ],
)
def test_other_holds_are_mailed_with_their_cause(engine, people, provider, smtp, kind, trouble, node, rows, says):
    run = engine.submit(flow(node), rows=customers(rows))
    approve(open_request(run), people.approver)
    trouble(provider)
    engine.work_ahead(run)
    hold = engine.hold(run, kind)
    deliver_all()
    text = " ".join(text_of(smtp.to("second")[0]).split())
    assert hold.document["reason"] in text and says in text
