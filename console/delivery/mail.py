"""Turn outbox rows into mail, and hand it to the mail server."""

import contextlib
import smtplib
from collections.abc import Sequence
from typing import Self
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMultiAlternatives, get_connection
from django.core.mail.backends.base import BaseEmailBackend
from django.template.loader import render_to_string

from console.approvals.comments import may_comment
from console.approvals.eligibility import yet_to_sign
from console.approvals.links import make_link
from console.approvals.summary import comment_notice, request_notice
from console.config.addresses import address_of
from console.config.logs import redact
from console.models.accounts import User
from console.models.approvals import ApprovalRequest
from console.models.outbox import Message
from console.notifications.errors import TIMEOUT_SECONDS, Undeliverable, Unreachable
from console.notifications.notices import Notice, flatten, one_line
from console.teams.access import may_see, visible
from engine import api
from engine.core.data import Json
from engine.models import HoldState

DIGEST_LISTS = 50


class Mailer:
    """One connection, opened for the first mail and kept for the rest of the pass."""

    def __init__(self) -> None:
        self._connection: BaseEmailBackend | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def send(self, messages: Sequence[Message]) -> bool:
        try:
            connection = self._open()  # first, so that no link is made for mail that cannot leave
            letter = compose(messages)
            return bool(letter and connection.send_messages([letter]))
        except smtplib.SMTPRecipientsRefused as error:
            raise _refusal(*next(iter(error.recipients.values()))) from None
        except smtplib.SMTPDataError as error:
            raise _refusal(error.smtp_code, error.smtp_error) from None
        except OSError as error:
            self._close()
            raise Unreachable(f"The mail server cannot be used: {one_line(str(error), 200)}") from None

    def _open(self) -> BaseEmailBackend:
        if self._connection is None:
            self._connection = get_connection(timeout=TIMEOUT_SECONDS)
            self._connection.open()
        return self._connection

    def _close(self) -> None:
        if self._connection is not None:
            with contextlib.suppress(OSError):
                self._connection.close()
            self._connection = None


def _refusal(code: int, answer: bytes | str) -> Exception:
    said = answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    # A spam filter may quote the letter's link, and admins read this text.
    cause = f"The mail server answered {code}: {one_line(redact(said), 200)}"
    return Undeliverable(cause) if code >= 500 else Unreachable(cause, for_all=False)


def compose(messages: Sequence[Message]) -> EmailMultiAlternatives | None:
    """Build the mail for one message or one digest. None if it is no longer true or no longer for this reader."""
    first = messages[0]
    if first.kind == Message.Kind.PRIVATE:
        return _letter(first, first.address, first.content["subject"], api.decrypt_secret(first.content["text"]))
    reader = first.user
    if reader is None or not reader.is_active or not reader.email:
        return None
    requests = ApprovalRequest.objects.filter(
        pk__in=[message.request_id for message in messages], hold__state=HoldState.OPEN
    )
    if first.kind == Message.Kind.NOTICE:
        if (first.request_id and not visible(requests, reader).exists()) or (
            first.run and not may_see(reader, first.run)
        ):
            return None
        notice = flatten(Notice(**first.content))
        return _rendered(first, reader, notice.subject, "notice", {"notice": notice})

    if first.kind == Message.Kind.COMMENT:
        request = visible(requests, reader).first()
        return _comment(first, reader, request) if request and may_comment(request, reader) else None

    ordered = requests.select_related("hold__run").order_by("hold__opened_at")
    theirs = [request for request in ordered if yet_to_sign(request).filter(pk=reader.pk).exists()]
    asks = [_ask(request, reader, first.content["occasion"]) for request in theirs[:DIGEST_LISTS]]
    if len(asks) > 1:
        subject = f"{len(theirs):,} more requests need your approval"
        context = {"heading": subject, "asks": asks, "more": len(theirs) - len(asks), "queue": address_of("queue")}
        return _rendered(first, reader, subject, "digest", context)
    return _rendered(first, reader, asks[0].subject, "notice", {"notice": asks[0], "personal": True}) if asks else None


def _ask(request: ApprovalRequest, reader: User, occasion: str) -> Notice:
    return flatten(request_notice(request, occasion, make_link(request, reader)))


def _comment(message: Message, reader: User, request: ApprovalRequest) -> EmailMultiAlternatives:
    comment = request.comments.get(pk=message.content["comment"])
    notice = flatten(comment_notice(comment, make_link(request, reader) + "#questions"))
    quoted = [one_line(line, 4000) for line in comment.text.splitlines()]
    return _rendered(message, reader, notice.subject, "notice", {"notice": notice, "quoted": quoted, "personal": True})


def _rendered(message: Message, reader: User, subject: str, template: str, context: Json) -> EmailMultiAlternatives:
    letter = _letter(message, reader.email, subject, render_to_string(f"mail/{template}.txt", context))
    letter.attach_alternative(render_to_string(f"mail/{template}.html", context), "text/html")
    return letter


def _letter(message: Message, address: str, subject: str, text: str) -> EmailMultiAlternatives:
    if not address or address != one_line(address):
        raise Undeliverable("Its address is not a valid e-mail address.")
    headers = {
        "Message-ID": f"<{message.pk.hex}@{urlsplit(settings.PLANPIN_URL).hostname}>",
        "Auto-Submitted": "auto-generated",  # an out-of-office reply would quote the personal link
    }
    return EmailMultiAlternatives(one_line(subject, 200), text, to=[address], headers=headers)
