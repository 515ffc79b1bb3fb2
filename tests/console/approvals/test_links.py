import re
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from console.approvals.links import make_link, open_link
from console.delivery.outbox import deliver_due
from console.models.accounts import User
from console.models.approvals import Decision
from console.runs import commands
from engine.models import Connection, RunSource
from tests.support.deciding import approve, charged, open_request, overrun, planned, reread
from tests.support.flows import FETCH, charge, customers, flow
from tests.support.people import links_in, text_of, token_in

pytestmark = pytest.mark.usefixtures("engine")


def form_at(client, link):
    """What a browser posts when its reader presses Approve and changes nothing."""
    return dict(re.findall(r'name="(digest|offer)" value="([^"]*)"', client.get(link).text)) | {"decision": "approve"}


def test_a_scanner_that_opens_every_link_decides_nothing(people, provider, smtp, client):
    planned(people.author)
    deliver_due()
    (letter,) = smtp.to("approver")
    for link in [*links_in(letter), *links_in(letter, "html")] * 2:
        assert client.get(link).status_code == 200
        client.head(link)
        client.get(link, form_at(client, link))
    assert (Decision.objects.count(), charged(provider)) == (0, [])
    client.post(links_in(letter)[0], form_at(client, links_in(letter)[0]))
    assert charged(provider) == ["cus_0", "cus_1"]
    assert Decision.objects.values_list("user__username", "via", "proof").get() == ("approver", "link", "link")


def test_the_first_link_cannot_decide_the_second_request(people, provider, smtp, client):
    provider.rows = customers(3)
    run = commands.start(people.author, flow(FETCH, charge(bound=1)), {})
    deliver_due()
    link = links_in(smtp.to("approver")[0])[0]
    client.post(link, form_at(client, link))
    assert charged(provider) == []
    second = open_request(run)
    assert client.post(link, form_at(client, make_link(second, people.approver))).status_code == 409
    assert (second.hold.kind, reread(second).is_open, charged(provider)) == ("overrun", True, [])
    assert "Approved" in client.get(link).text


def test_a_link_does_not_let_the_submitter_approve(people, provider, client):
    request = planned(people.author)
    form = form_at(client, make_link(request, people.approver))
    assert client.post(make_link(request, people.author), form).status_code == 403
    assert (reread(request).is_open, charged(provider)) == (True, [])


def test_mail_and_page_are_drawn_from_the_frozen_document(people, provider, smtp, client):
    request = planned(people.author, 3)
    source = RunSource.objects.get()
    source.plan["count"]["value"], source.plan["spend"]["value"] = 1, {"USD": 1}
    source.workflow["nodes"][0]["args"]["amount_cents"] = 1
    source.save()
    Connection.objects.update(base_url="http://127.0.0.1:1")
    deliver_due()
    (letter,) = smtp.to("approver")
    for shown in (text_of(letter), text_of(letter, "html"), client.get(links_in(letter)[0]).text):
        assert "3 charges, $150.00" in shown and "$0.01" not in shown
    assert request.digest == request.hold.digest


def test_a_token_is_nowhere_in_the_database(people, smtp):
    request = planned(people.author)
    deliver_due()
    token = token_in(smtp.to("approver")[0])
    link = open_link(token)
    assert (link.request, link.user) == (request, people.approver)
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            assert token not in str(cursor.fetchall()), table
    assert open_link(link.token_hash) is None


@pytest.mark.parametrize("change", [{"is_active": False}, {"email": "new@example.com"}, {"is_approver": False}])
def test_a_link_dies_with_its_owners_access(people, change):
    token = make_link(planned(people.author), people.approver).split("/")[-2]
    assert open_link(token)
    User.objects.filter(pk=people.approver.pk).update(**change)
    assert open_link(token) is None


def test_a_link_shows_the_outcome_for_two_weeks(people, provider):
    request = overrun(people, provider, 2)
    token = make_link(request, people.approver).split("/")[-2]
    approve(request, people.second)
    for days, opens in ((13, True), (15, False)):
        with time_machine.travel(timezone.now() + timedelta(days=days)):
            assert bool(open_link(token)) == opens
