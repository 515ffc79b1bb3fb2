import json
import re
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import time_machine
from django.urls import reverse
from django.utils import timezone

from console.delivery.channels import set_target
from console.delivery.outbox import deliver_due, post_due
from console.models.outbox import Channel, Message
from engine.core.errors import Invalid
from tests.support.deciding import planned, reject

pytestmark = pytest.mark.usefixtures("engine")

SECRET = "a-signing-secret-for-tests"


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.address = [], 200, f"127.0.0.1:{server.server_port}/hidden-path"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def add_channel(kind, url, secret=""):
    channel = Channel(name=kind, kind=kind)
    set_target(channel, url, secret)
    channel.save()


def the_manuals_check():
    manual = (Path(__file__).parents[3] / "docs/approvals.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    return names["is_from_planpin"]


def test_a_webhook_is_signed_as_the_manual_says_and_gets_the_sign_in_address(people, receiver, settings):
    add_channel("webhook", f"http://{receiver.address}", SECRET)
    request = planned(people.author)
    post_due()
    reject(request, people.approver)
    post_due()
    is_from_planpin = the_manuals_check()
    headers, body = receiver.posts[0]
    assert is_from_planpin(headers["Planpin-Signature"], body, SECRET)
    assert not is_from_planpin(headers["Planpin-Signature"], body + b" ", SECRET)
    opened, *later = (json.loads(body) for _, body in receiver.posts)
    assert opened["url"] == settings.PLANPIN_URL + reverse("request", args=[request.pk])
    assert opened["data"]["requested"] == {"count": 2, "spend": {"USD": 10_000}}
    assert {event["event"] for event in later} == {"request.closed", "run.ended"}


def test_chat_goes_through_apprise_with_no_personal_link_and_no_mention(people, receiver, smtp):
    add_channel("apprise", f"json://{receiver.address}")
    request = planned(people.author, title="Pay <!channel> now")
    post_due()
    ((_, body),) = receiver.posts
    said = json.loads(body)
    assert "2 charges, $100.00" in said["title"] and str(request.pk) in said["message"]
    assert b"/l/" not in body and b"<!channel>" not in body


@pytest.mark.parametrize("status", [503, 307])
def test_a_failing_webhook_is_tried_again_and_its_address_stays_secret(people, receiver, caplog, status):
    add_channel("webhook", f"http://{receiver.address}", SECRET)
    receiver.status = status
    planned(people.author)
    post_due()
    stored = str([*Channel.objects.values(), *Message.objects.values()]) + caplog.text
    assert f"answered {status}" in stored and "hidden-path" not in stored and SECRET not in stored
    receiver.status = 204
    with time_machine.travel(timezone.now() + timedelta(seconds=5)):
        post_due()
    first, again = (json.loads(body)["id"] for _, body in receiver.posts)
    assert first == again and Message.objects.get(pk=first).state == "sent"


def test_practice_reaches_no_channel(people, receiver, settings):
    settings.PLANPIN_PRACTICE = True
    add_channel("webhook", f"http://{receiver.address}", SECRET)
    planned(people.author)
    post_due()
    assert receiver.posts == []


@pytest.mark.parametrize(
    ("kind", "url", "secret"),
    [("webhook", "ftp://127.0.0.1/", SECRET), ("webhook", "http://127.0.0.1/", "short"), ("apprise", "nonsense", "")],
)
def test_a_channel_that_could_not_work_is_refused(kind, url, secret):
    with pytest.raises(Invalid):
        set_target(Channel(name="x", kind=kind), url, secret)


def test_mail_does_not_wait_for_a_channel(people, receiver, smtp):
    add_channel("webhook", f"http://{receiver.address}", SECRET)
    planned(people.author)
    deliver_due()
    assert smtp.letters and receiver.posts == []
    post_due()
    assert len(receiver.posts) == 1
