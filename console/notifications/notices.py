"""Put messages in the outbox. Call these inside the transaction that makes the news true."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.models.outbox import Channel, Message
from console.teams.access import Teams
from engine import api
from engine.core.data import Json, printable
from engine.models import Run

_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
_INERT = str.maketrans({"<": "‹", ">": "›", "[": "(", "]": ")", "@": "＠"})


@dataclass(frozen=True)
class Notice:
    """One piece of news, from which text mail, HTML mail and chat are all drawn. Every part is plain text."""

    subject: str
    heading: str = ""
    paragraphs: list[str] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    url: str = ""
    button: str = ""
    flags: list[str] = field(default_factory=list)  # what to check, the gravest first


def inert(text: str) -> str:
    """Replace the characters that chat services read as mentions and as links with a label."""
    return text.translate(_INERT)


def notify(
    people: Iterable[User], notice: Notice, *, while_open: ApprovalRequest | None = None, run: Run | None = None
) -> None:
    Message.objects.bulk_create(
        Message(kind=Message.Kind.NOTICE, user=person, request=while_open, run=run, content=asdict(notice))
        for person in people
        if person.email
    )


def queue_mail(address: str, subject: str, text: str) -> None:
    """Queue plain mail to any address. Its text may hold a secret, such as an invitation: no admin can read it."""
    Message.objects.create(
        kind=Message.Kind.PRIVATE, address=address, content={"subject": subject, "text": api.encrypt_secret(text)}
    )


def ask(people: Iterable[User], request: ApprovalRequest, occasion: str) -> None:
    """Queue a mail that asks each to decide. It is worded when sent, so one still waiting serves this occasion too."""
    waiting = request.messages.filter(kind__in=Message.ASKS, state=Message.State.WAITING, claimed_at=None)
    already = set(waiting.values_list("user", flat=True))
    Message.objects.bulk_create(
        Message(kind=Message.Kind.ASK, user=person, request=request, content={"occasion": occasion})
        for person in people
        if person.email and person.pk not in already
    )


def announce(
    event: str,
    notice: Notice,
    data: Json,
    teams: Teams,
    *,
    outcome: bool = False,
    while_open: ApprovalRequest | None = None,
    run: Run | None = None,
) -> None:
    """Tell the channels of the team whose news it is. Many people read them, so its address must need signing in."""
    if len(teams) > 1 or None in teams:
        return  # no one team may see it
    channels = Channel.objects.filter(enabled=True, outcomes=True) if outcome else Channel.objects.filter(enabled=True)
    content = {"event": event, "notice": asdict(notice), "data": data}
    Message.objects.bulk_create(
        Message(kind=Message.Kind.NOTICE, channel=channel, request=while_open, run=run, content=content)
        for channel in channels.filter(team=next(iter(teams), None))
    )


def one_line(text: str, limit: int = 1000) -> str:
    """Strip control characters, so that users' text can start no header, forge no line and reverse no figure."""
    return printable(_CONTROLS.sub(" ", text).strip(), limit)


def flatten(notice: Notice) -> Notice:
    return replace(
        notice,
        subject=one_line(notice.subject, 200),
        heading=one_line(notice.heading or notice.subject),
        paragraphs=[one_line(paragraph, 4000) for paragraph in notice.paragraphs],
        flags=[one_line(flag) for flag in notice.flags],
        facts=[(one_line(label), one_line(value)) for label, value in notice.facts],
    )
