"""Channels and the outbox. A message commits with the change that it reports, and is sent afterwards."""

import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from console.models.approvals import ApprovalRequest
from console.models.teams import Team
from engine.models import Run
from engine.models.fields import JsonText


class Channel(models.Model):
    """A place that many people read. Set its address and secret with `notifications.channels.set_target`."""

    class Kind(models.TextChoices):
        APPRISE = "apprise", "Chat, through Apprise"
        SLACK = "slack", "Slack, with buttons that decide"
        WEBHOOK = "webhook", "Signed webhook"

    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=10, choices=Kind)
    encrypted_url = models.TextField(editable=False)
    encrypted_secret = models.TextField(blank=True, editable=False)
    outcomes = models.BooleanField(default=True, help_text="Also tell it how requests and runs end.")
    team = models.ForeignKey(
        Team,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="channels",
        help_text="It hears of this team's runs alone. With no team, it hears of the runs that are everybody's.",
    )
    enabled = models.BooleanField(default=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Message(models.Model):
    class Kind(models.TextChoices):
        ASK = "ask"  # worded, and given its personal link, as it is sent
        DIGEST = "digest"  # an ask past its reader's limit: it goes out in one mail with the others
        COMMENT = "comment"  # a question or an answer; it too gets its personal link as it is sent
        NOTICE = "notice"
        PRIVATE = "private"  # its text is encrypted, and erased once it has gone

    ASKS = (Kind.ASK, Kind.DIGEST)

    class State(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        DROPPED = "dropped"  # no longer true, or no longer for this reader
        FAILED = "failed"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    kind = models.CharField(max_length=10, choices=Kind)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="+")
    address = models.EmailField(blank=True, help_text="For a reader who has no account.")
    channel = models.ForeignKey(Channel, models.CASCADE, null=True, blank=True, related_name="messages")
    request = models.ForeignKey(
        ApprovalRequest,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="messages",
        help_text="The message is dropped if this request closes first.",
    )
    run = models.ForeignKey(
        Run, models.CASCADE, null=True, blank=True, related_name="+", help_text="The run whose outcome it tells."
    )
    content = JsonText(default=dict)

    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now, help_text="When to try; while it is being sent, a lease's end.")
    claimed_at = models.DateTimeField(null=True, blank=True, help_text="When a try began, unless that try failed.")
    tries = models.PositiveIntegerField(default=0)
    error = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], condition=Q(state="waiting"), name="message_due"),
            models.Index(fields=["user", "claimed_at"], name="message_pace"),
            models.Index(fields=["-created_at"], name="message_newest"),
        ]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} for {self.user or self.channel or self.address}"
