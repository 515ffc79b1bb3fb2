"""Answer a click on a button in Slack.

A click in the channel decides nothing. It gets the member a private message, whose button carries a ticket that
Planpin signed for them, and only that button acts. So an admin who knows the signing secret cannot click as another.
"""

import logging
from datetime import timedelta
from uuid import UUID

from django.core import signing
from django.db.models import QuerySet
from pydantic import AliasPath, BaseModel, Field

from console.accounts import slack as slack_accounts
from console.approvals.decide import COMMENT_LENGTH, check_decider, decide
from console.approvals.eligibility import signatures
from console.approvals.wording import headline, outcome_text
from console.config.addresses import address_of
from console.errors import Forbidden
from console.models.approvals import ApprovalRequest, Signature
from console.models.outbox import Channel
from console.models.slack import SlackAccount
from console.notifications.errors import Unreachable
from console.slack.blocks import FIELD, Card, button, link_button
from console.slack.client import REPLY_SECONDS, Slack
from console.slack.offers import PROOF, offer_of
from console.teams.access import visible
from engine.core.data import Json
from engine.core.errors import PlanpinError

log = logging.getLogger(__name__)

TICKET_LASTS = timedelta(minutes=15)
_ID = r"^[A-Z0-9]{1,50}$"


class Click(BaseModel):
    """What Planpin reads of Slack's `block_actions` payload."""

    action: str = Field(validation_alias=AliasPath("actions", 0, "action_id"))
    value: str = Field("", validation_alias=AliasPath("actions", 0, "value"))
    member: str = Field(validation_alias=AliasPath("user", "id"), pattern=_ID)
    workspace: str = Field(validation_alias=AliasPath("user", "team_id"), pattern=_ID)
    name: str = Field("", validation_alias=AliasPath("user", "username"))
    conversation: str = Field(validation_alias=AliasPath("container", "channel_id"), pattern=_ID)
    typed: str | None = Field(None, validation_alias=AliasPath("state", "values", FIELD, FIELD, "value"))
    response_url: str = ""


def answer(click: Click, channels: list[Channel]) -> None:
    """Answer a click. `channels` are those whose secret signed it. A button's value starts with its channel's id."""
    channel_id, _, value = click.value.partition(" ")
    channel = next((each for each in channels if str(each.pk) == channel_id), None)
    if channel is None:
        return  # a link's button, which has no value, or a channel that is now off
    slack = Slack(channel, REPLY_SECONDS)
    if click.action in Signature.Choice.values:
        slack.tell(click.conversation, click.member, _question(click, channel, value))
        return
    card = _outcome(click, value)
    try:
        slack.replace(click.response_url, card)
    except Unreachable as error:  # what was decided stands, and the channel's message will say so
        log.warning("A reply in Slack was lost: %s", error)


def _question(click: Click, channel: Channel, value: str) -> Card:
    """Build the private message that asks the member to confirm, or first to link their account."""
    request_id, _, digest = value.partition(" ")

    def ticket(**says: object) -> str:
        return f"{channel.pk} {signing.dumps(says, salt=_salt(click))}"

    account = _accounts(click).first()
    if account is None:
        card = Card.saying("Nothing is decided yet. First link this Slack account to your Planpin account.")
        get_code = link_button("Get a code", address_of("slack_account"))
        return card.ask("Your code", 100).offer(get_code, button("Link", "confirm", ticket(link=True), "primary"))
    try:
        request = _request(account, request_id)
        check_decider(request, account.user, digest)
    except PlanpinError as error:
        return Card.saying(str(error))
    confirmed = ticket(account=account.pk, request=request_id, digest=digest, decision=click.action)
    if click.action == Signature.Choice.REJECT:
        card = Card.saying(f"Reject, as {account.user}? {headline(request.hold)} ({request.hold.run.title}).")
        card.ask(f"Tell {request.hold.run.submitter} why", COMMENT_LENGTH, optional=True)
        return card.offer(button("Reject", "confirm", confirmed, "danger"))
    offer = offer_of(request)
    if not offer.text:
        return Card.saying(offer.note).offer(link_button("Open its page", address_of("request", request.pk)))
    card = Card.saying(f"{offer.text} ({request.hold.run.title}), as {account.user}?").say(offer.note)
    return card.ask("Comment", COMMENT_LENGTH, optional=True).offer(button(offer.text, "confirm", confirmed, "primary"))


def _outcome(click: Click, value: str) -> Card:
    """Do what the ticket says. The answer holds no ticket, because it goes to an address that the click names."""
    try:
        ticket = signing.loads(value, salt=_salt(click), max_age=TICKET_LASTS)
    except signing.BadSignature:
        return Card.saying("This button has expired, and nothing was done. Press the one in the channel again.")
    try:
        if ticket.get("link"):
            user = slack_accounts.link(click.typed or "", click.workspace, click.member, click.name)
            return Card.saying(f"You are linked to {user}. Nothing is decided yet: press the channel's button again.")
        return Card.saying(_decide(click, ticket))
    except PlanpinError as error:
        card, request_id = Card.saying(str(error)), ticket.get("request")
        return card.offer(link_button("Open its page", address_of("request", request_id))) if request_id else card


def _decide(click: Click, ticket: Json) -> str:
    account = _accounts(click).filter(pk=ticket["account"]).first()
    if account is None:
        raise Forbidden("This Slack account is no longer linked to Planpin. Nothing was decided.")
    request = _request(account, ticket["request"])
    decide(
        request.pk,
        by=account.user,
        decision=ticket["decision"],
        digest=ticket["digest"],
        comment=click.typed or "",
        via="slack",
        proof=PROOF,
    )
    request = _request(account, ticket["request"])
    if request.is_open:
        return f"You have signed. It has {len(signatures(request))} of {request.quorum} approvals."
    return outcome_text(request.hold) + "."


def _accounts(click: Click) -> QuerySet[SlackAccount]:
    return SlackAccount.objects.filter(workspace=click.workspace, member=click.member, user__is_active=True)


def _request(account: SlackAccount, request_id: str) -> ApprovalRequest:
    requests = visible(ApprovalRequest.objects.select_related("hold__run"), account.user)
    try:
        return requests.get(pk=UUID(request_id))
    except (ValueError, ApprovalRequest.DoesNotExist):
        raise Forbidden("This request is not yours to decide.") from None


def _salt(click: Click) -> str:
    """Return the salt that makes a ticket good only from the member who was shown it."""
    return f"slack ticket:{click.workspace}:{click.member}"
