"""Queue an update of a request's messages in Slack, in the transaction that changes the request."""

from django.db.models.signals import post_save
from django.dispatch import receiver

from console.models.approvals import ApprovalRequest
from console.models.outbox import Channel, Message
from console.models.slack import SlackPost
from engine.models import Run
from engine.signals import run_erased


@receiver(post_save, sender=ApprovalRequest)
def update_posts(instance: ApprovalRequest, created: bool, **_: object) -> None:
    """Queue an update when a request is saved: at each approval, at each change of policy and when it closes."""
    if created:
        return
    for channel in Channel.objects.filter(kind=Channel.Kind.SLACK, enabled=True):
        # A message that is being sent has no post yet.
        if channel.posts.filter(request=instance).exists() or channel.messages.filter(request=instance).exists():
            content = {"update": str(instance.pk)}
            channel.messages.create(kind=Message.Kind.NOTICE, run=instance.hold.run, content=content)


@receiver(run_erased)
def forget_posts(run: Run, **_: object) -> None:
    SlackPost.objects.filter(request__hold__run=run).delete()
