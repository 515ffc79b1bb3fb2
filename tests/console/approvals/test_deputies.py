import re
from datetime import timedelta

import pytest
import time_machine
from django.urls import reverse
from django.utils import timezone

from console.approvals import deputies, eligibility
from console.delivery.outbox import deliver_due
from console.errors import Forbidden
from console.models.approvals import Delegation
from console.models.audit import AuditEntry
from engine.core.data import dumps
from engine.core.errors import Conflict
from tests.support.deciding import approve, charged, planned, reread, rule
from tests.support.people import owning, person

pytestmark = pytest.mark.usefixtures("engine")

HOUR = timedelta(hours=1)


@pytest.fixture
def lead(people):
    return person("lead", "approver", groups=["finance"])


@pytest.fixture
def other_lead(people):
    return person("other-lead", "approver", groups=["finance"])


def name(principal, deputy, start=0):
    return deputies.name(principal, deputy, timezone.now() + start * HOUR, timezone.now() + (start + 2) * HOUR)


def test_a_deputy_is_asked_and_decides_with_their_own_name_on_the_pin(people, lead, provider, smtp):
    rule(group="finance")
    name(lead, people.second)
    request = planned(people.author)
    deliver_due()
    assert [letter["Subject"][:15] for letter in smtp.to("second")] == ["lead has named ", "Approval needed"]
    assert list(eligibility.waiting_for(people.second)) == [request] and not smtp.to("approver")
    assert approve(request, people.second).on_behalf_of == lead
    assert re.findall(r'"name": ?"(\w+)"', dumps(request.hold.run.pins.get().document)) == ["second"]
    assert len(charged(provider)) == 2


def test_a_deputy_decides_only_within_the_period_and_what_they_signed_stays(people, lead, other_lead):
    rule(group="finance", quorum=2)
    name(lead, people.second, start=1)
    request, late, now = planned(people.author), planned(people.author, 3), timezone.now()
    with pytest.raises(Forbidden):
        approve(request, people.second)
    with time_machine.travel(now + 2 * HOUR):
        approve(request, people.second)
    with time_machine.travel(now + 4 * HOUR):
        with pytest.raises(Forbidden):
            approve(late, people.second)
        approve(reread(request), other_lead)
    assert not reread(request).is_open


@pytest.mark.parametrize("deputy_first", [True, False])
def test_an_approver_and_their_deputy_count_once(people, lead, other_lead, deputy_first, client):
    rule(group="finance", quorum=2)
    name(lead, people.second)
    request = planned(people.author)
    first, then = (people.second, lead) if deputy_first else (lead, people.second)
    approve(request, first)
    with pytest.raises(Conflict, match="count once"):
        approve(reread(request), then)
    assert list(eligibility.yet_to_sign(reread(request))) == [other_lead] and not eligibility.waiting_for(then)
    client.force_login(then)
    said = "Your deputy, second, has signed for you." if deputy_first else "lead has signed, so no deputy is needed."
    assert said in client.get(reverse("request", args=[request.pk])).text


def test_someone_who_stands_in_for_several_or_may_decide_anyway_counts_once(people, lead, other_lead):
    rule(group="finance", quorum=2)
    name(lead, people.second)
    name(other_lead, people.second)
    third = person("third-lead", "approver", groups=["finance"])
    name(third, lead)
    for count, signer in enumerate((people.second, lead), 1):
        request = planned(people.author, count)
        approve(request, signer)
        with pytest.raises(Conflict, match="You have already approved"):
            approve(reread(request), signer)


def test_a_deputy_approves_neither_their_own_run_nor_their_principals(people, lead):
    rule(group="finance")
    lead.set_roles(["author", "approver"])
    name(lead, people.author)
    for submitter in (people.author, lead):
        with pytest.raises(Forbidden):
            approve(planned(submitter), people.author)


def test_a_deputy_gains_no_team_and_passes_nothing_on(people, lead):
    rule(group="finance")
    name(lead, people.second)
    name(people.second, people.approver)
    request = planned(people.author)
    assert list(eligibility.deciders(request)) == [lead, people.second]
    owning("stripe", "billing", lead, people.approver)
    assert list(eligibility.deciders(request)) == [lead]


def test_a_deputys_signature_lapses_when_their_principal_leaves(people, lead, other_lead):
    rule(group="finance", quorum=2)
    name(lead, people.second)
    request = planned(people.author)
    approve(request, people.second)
    lead.groups.clear()
    assert eligibility.signatures(reread(request)) == []


def test_the_page_names_a_deputy_refuses_what_makes_no_sense_and_ends_the_period(people, lead, client):
    client.force_login(lead)
    good = {"deputy": "second", "first_day": "2040-07-01", "last_day": "2040-07-14", "time_zone": "Europe/Berlin"}
    assert client.post(reverse("deputy"), good).status_code == 302
    named = Delegation.objects.get()
    assert f"{named.starts_at:%d %H} {named.ends_at:%d %H}" == "30 22 14 22"
    for wrong, cause in (
        ({"deputy": "approver"}, "second is already your deputy"),
        ({"deputy": "viewer"}, "Select a valid choice"),
        ({"deputy": "lead"}, "Select a valid choice"),
        ({"last_day": "2040-06-30"}, "after the start"),
        ({"last_day": "2042-01-01"}, "a year at most"),
        ({"last_day": "9999-12-31"}, "too far ahead"),
    ):
        answer = client.post(reverse("deputy"), good | wrong)
        assert answer.status_code == 400 and cause in answer.text
    client.force_login(people.approver)
    assert client.post(reverse("end_delegation", args=[named.pk])).status_code == 404
    client.force_login(people.second)
    client.post(reverse("end_delegation", args=[named.pk]))
    assert not Delegation.objects.pending()
    assert list(AuditEntry.objects.values_list("by", "kind")[:2]) == [
        ("second", "deputy.ended"),
        ("lead", "deputy.named"),
    ]
