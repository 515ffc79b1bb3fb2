"""Whether a standing approval would let a run start with nobody asked. This informs; the engine decides."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from console.models.accounts import User
from console.teams.access import usable
from engine import api
from engine.core.data import data_digest
from engine.models import StandingApproval
from engine.workflow.nodes import Workflow

State = StandingApproval.State


class Cover(NamedTuple):
    covered: bool
    why: str
    standing: StandingApproval | None = None


def cover_of(workflow: Workflow, name: str, submitter: User, starts_at: datetime | None = None) -> Cover:
    """`name` finds the standing approvals of other versions, to say why they do not apply."""
    digest = data_digest(workflow.document)
    live = StandingApproval.objects.filter(state__in=[State.ACTIVE, State.REQUESTED], expires_at__gt=timezone.now())
    near = live.filter(Q(workflow_digest=digest) | Q(workflow_name=name)).order_by("-created_at")
    near = usable(near, submitter)
    covers = [_cover_by(standing, digest, submitter.username, starts_at) for standing in near]
    return max(covers, key=lambda cover: cover.covered, default=Cover(False, "No standing approval covers it."))


def _cover_by(standing: StandingApproval, digest: str, submitter: str, starts_at: datetime | None) -> Cover:
    if standing.workflow_digest != digest:
        return Cover(False, "Its standing approval is for another version of the workflow.", standing)
    if submitter not in standing.document["submitters"]:
        return Cover(False, f"Its standing approval does not name {submitter} as a submitter.", standing)
    if standing.state != State.ACTIVE:
        return Cover(False, "Its standing approval is not signed yet.", standing)
    if changes := api.standing_changes(standing):
        return Cover(False, " ".join(["Its standing approval no longer applies.", *changes]), standing)
    if starts_at and standing.expires_at <= starts_at:
        return Cover(False, "Its standing approval expires before the next run.", standing)
    return Cover(True, "A standing approval covers it. A run beyond its bounds still stops and asks.", standing)
