"""Remind of, escalate and expire open requests, and apply policy changes. Each step rereads under the lock."""

import logging
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from console.approvals import notify
from console.approvals.decide import lock_request
from console.models.approvals import ApprovalRequest
from engine import api
from engine.core.data import Json
from engine.core.errors import Conflict, Invalid
from engine.models import HoldKind

log = logging.getLogger(__name__)

BATCH = 50
AFTER_AN_ERROR = timedelta(minutes=1)


def run_due() -> None:
    due = ApprovalRequest.objects.filter(due_at__lte=timezone.now())
    for request in due.select_related("hold__run").order_by("due_at")[:BATCH]:
        try:
            _process(request)
        except Exception:
            # One request that cannot be attended to must not keep the others from expiring.
            log.exception("Request %s could not be attended to", request.pk)
            due.filter(pk=request.pk).update(due_at=timezone.now() + AFTER_AN_ERROR)


def _process(seen: ApprovalRequest) -> None:
    verdict = _verdict_now(seen) if seen.policy_changed else None
    with transaction.atomic():
        request, now = lock_request(seen), timezone.now()
        if not request.is_open or request.due_at != seen.due_at:
            return
        if now >= request.expires_at:
            api.expire(request.hold)
            return
        if request.policy_changed:
            notify.ask_newly_needed(request, verdict if verdict and request.digest == seen.digest else request.verdict)
        request.policy_changed = False
        if request.escalate_at and now >= request.escalate_at:
            request.escalate_at = None
            notify.escalate(request)
        if request.remind_at and now >= request.remind_at:
            request.remind_at = None
            notify.ask(request, "reminder")
        request.schedule()
        request.save()


def _verdict_now(request: ApprovalRequest) -> Json | None:
    terms = api.Terms.from_json(request.terms)
    if request.hold.kind == HoldKind.UNKNOWN_OUTCOME:  # a preview needs outcomes, and any give the same verdict
        terms = api.Terms(outcomes=dict.fromkeys(request.hold.doubts, api.Word("unsent")))
    try:
        return api.preview(request.hold, terms).verdict.to_json()
    except (Invalid, Conflict):
        return None  # it cannot be granted as it stands, so a decider's own terms will set the verdict
