"""What time and changes of policy do to open requests. Safe in many processes: each step rereads under the lock."""

import logging
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from console.approvals import telling
from console.approvals.decide import lock_request
from console.approvals.eligibility import deciders
from console.models.approvals import ApprovalRequest
from console.notifications import notices
from engine import api
from engine.data import Json
from engine.errors import Conflict, Invalid

log = logging.getLogger(__name__)

BATCH = 50
AFTER_AN_ERROR = timedelta(minutes=1)


def run_due() -> None:
    due = ApprovalRequest.objects.filter(due_at__lte=timezone.now())
    for request in due.select_related("hold__run").order_by("due_at")[:BATCH]:
        try:
            _attend(request)
        except Exception:
            # One request that cannot be attended to must not keep the others from expiring.
            log.exception("Request %s could not be attended to", request.pk)
            due.filter(pk=request.pk).update(due_at=timezone.now() + AFTER_AN_ERROR)


def _attend(seen: ApprovalRequest) -> None:
    verdict = _verdict_now(seen) if seen.policy_changed else None
    with transaction.atomic():
        request, now = lock_request(seen), timezone.now()
        if not request.is_open or request.due_at != seen.due_at:
            return
        if now >= request.expires_at:
            api.expire(request.hold)
            return
        if verdict and request.digest == seen.digest:
            asked = list(deciders(request).values_list("pk", flat=True))
            request.verdict = verdict
            notices.ask(deciders(request).exclude(pk__in=asked), request, "opened")
        request.policy_changed = False
        if request.escalate_at and now >= request.escalate_at:
            request.escalate_at = None
            telling.escalate(request)
        if request.remind_at and now >= request.remind_at:
            request.remind_at = None
            telling.ask(request, "reminder")
        request.schedule()
        request.save()


def _verdict_now(request: ApprovalRequest) -> Json | None:
    try:
        return api.preview(request.hold, api.Terms.from_json(request.terms)).verdict.to_json()
    except (Invalid, Conflict):
        return None  # it cannot be granted as it stands, so a decider's own terms will set the verdict
