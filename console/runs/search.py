"""Search across runs: a run by its id, and writes with the people who approved them."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet

from console.models.accounts import User
from console.teams.access import visible
from engine import api
from engine.actions.stripe.payments import Charge
from engine.core.data import Json
from engine.models import Effect, Hold, Pin, Run, RunState

_MOST_CHARGES = 1000
_WHOLE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Approval(NamedTuple):
    basis: str  # people, policy or standing
    by: list[str]
    at: datetime
    pin: int


class Found(NamedTuple):
    effect: Effect
    approval: Approval | None  # None for a write that was never sent


def find_runs(reader: User, text: str) -> QuerySet[Run]:
    """Find a run by its id, that id's first eight or more characters, a request's id, or an address with either."""
    ids = ids_starting(whole[0] if (whole := _WHOLE_ID.search(text.lower())) else text)
    if ids is None:
        return Run.objects.none()
    asking = Hold.objects.filter(pk__range=ids).values_list("run", flat=True)
    return visible(Run.objects.filter(Q(pk__range=ids) | Q(pk__in=list(asking))), reader).order_by("-created_at")


def find_writes(reader: User, *texts: str) -> QuerySet[Effect]:
    writes = api.find_writes(*texts).exclude(step__run__state=RunState.DRAFT)
    return visible(writes, reader).select_related("step__run").defer("step__output")


def find_writes_and_refunds(reader: User, text: str) -> QuerySet[Effect]:
    """Find writes, and the refunds of the charges among them: one with no customer has its payment as recipient."""
    charges = find_writes(reader, text).filter(action=Charge.id).order_by("-id").values_list("provider_id", flat=True)
    return find_writes(reader, text, *filter(None, charges[:_MOST_CHARGES]))


def with_approvals(effects: Iterable[Effect]) -> list[Found]:
    effects, pins = list(effects), dict[UUID, list[Json]]()
    for pin in Pin.objects.filter(run__in={effect.step.run_id for effect in effects if effect.sent_at}):
        pins.setdefault(pin.run_id, []).append(pin.document)
    return [Found(effect, _approval_of(effect, pins.get(effect.step.run_id, []))) for effect in effects]


def _approval_of(effect: Effect, pins: list[Json]) -> Approval | None:
    """Find the approval of an effect: the last pin before it was sent that changed its node's allowance."""
    found, allowance = None, None
    for pin in pins:
        at = datetime.fromisoformat(pin["issued_at"])
        if effect.sent_at is None or (found and at > effect.sent_at):
            break
        if (granted := pin["allowances"].get(effect.step.node)) != allowance:
            names = [approval["name"] for approval in pin["approvals"]]
            found, allowance = Approval(pin["basis"], names, at, pin["number"]), granted
    return found


def ids_starting(text: str) -> tuple[UUID, UUID] | None:
    """Return the range of the ids that start with this text, if it is eight or more of an id's digits."""
    start = text.strip().lower().replace("-", "")
    return (UUID(start.ljust(32, "0")), UUID(start.ljust(32, "f"))) if re.fullmatch("[0-9a-f]{8,32}", start) else None
