import re
from copy import deepcopy
from datetime import timedelta

import pytest
import time_machine
from django.db import connection
from django.test import Client
from django.utils import timezone

from console.accounts import slack as slack_accounts
from console.accounts.people import end_access
from console.delivery.channels import set_target
from console.delivery.outbox import deliver_due, post_due
from console.models.approvals import Decision
from console.models.outbox import Channel, Message
from console.models.slack import SlackAccount
from engine.core.errors import Invalid
from tests.support.deciding import approve, charged, planned, reject, reread, rule
from tests.support.holds import Holds
from tests.support.people import owning
from tests.support.scriptless import Page
from tests.support.slack import SECRET, TOKEN, WORKSPACE, buttons, parts, words

pytestmark = pytest.mark.usefixtures("engine")


@pytest.fixture
def channel(slack, people):
    """The members are named for the people to whom they are linked, such as APPROVER."""
    for name, user in vars(people).items():
        slack_accounts.link(slack_accounts.make_code(user), WORKSPACE, name.upper(), name)
    return slack.add_channel(outcomes=False)


@pytest.fixture
def posted(slack, channel, people):
    def post(request=None):
        request = request or planned(people.author)
        post_due()
        return request, slack.messages[-1]

    return post


def decided(slack, member, message, label, typed=None):
    return words(slack.press(member, slack.press(member, message, label), label, typed))


def test_an_approval_needs_its_confirmation_and_then_the_message_loses_its_buttons(slack, posted, provider):
    request, message = posted()
    question = slack.press("APPROVER", message, "Approve 2 charges, $100.00")
    assert question["user"] == "APPROVER" and charged(provider) == []
    assert "Approved by approver" in words(slack.press("APPROVER", question, "Approve 2 charges, $100.00", "Checked."))
    made = Decision.objects.get()
    assert (made.via, made.proof, made.seen_digest, made.comment) == ("slack", "link", request.digest, "Checked.")
    assert len(charged(provider)) == 2
    post_due()
    assert len(slack.messages) == 1 and "Approved by approver" in words(message)
    assert list(buttons(message)) == ["See the run"]


def test_a_rejection_carries_its_reason(slack, posted, provider):
    request, message = posted()
    assert "Rejected by approver" in decided(slack, "APPROVER", message, "Reject", "Wrong month")
    assert reread(request).hold.comment == "Wrong month" and charged(provider) == []


def test_a_quorum_counts_each_person_once_and_the_message_shows_who_signed(slack, posted):
    rule(quorum=2)
    request, message = posted()
    assert "1 of 2" in decided(slack, "APPROVER", message, "Approve")
    assert "already approved" in decided(slack, "APPROVER", message, "Approve")
    post_due()
    assert "signed by approver" in words(message) and reread(request).is_open
    assert "Approved by approver and second" in decided(slack, "SECOND", message, "Approve")


def test_a_button_from_before_a_change_of_terms_decides_nothing(slack, posted, people):
    rule(quorum=2)
    request, message = posted()
    old, question = deepcopy(message), slack.press("APPROVER", message, "Approve")
    approve(request, people.second, parts={"charge": {"exclude": [0]}})
    for stale in (question, old):
        assert "second has changed this request" in words(slack.press("APPROVER", stale, "Approve"))
    post_due()
    assert "Approved by second and approver" in decided(slack, "APPROVER", message, "Approve 1 charge, $50.00")


@pytest.mark.parametrize("proof", ["sign_in", "second_factor"])
def test_where_policy_wants_more_proof_the_message_links_to_the_page(slack, posted, proof):
    request, message = posted()
    question = slack.press("APPROVER", message, "Approve")
    rule(proof=proof)
    for stale in (question, message):
        assert str(request.pk) in buttons(slack.press("APPROVER", stale, "Approve"))["Open its page"]["url"]
    assert not Decision.objects.exists()
    assert list(buttons(posted()[1])) == ["Reject", "Open its page"]


@pytest.mark.parametrize("kind", ["unknown_outcome", "judge", "blocked_task"])
def test_a_request_that_needs_more_than_a_yes_links_to_the_page(posted, engine, people, kind):
    _, message = posted(getattr(Holds(engine, people), kind)())
    assert list(buttons(message)) == ["Reject", "Open its page"] and "To approve this, open" in words(message)


def test_a_request_with_repeats_needs_the_pages_word_on_them(posted, people, provider, settings):
    settings.PLANPIN_REPEAT_DAYS = 7
    approve(planned(people.author), people.approver)
    assert len(charged(provider)) == 2
    _, message = posted(planned(people.author, 3))
    assert list(buttons(message)) == ["Reject", "Open its page"] and "skip or send its repeats" in words(message)


def test_only_those_who_may_decide_on_the_page_may_decide_here(slack, posted, people, channel):
    channel.team = owning("stripe", "billing", people.author, people.approver, people.viewer)
    channel.save()
    slack.add_channel("C200")
    _, message = posted()
    assert [each["channel"] for each in slack.messages] == ["C100"]
    for member, cause in {"AUTHOR": "own work", "VIEWER": "approver role", "SECOND": "not yours"}.items():
        refusal = slack.press(member, message, "Approve")
        assert cause in words(refusal) and not buttons(refusal)


def test_a_channel_is_told_no_more_of_a_run_that_has_become_a_teams(posted, people):
    request, message = posted()
    owning("stripe", "billing", people.author, people.approver)
    reject(request, people.approver)
    post_due()
    assert "no longer shown" in words(message) and "approver" not in str(message)


def test_a_click_that_is_unsigned_old_altered_or_repeated_does_nothing(slack, posted, channel):
    _, message = posted()
    body, headers = slack.click("APPROVER", message, "Approve")
    refused = [
        (body, {}),
        (body.replace("APPROVER", "SECOND"), headers),
        (body, headers | {"X-Slack-Request-Timestamp": "soon"}),
        slack.click("APPROVER", message, "Approve", secret="another-secret-for-tests"),
        slack.click("APPROVER", message, "Approve", age=301),
    ]
    assert {slack.deliver(*each) for each in refused} == {403}
    assert slack.deliver(*slack.click("APPROVER", message, "Approve", actions=[])) == 400
    assert slack.deliver(*slack.click("APPROVER", message, "Open its page")) == 200 and slack.private == []
    assert [slack.deliver(body, headers) for _ in range(2)] == [200, 200] and len(slack.private) == 1
    Channel.objects.update(enabled=False)
    assert slack.deliver(*slack.click("APPROVER", slack.private[0], "Approve")) == 403


def test_a_confirmation_works_only_for_the_member_who_was_shown_it_and_not_for_long(slack, posted):
    _, message = posted()
    assert "expired" in words(slack.press("SECOND", slack.press("APPROVER", message, "Approve"), "Approve"))
    question = slack.press("APPROVER", message, "Approve")
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert "expired" in words(slack.press("APPROVER", question, "Approve"))
    assert not Decision.objects.exists()


def test_a_reply_goes_to_no_address_but_slacks(slack, posted):
    request, message = posted()
    question = slack.press("APPROVER", message, "Approve")
    by_another_name = slack.url.replace("127.0.0.1", "localhost") + "/actions/0"
    assert slack.deliver(*slack.click("APPROVER", question, "Approve", response_url=by_another_name)) == 200
    assert "Approved by" not in words(question) and not reread(request).is_open


def test_a_code_from_the_account_page_links_one_member_once_and_its_owner_is_told(slack, posted, people, smtp):
    _, message = posted()
    deliver_due()
    client = Client()
    client.force_login(people.approver)
    page = Page(client, "/account/slack/").press("Unlink").press("Get a code")
    code = re.search(r'id="slack-code">([^<]+)', page.html)[1]

    def enter(member, typed):
        return words(slack.press(member, slack.press(member, message, "Approve"), "Link", typed))

    assert "code is wrong" in enter("U1", None)
    assert "linked to approver" in enter("U1", f" {code.upper()} ") and not Decision.objects.exists()
    assert "code is wrong" in enter("U2", code)
    late = slack_accounts.make_code(people.second)
    with time_machine.travel(timezone.now() + timedelta(minutes=11)):
        assert "code is wrong" in enter("U2", late)
    deliver_due()
    assert 'Slack account "u1"' in smtp.to("approver")[-1].get_body(("plain",)).get_content()
    assert "Approved by approver" in decided(slack, "U1", message, "Approve")


def test_deactivation_cuts_the_link_for_good(slack, posted, people):
    _, message = posted()
    question, code = slack.press("APPROVER", message, "Approve"), slack_accounts.make_code(people.approver)
    end_access(people.approver, by="admin")
    assert "no longer linked" in words(slack.press("APPROVER", question, "Approve"))
    assert "code is wrong" in words(slack.press("APPROVER", slack.press("APPROVER", message, "Approve"), "Link", code))
    assert not SlackAccount.objects.filter(user=people.approver).exists() and not Decision.objects.exists()


def test_values_stay_text_and_long_ones_fit(slack, posted, people, channel):
    Channel.objects.update(outcomes=True)
    request, message = posted(planned(people.author, name="<!channel> *now* <https://example.com|pay> @here"))
    slack.press("APPROVER", slack.press("APPROVER", message, "Approve"), "Approve", "<@U1> " * 300)
    post_due()
    assert "*now*" in words(message) and len(slack.messages) == 2 and not reread(request).is_open
    for each in (*slack.messages, *slack.private):
        assert not set(each["text"] + words(each)) & set("<>@")
        assert "mrkdwn" not in {part.get("type") for part in parts(each["blocks"])}


def test_a_request_that_closes_while_it_is_being_posted_is_not_left_with_buttons(slack, channel, people):
    request = planned(people.author)

    def close():
        slack.before = lambda: None
        reject(request, people.approver)
        connection.close()

    slack.before = close
    post_due()
    assert list(buttons(slack.messages[0])) == ["See the run"]


@pytest.mark.parametrize(("error", "said"), [("not_in_channel", "not_in_channel"), ("ratelimited", "429")])
def test_what_slack_refuses_is_tried_again_and_a_deleted_message_is_let_be(slack, channel, people, error, said):
    request, slack.error = planned(people.author), error
    post_due()
    assert Message.objects.get(channel=channel).error == f"Slack answered {said}."
    slack.error = None
    with time_machine.travel(timezone.now() + timedelta(minutes=1)):
        post_due()
        slack.messages.pop()
        reject(request, people.approver)
        post_due()
    assert set(channel.messages.values_list("state", flat=True)) == {"sent"}


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [(f"slack://{TOKEN}/#billing", SECRET, "CHANNEL_ID"), (f"slack://{TOKEN}/C100", "", "signing secret")],
)
def test_a_channel_needs_a_token_an_id_and_a_secret(url, secret, cause):
    with pytest.raises(Invalid, match=cause) as error:
        set_target(Channel(kind="slack"), url, secret)
    assert TOKEN not in str(error.value)
