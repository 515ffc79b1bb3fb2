"""Post requests in a Slack channel, and keep those messages up to date."""

from uuid import UUID

from console.approvals.summary import narrowed, request_notice
from console.approvals.wording import headline, noun_of, outcome_text, size_text
from console.config.addresses import address_of
from console.models.approvals import ApprovalRequest
from console.models.outbox import Channel, Message
from console.notifications.notices import Notice
from console.slack.blocks import Card, button, link_button
from console.slack.client import Slack
from console.slack.offers import offer_of
from console.teams.access import teams_of
from engine.models import HoldState

_OCCASIONS = {"request.opened": "opened", "request.changed": "changed"}


def send(channel: Channel, message: Message) -> None:
    slack, content = Slack(channel), message.content
    if "update" in content:
        _update(slack, channel, UUID(content["update"]))
    elif message.request:
        card = _card(channel, message.request.pk, _OCCASIONS.get(content["event"], "reminder"))
        conversation, ts = slack.post(card)
        channel.posts.create(request=message.request, conversation=conversation, ts=ts)
        if _card(channel, message.request.pk).blocks != card.blocks:  # it was decided while this was on its way
            _update(slack, channel, message.request.pk)
    else:
        notice = Notice(**content["notice"])
        card = Card.of(notice)
        slack.post(card.offer(link_button(notice.button or "Open", notice.url)) if notice.url else card)


def _update(slack: Slack, channel: Channel, request_id: UUID) -> None:
    """Update a request's messages, and look again afterwards, or a slow worker could leave an older state showing."""
    shown = None
    while (card := _card(channel, request_id)) != shown:
        for post in channel.posts.filter(request=request_id):
            slack.update(post.conversation, post.ts, card)
        shown = card


def _card(channel: Channel, request_id: UUID, occasion: str = "opened") -> Card:
    request = ApprovalRequest.objects.select_related("hold__run").get(pk=request_id)
    hold, page = request.hold, address_of("request", request.pk)
    if teams_of(hold.run) != ({channel.team} if channel.team else set()):
        return Card.saying("This request is no longer shown in this channel.").offer(link_button("Open its page", page))
    if not request.is_open:
        in_part = hold.state == HoldState.APPROVED and narrowed(request)
        heading = f"{hold.get_state_display()}: {size_text(request.size, noun_of(hold)) if in_part else headline(hold)}"
        facts = [("Workflow", hold.run.title), ("Asked by", hold.run.submitter)]
        card = Card.of(Notice(heading, heading, [outcome_text(hold) + "."], facts))
        return card.offer(link_button("See the run", address_of("run", hold.run_id)))
    offer, seen = offer_of(request), f"{channel.pk} {request.pk} {request.digest}"
    approve = [button(offer.text, "approve", seen, "primary")] if offer.text else []
    card = Card.of(request_notice(request, occasion, page)).say(offer.note)
    return card.offer(*approve, button("Reject", "reject", seen, "danger"), link_button("Open its page", page))
