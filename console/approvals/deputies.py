"""Name a deputy for a period, and end that. `eligibility` says what a deputy may then decide."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from console.approvals.wording import moment_text
from console.audit import trail
from console.config.addresses import address_of
from console.errors import Forbidden
from console.models.accounts import User
from console.models.approvals import Delegation
from console.notifications.notices import Notice, notify
from engine.core.errors import Conflict, Invalid, Problem

LONGEST = timedelta(days=366)


@transaction.atomic
def name(principal: User, deputy: User, starts_at: datetime, ends_at: datetime) -> Delegation:
    """Name a deputy. A period that has already begun starts now."""
    if not principal.has_role("approver"):
        raise Forbidden("Only people with the approver role may name a deputy.")
    starts_at = max(starts_at, timezone.now())
    if deputy == principal or not deputy.has_role("approver"):
        raise Invalid([Problem("deputy", "Choose another active person who has the approver role.")])
    if ends_at <= starts_at:
        raise Invalid([Problem("ends_at", "The end must be in the future, and after the start.")])
    if ends_at - starts_at > LONGEST:
        raise Invalid([Problem("ends_at", "A period lasts a year at most.")])
    User.objects.select_for_update(no_key=True).get(pk=principal.pk)  # so that two namings cannot overlap
    if other := principal.delegations.pending().filter(starts_at__lt=ends_at, ends_at__gt=starts_at).first():
        raise Invalid(f"{other.deputy} is already your deputy {_period(other)}. End that first, or choose other times.")
    delegation = principal.delegations.create(deputy=deputy, starts_at=starts_at, ends_at=ends_at)
    trail.record(principal.username, "deputy.named", str(delegation), period=_period(delegation))
    paragraphs = [f"You may decide in their place {_period(delegation)}. You sign with your own name."]
    notify(
        [deputy],
        Notice(f"{principal} has named you as their deputy", "", paragraphs, [], address_of("queue"), "See the queue"),
    )
    return delegation


@transaction.atomic
def end(delegation: Delegation, *, by: User) -> None:
    """End a delegation. What the deputy has already signed still counts."""
    if by not in (delegation.principal, delegation.deputy) and not by.has_role("admin"):
        raise Forbidden("Only the person who named a deputy, the deputy or an admin may end it.")
    if not Delegation.objects.pending().select_for_update().filter(pk=delegation.pk):
        raise Conflict("That period is already over.")
    delegation.ends_at = timezone.now()
    delegation.starts_at = min(delegation.starts_at, delegation.ends_at)
    delegation.save()
    trail.record(by.username, "deputy.ended", str(delegation))
    notice = Notice(f"{delegation.deputy} is no longer the deputy of {delegation.principal}", "", [f"{by} ended it."])
    notify({delegation.principal, delegation.deputy} - {by}, notice)


def _period(delegation: Delegation) -> str:
    return f"from {moment_text(delegation.starts_at)} until {moment_text(delegation.ends_at)}"
