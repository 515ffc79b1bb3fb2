from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from console.approvals import eligibility
from console.approvals.periodic import run_due
from console.delivery.outbox import deliver_due
from console.models.approvals import Deadlines, Decision, Link
from console.models.outbox import Message
from console.runs import commands
from engine import api
from tests.support.deciding import approve, charged, open_request, overrun, planned, reject, reread, rule
from tests.support.flows import FETCH, customers, flow, hook
from tests.support.people import links_in, person, text_of

pytestmark = pytest.mark.usefixtures("engine")


def told(smtp):
    """Sends what is due, and returns the first words of each new subject, by reader."""
    seen = len(smtp.letters)
    run_due()
    deliver_due()
    news = {}
    for letter in smtp.letters[seen:]:
        news.setdefault(letter["To"].partition("@")[0], []).append(letter["Subject"].partition(":")[0])
    return news


def after(hours):
    return time_machine.travel(timezone.now() + timedelta(hours=hours))


def test_those_who_asked_and_those_who_signed_hear_the_outcome(people, provider, smtp):
    request = planned(people.author)
    assert told(smtp) == {"approver": ["Approval needed"], "second": ["Approval needed"]}
    approve(request, people.approver)
    assert told(smtp) == {"author": ["Approved"]}
    api.work_until_idle()
    assert told(smtp) == {"author": ["Finished"], "approver": ["Finished"]}
    assert links_in(smtp.to("author")[-1])[0].endswith(f"/{request.hold.run_id}/")
    assert "$100.00" in text_of(smtp.to("approver")[-1]) and links_in(smtp.to("approver")[-1]) == []


def test_a_rejections_reason_reaches_the_author_and_earlier_signers(people, smtp):
    rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver)
    reject(request, people.second, "These were paid in May.")
    api.work_until_idle()
    assert told(smtp) == {"author": ["Rejected"], "approver": ["Rejected"]}
    assert "Reason: These were paid in May." in text_of(smtp.to("author")[0])


def test_a_run_that_needed_nobody_and_succeeded_mails_nobody(people, smtp):
    run = commands.start(people.author, flow(FETCH), {})
    api.work_until_idle()
    run.refresh_from_db()
    assert (run.state, told(smtp)) == ("succeeded", {})


def test_narrowing_asks_the_others_again_for_the_new_size(people, provider, smtp):
    request = overrun(people, provider, 6)
    rule(quorum=2)
    told(smtp)
    approve(request, people.approver, limit={"count": 2})
    assert told(smtp) == {"second": ["Changed, and needs your approval"]}
    assert text_of(smtp.to("second")[-1]).startswith("2 charges, $100.00")


def test_a_request_that_too_few_may_decide_says_so_at_once(people, smtp):
    rule(quorum=3)
    request = planned(people.author)
    assert "needs 3 approvals, and only 2 people may decide it" in eligibility.shortfall(request)
    news = told(smtp)
    assert news["author"] == news["admin"] == ["Too few approvers"]
    assert "only 2 people" in text_of(smtp.to("approver")[0])


def test_a_request_reminds_then_escalates_then_expires(people, provider, smtp):
    rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver)
    told(smtp)
    with after(23):
        assert told(smtp) == {}
    with after(25):
        assert (told(smtp), told(smtp)) == ({"second": ["Still waiting"]}, {})
    with after(49):
        alert = ["Nobody has decided"]
        assert told(smtp) == {"second": ["Still waiting"], "admin": alert, "author": alert}
    with after(73):
        assert told(smtp) == {"author": ["Expired"], "approver": ["Expired"]}
        assert charged(provider) == []
    assert (reread(request).hold.run.state, reread(request).due_at) == ("rejected", None)


def test_escalation_goes_to_the_chosen_group(people, smtp):
    person("lead", "viewer", groups=["leads"])
    Deadlines.objects.create(escalate_after_hours=1, escalate_to="leads")
    planned(people.author)
    told(smtp)
    with after(2):
        assert set(told(smtp)) == {"lead", "author", "approver", "second"}


def test_a_change_of_policy_frees_a_request_that_nobody_could_decide(people, provider, smtp):
    empty_group = rule(group="finance")
    request = planned(people.author)
    told(smtp)
    empty_group.delete()
    assert told(smtp) == {"approver": ["Approval needed"], "second": ["Approval needed"]}
    approve(request, people.approver)
    assert len(charged(provider)) == 2


def test_a_change_of_policy_frees_a_request_about_unknown_outcomes(engine, people, provider):
    run = engine.submit(flow(hook()), rows=customers(1))
    approve(open_request(run), people.approver)
    empty_group = rule(group="finance")
    provider.fault = lambda number, params: "drop"
    engine.work_ahead(run)
    empty_group.delete()
    run_due()
    request = open_request(run)
    approve(request, people.approver, outcomes=dict.fromkeys(request.hold.document["details"]["effects"], "happened"))
    assert (engine.work(run).state, len(provider.hooks)) == ("succeeded", 1)


def test_a_change_of_policy_that_leaves_too_few_says_so_at_once(people, smtp):
    planned(people.author)
    told(smtp)
    rule(quorum=3)
    assert told(smtp) == {"author": ["Too few approvers"], "admin": ["Too few approvers"]}


def test_a_newcomer_is_asked_only_for_requests_that_cannot_be_met_without_them(people, smtp):
    rule("count > 2", quorum=3)
    planned(people.author, 2)
    planned(people.author, 3)
    told(smtp)
    people.viewer.set_roles(["approver"])
    assert told(smtp) == {"viewer": ["Approval needed"]}
    assert "3 charges" in smtp.to("viewer")[0]["Subject"]
    person("fourth", "approver")
    assert told(smtp) == {}


def test_whoever_joins_an_empty_group_is_asked(people, smtp):
    rule(group="finance")
    planned(people.author)
    told(smtp)
    people.second.groups.create(name="finance")
    assert told(smtp) == {"second": ["Approval needed"]}


def test_signers_are_asked_to_confirm_when_a_change_of_policy_makes_them_enough(people, provider, smtp, client):
    three = rule(quorum=3)
    request = planned(people.author)
    approve(request, people.approver)
    approve(request, people.second)
    told(smtp)
    three.quorum = 2
    three.save()
    assert told(smtp) == {"approver": ["Approval needed"], "second": ["Approval needed"]}
    assert "Approve it once more" in " ".join(text_of(smtp.to("second")[-1]).split())
    assert "waits for the rest" not in client.get(links_in(smtp.to("second")[-1])[0]).text
    assert (list(eligibility.waiting_for(people.second)), charged(provider)) == ([request], [])
    approve(request, people.second)
    assert len(charged(provider)) == 2


def test_a_signer_whose_proof_no_longer_counts_is_asked_again(people, smtp):
    two = rule(quorum=2)
    request = planned(people.author)
    approve(request, people.approver, proof="link")
    told(smtp)
    two.proof = "sign_in"
    two.save()
    assert told(smtp) == {"approver": ["Approval needed"]}
    assert list(eligibility.waiting_for(people.approver)) == [request]


def test_erasing_a_run_erases_what_its_deciders_wrote(people, smtp):
    request, other = planned(people.author), planned(people.author)
    told(smtp)
    reject(request, people.approver, "This customer has died.")
    api.work_until_idle()
    assert "has died" in str(list(Message.objects.values()))
    api.erase(request.hold.run_id, by="admin")
    assert "has died" not in str([*Message.objects.values(), *Decision.objects.values()])
    assert (Decision.objects.get().user, {link.request for link in Link.objects.all()}) == (people.approver, {other})
