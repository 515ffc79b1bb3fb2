"""Send the messages that are due, from any number of processes.

A conditional update takes a message under a lease, and it is marked sent only afterwards. So a crash loses nothing;
one between the sending and the mark repeats a message, under the same id.
"""

import logging
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import F, Max, QuerySet
from django.utils import timezone

from console.delivery import channels
from console.delivery.mail import Mailer
from console.models.accounts import User
from console.models.outbox import Message
from console.notifications.errors import Undeliverable, Unreachable

log = logging.getLogger(__name__)
Kind, State = Message.Kind, Message.State

LEASE = timedelta(minutes=2)  # longer than the timeouts of one sending put together
ASKS_A_MINUTE = 20
MINUTE = timedelta(minutes=1)
DIGEST_GATHERS_FOR = timedelta(seconds=10)
LONGEST_WAIT_SECONDS = 300
MOST_TRIES = 300  # a day or so
KEPT_FOR = timedelta(days=30)
PASS_SECONDS = 2.0
BATCH = 200


def deliver_due() -> None:
    """Send due mail, for a few seconds beyond any sending that is slow to time out. Call it outside any transaction."""
    _forget_old()
    if settings.EMAIL_CONFIGURED:
        with Mailer() as mailer:
            _send_batch(_due().filter(channel=None), mailer.send)


def post_due() -> None:
    """Send due chat messages and webhooks. It is a job of its own, so that a channel that hangs delays no mail."""
    if not settings.PLANPIN_PRACTICE:
        for channel in set(_due().exclude(channel=None).values_list("channel", flat=True)[:BATCH]):
            _send_batch(_due().filter(channel=channel), channels.send)


def _due() -> QuerySet[Message]:
    return Message.objects.filter(state=State.WAITING, due_at__lte=timezone.now()).order_by("due_at")


def _send_batch(due: QuerySet[Message], send: Callable[[Sequence[Message]], bool]) -> None:
    """Send messages that all go through one server. `send` returns False if there was nothing left to say."""
    stop = time.monotonic() + PASS_SECONDS
    for message in due[:BATCH]:
        if time.monotonic() > stop:
            return
        if not (claimed := _claim(message)):
            continue
        finish = partial(_finish, claimed)
        try:
            finish(State.SENT if send(claimed) else State.DROPPED)
        except Undeliverable as error:
            finish(State.FAILED, str(error))
        except Unreachable as error:
            retry_at = _put_back(claimed, str(error))
            if error.for_all:  # the rest would each wait for the same timeout
                _postpone(due.filter(claimed_at=None), retry_at, str(error))
                return
        except Exception as error:
            log.exception("Message %s could not be sent", message.pk)
            _put_back(claimed, f"Planpin could not prepare it ({type(error).__name__}). See the log.")


@transaction.atomic
def _claim(seen: Message) -> list[Message]:
    """Claim the messages to send as one: none if another process has this one, several for a digest."""
    if seen.user_id and seen.kind in Message.ASKS:  # the reader's row keeps their limit exact
        User.objects.select_for_update(no_key=True).filter(pk=seen.user_id).first()
    now = timezone.now()
    mine = _due().filter(pk=seen.pk, kind=seen.kind)
    readers = Message.objects.filter(user=seen.user_id)
    if seen.kind == Kind.DIGEST:
        mine = _due().filter(user=seen.user_id, kind=Kind.DIGEST)
    elif seen.kind == Kind.ASK and readers.filter(kind=Kind.ASK, claimed_at__gt=now - MINUTE).count() >= ASKS_A_MINUTE:
        mine.update(kind=Kind.DIGEST, due_at=_next_digest(readers, now), claimed_at=None)
        return []
    ids = list(mine.select_for_update(skip_locked=True).values_list("pk", flat=True))
    claimed = Message.objects.filter(pk__in=ids)
    claimed.update(claimed_at=now, due_at=now + LEASE, tries=F("tries") + 1)
    return list(claimed.select_related("user", "channel").order_by("created_at"))


def _next_digest(readers: QuerySet[Message], now: datetime) -> datetime:
    digests = readers.filter(kind=Kind.DIGEST)
    if gathering := digests.filter(state=State.WAITING, claimed_at=None).first():
        return gathering.due_at
    last = digests.filter(claimed_at__gt=now - MINUTE).aggregate(at=Max("claimed_at"))["at"]
    return max(now + DIGEST_GATHERS_FOR, last + MINUTE if last else now)


@transaction.atomic
def _postpone(messages: QuerySet[Message], until: datetime, error: str) -> None:
    free = messages.select_for_update(skip_locked=True).values("pk")  # waiting could deadlock with a decision
    Message.objects.filter(pk__in=free).update(due_at=until, error=error)


def _forget_old() -> None:
    """Delete old messages, which are stale and hold names and comments. A request's stays for as long as it waits."""
    old = Message.objects.filter(created_at__lt=timezone.now() - KEPT_FOR)
    if ids := list(old.exclude(state=State.WAITING, request__isnull=False).values_list("pk", flat=True)[:BATCH]):
        Message.objects.filter(pk__in=ids).delete()


def _still_mine(claimed: Sequence[Message]) -> QuerySet[Message]:
    return Message.objects.filter(pk__in=[message.pk for message in claimed], claimed_at=claimed[0].claimed_at)


def _finish(claimed: Sequence[Message], state: str, error: str = "") -> None:
    first = claimed[0]
    if error:
        log.warning("Message %s was given up: %s", first.pk, error)
    erased = {"content": {"subject": first.content["subject"]}} if first.kind == Kind.PRIVATE else {}
    _still_mine(claimed).update(
        state=state, error=error, claimed_at=first.claimed_at if state == State.SENT else None, **erased
    )


def _put_back(claimed: Sequence[Message], error: str) -> datetime:
    tries = claimed[0].tries
    retry_at = timezone.now() + timedelta(seconds=min(2**tries, LONGEST_WAIT_SECONDS))
    if tries >= MOST_TRIES:
        _finish(claimed, State.FAILED, error)
    else:
        log.warning("Message %s waits for another try: %s", claimed[0].pk, error)
        _still_mine(claimed).update(due_at=retry_at, claimed_at=None, error=error)
    return retry_at
