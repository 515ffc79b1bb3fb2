"""Whether a standing approval would let a run start with nobody asked."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from console.models.accounts import User
from console.teams.access import usable
from engine import api
from engine.core.data import data_digest
from engine.models import Run, StandingApproval
from engine.planning.plan import Plan
from engine.workflow.nodes import Workflow

State = StandingApproval.State
_COVERED = "A standing approval covers it. A run that turns out larger, or has repeats, still stops and asks."


class Cover(NamedTuple):
    covered: bool
    why: str
    standing: StandingApproval | None = None


def cover_of(
    workflow: Workflow, name: str, plan: Callable[[], Plan], submitter: User, starts_at: datetime | None = None
) -> Cover:
    """Ask the engine about a run with this plan, made only if needed. `name` also finds other versions' approvals."""
    digest, now = data_digest(workflow.document), timezone.now()
    run = Run(submitter=submitter.username, workflow_name=name, saved=bool(name), workflow_digest=digest)
    live = StandingApproval.objects.filter(state__in=[State.ACTIVE, State.REQUESTED], expires_at__gt=now)
    near = live.filter(Q(workflow_digest=digest) | Q(workflow_name=name)).order_by("-created_at")
    covers = []
    for standing in usable(near, submitter):
        why_not = api.why_not_covered(standing, run, plan(), starts_at or now)
        covers.append(Cover(not why_not, why_not or _COVERED, standing))
    return max(covers, key=lambda cover: cover.covered, default=Cover(False, "No standing approval covers it."))
