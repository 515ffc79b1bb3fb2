"""How the installation stands. The status page, the metrics and the doctor all read it here."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.conf import settings
from django.db.models import Count, Min, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from console.models.accounts import User
from console.models.outbox import Message
from console.teams.access import M, visible
from engine.models import Effect, EffectState, Hold, HoldKind, HoldState, Installation, Run, RunState, Worker
from engine.models.runs import ENDED


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(alive_until__gt=timezone.now()).order_by("name")


def writes_stopped() -> bool:
    return Installation.objects.filter(halted=True).exists()


def unknown_effects() -> QuerySet[Effect]:
    return Effect.objects.filter(state=EffectState.UNKNOWN)


def messages(state: Message.State) -> QuerySet[Message]:
    return Message.objects.filter(state=state)


@dataclass(frozen=True)
class State:
    workers: list[Worker]
    writes_stopped: bool
    runs: dict[str, int]  # unfinished ones, by state
    oldest_due_at: datetime | None  # of the runs that a worker should have picked up by now
    holds: dict[str, int]  # open ones, by kind
    oldest_hold_at: datetime | None
    unknown_effects: int
    messages_waiting: int
    messages_failed: int
    oldest_message_at: datetime | None

    @classmethod
    def read(cls, reader: User | None = None) -> "State":
        """Read the state. With a reader, runs and their parts are counted only as far as they may see them."""

        def seen(rows: QuerySet[M]) -> QuerySet[M]:
            return visible(rows, reader) if reader else rows

        unfinished = [state for state in RunState.values if state not in ENDED and state != RunState.DRAFT]
        runs = dict(seen(Run.objects.filter(state__in=unfinished)).values_list("state").annotate(Count("id")))
        open_holds = seen(Hold.objects.filter(state=HoldState.OPEN))
        holds = dict(open_holds.values_list("kind").annotate(Count("id")))
        waiting = messages(Message.State.WAITING).aggregate(count=Count("id"), oldest=Min("created_at"))
        return cls(
            workers=list(live_workers()),
            writes_stopped=writes_stopped(),
            runs={state: runs.get(state, 0) for state in unfinished},
            oldest_due_at=Run.objects.filter(due_at__lte=timezone.now()).aggregate(at=Min("due_at"))["at"],
            holds={kind: holds.get(kind, 0) for kind in HoldKind.values},
            oldest_hold_at=open_holds.aggregate(at=Min("opened_at"))["at"],
            unknown_effects=seen(unknown_effects()).count(),
            messages_waiting=waiting["count"],
            messages_failed=messages(Message.State.FAILED).count(),
            oldest_message_at=waiting["oldest"],
        )


def notices(request: HttpRequest) -> dict[str, Any]:
    """Give every template the notices about the installation, lazily: a page that shows none makes no query."""
    return {
        "practice": settings.PLANPIN_PRACTICE,
        "email_configured": settings.EMAIL_CONFIGURED,
        "no_worker": lambda: not live_workers().exists(),
        "writes_stopped": writes_stopped,
    }
