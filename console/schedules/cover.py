"""Whether a schedule's next run will have to wait for a person. This informs; the engine decides at submission."""

from typing import NamedTuple

from django.utils import timezone

from console.authoring.saved import latest_document
from console.models.schedules import Schedule
from engine import api
from engine.data import data_digest
from engine.errors import Invalid
from engine.models import StandingApproval
from engine.workflow.parse import parse

State = StandingApproval.State


class Cover(NamedTuple):
    covered: bool
    why: str
    standing: StandingApproval | None = None


def cover_of(schedule: Schedule) -> Cover:
    try:
        digest = data_digest(parse(latest_document(schedule.workflow.name), latest_document).document)
    except Invalid:
        return Cover(False, "The workflow has mistakes, so no run can be submitted.")
    live = StandingApproval.objects.filter(state__in=[State.ACTIVE, State.REQUESTED], expires_at__gt=timezone.now())
    near = live.filter(workflow_digest=digest) | live.filter(workflow_name=schedule.workflow.name)
    covers = [_judge(standing, schedule, digest) for standing in near.order_by("-created_at")]
    return max(covers, key=lambda cover: cover.covered, default=Cover(False, "No standing approval covers it."))


def _judge(standing: StandingApproval, schedule: Schedule, digest: str) -> Cover:
    owner = schedule.owner.username
    if standing.workflow_digest != digest:
        return Cover(False, "Its standing approval is for another version of the workflow.", standing)
    if owner not in standing.document["submitters"]:
        return Cover(False, f"Its standing approval does not name {owner} as a submitter.", standing)
    if standing.state != State.ACTIVE:
        return Cover(False, "Its standing approval is not signed yet.", standing)
    if changes := api.standing_changes(standing):
        return Cover(False, " ".join(["Its standing approval no longer applies.", *changes]), standing)
    if schedule.next_at and standing.expires_at <= schedule.next_at:
        return Cover(False, "Its standing approval expires before the next run.", standing)
    return Cover(True, "A standing approval covers it. A run beyond its bounds still stops and asks.", standing)
