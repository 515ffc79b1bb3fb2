"""Approval requests, each person's decision on them, and the mailed links."""

from typing import Self

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from engine.models import Hold, HoldState, PolicyRule, StandingApproval
from engine.models.fields import JsonText

_HOURS = [MinValueValidator(1), MaxValueValidator(24 * 365)]


class Deadlines(models.Model):
    """A single row: how long a request waits for its people."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    remind_after_hours = models.PositiveIntegerField(default=24, validators=_HOURS)
    escalate_after_hours = models.PositiveIntegerField(default=48, validators=_HOURS)
    escalate_to = models.CharField(
        max_length=150, blank=True, help_text="The group that hears of a request left waiting. If empty, the admins."
    )
    expire_after_hours = models.PositiveIntegerField(
        default=72, validators=_HOURS, help_text="An expired request ends its run. Open requests keep their deadlines."
    )

    class Meta:
        verbose_name = verbose_name_plural = "request deadlines"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_set_of_deadlines")]

    def __str__(self) -> str:
        return "Request deadlines"

    @classmethod
    def get(cls) -> "Deadlines":
        return cls.objects.first() or cls()


class ApprovalRequest(models.Model):
    """A hold put to people. Its proposal is what approving with no terms signs: at first, all that is requested."""

    hold = models.OneToOneField(Hold, models.CASCADE, primary_key=True, related_name="request")
    digest = models.CharField(max_length=64, help_text="What a decider must name. It changes with the proposal.")
    terms = JsonText(default=dict, help_text="The terms of the proposal.")
    size = JsonText(help_text="What the proposal grants.")
    verdict = JsonText(help_text="What policy asks of those who sign the proposal.")
    grant_digest = models.CharField(max_length=64, blank=True, help_text="Names the proposal's set of items.")
    proposed_by = models.CharField(max_length=150, blank=True)

    expires_at = models.DateTimeField()
    remind_at = models.DateTimeField(null=True, blank=True)
    escalate_at = models.DateTimeField(null=True, blank=True)
    policy_changed = models.BooleanField(default=False, help_text="Its verdict has to be worked out again.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="When its next chore is due. Empty once closed.")

    class Meta:
        indexes = [models.Index(fields=["due_at"], condition=Q(due_at__isnull=False), name="request_due")]

    def __str__(self) -> str:
        return str(self.hold)

    @property
    def is_open(self) -> bool:
        return self.hold.state == HoldState.OPEN

    @property
    def quorum(self) -> int:
        return max(1, int(self.verdict["quorum"]))

    def schedule(self) -> None:
        self.due_at = min(moment for moment in (self.remind_at, self.escalate_at, self.expires_at) if moment)


class Delegations(models.QuerySet["Delegation"]):
    def pending(self) -> Self:
        """Keep those that are in force, or still to come."""
        return self.filter(ends_at__gt=timezone.now())

    def in_force(self) -> Self:
        return self.pending().filter(starts_at__lte=timezone.now())


class Delegation(models.Model):
    """For a period, a deputy may decide in an approver's place."""

    principal = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="delegations", verbose_name="approver"
    )
    deputy = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    starts_at = models.DateTimeField("from")
    ends_at = models.DateTimeField("until")

    objects = Delegations.as_manager()

    class Meta:
        ordering = ["-starts_at"]
        constraints = [models.CheckConstraint(condition=~Q(deputy=F("principal")), name="a_deputy_is_someone_else")]

    def __str__(self) -> str:
        return f"{self.deputy} for {self.principal}"


class Signature(models.Model):
    """One person's decision, and how we know that it was theirs. Append-only."""

    class Choice(models.TextChoices):
        APPROVE = "approve"
        REJECT = "reject"

    class Via(models.TextChoices):
        PAGE = "page"
        LINK = "link"
        API = "api", "API"
        ADMIN = "admin"
        SLACK = "slack"

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="%(class)ss")
    on_behalf_of = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="+", help_text="Set for a deputy."
    )
    decision = models.CharField(max_length=10, choices=Choice)
    digest = models.CharField(max_length=64, help_text="The proposal that it counts for.")
    comment = models.TextField(blank=True)
    via = models.CharField(max_length=10, choices=Via)
    proof = models.CharField(max_length=20, choices=PolicyRule.Proof)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.user}: {self.decision}"


class Decision(Signature):
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="decisions")
    seen_digest = models.CharField(max_length=64, help_text="The digest of what its maker saw.")
    terms = JsonText(default=dict)
    size = JsonText(null=True, blank=True, help_text="What an approval grants.")
    grant_digest = models.CharField(max_length=64, blank=True)


class StandingDecision(Signature):
    standing = models.ForeignKey(StandingApproval, models.CASCADE, related_name="decisions")


class Comment(models.Model):
    """A question or an answer on a request."""

    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="comments")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="+")
    text = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]


class Link(models.Model):
    """One person's link to one request. The token itself is only in their mail."""

    token_hash = models.CharField(max_length=64, primary_key=True)
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="links")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    address = models.EmailField(help_text="Where it was sent. It stops working if the user's address changes.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Link to {self.request_id}"
