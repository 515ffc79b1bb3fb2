"""Who is who in Slack, and the messages there that show a request."""

from django.conf import settings
from django.db import models

from console.models.approvals import ApprovalRequest
from console.models.outbox import Channel


class SlackAccount(models.Model):
    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    workspace = models.CharField(max_length=50)
    member = models.CharField(max_length=50)
    name = models.CharField(max_length=100, help_text="Its name in Slack when it was linked.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workspace", "member"], name="one_person_for_a_slack_account")]


class SlackCode(models.Model):
    """The hash of a code that a person was shown while signed in. Entering it in Slack links the two accounts."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    code_hash = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


class SlackPost(models.Model):
    """A message that shows a request, and is kept up to date until the request closes."""

    channel = models.ForeignKey(Channel, models.CASCADE, related_name="posts")
    request = models.ForeignKey(ApprovalRequest, models.CASCADE, related_name="slack_posts")
    conversation = models.CharField(max_length=50)
    ts = models.CharField(max_length=50, help_text="Slack's id for the message.")
