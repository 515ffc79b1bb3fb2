"""Store a request, and the mail about it, in the transaction that opens or closes its hold."""

from datetime import timedelta

from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models.signals import m2m_changed, post_delete, post_save
from django.dispatch import receiver
from django.utils import timezone

from console.approvals import notify
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Comment, Deadlines, Decision, Delegation, Link
from console.models.outbox import Message
from console.models.teams import Ownership, Team
from console.models.workflows import SavedWorkflow
from engine import api
from engine.actions.protocol import ActionClass
from engine.models import Budget, Connection, Hold, Installation, PolicyRule, Run, Runner
from engine.signals import hold_closed, hold_opened, names_wanted, run_ended, run_erased


@receiver(hold_opened)
def open_request(hold: Hold, **_: object) -> None:
    deadlines = Deadlines.get()
    request = ApprovalRequest(
        hold=hold,
        digest=hold.digest,
        size=hold.document["requested"],
        verdict=hold.document["verdict"],
        remind_at=hold.opened_at + timedelta(hours=deadlines.remind_after_hours),
        escalate_at=hold.opened_at + timedelta(hours=deadlines.escalate_after_hours),
        expires_at=hold.opened_at + timedelta(hours=deadlines.expire_after_hours),
    )
    request.schedule()
    request.save(force_insert=True)
    notify.ask(request, "opened")


@receiver(hold_closed)
def close_request(hold: Hold, **_: object) -> None:
    request = ApprovalRequest.objects.get(pk=hold.pk)
    request.hold, request.due_at = hold, None
    request.save(update_fields=["due_at"])
    request.messages.filter(state=Message.State.WAITING, claimed_at=None).update(state=Message.State.DROPPED)
    notify.request_closed(request)


@receiver(run_ended)
def notify_run_ended(run: Run, **_: object) -> None:
    notify.run_ended(run)


@receiver(run_erased)
def erase_run(run: Run, **_: object) -> None:
    """Erase a run's comments, the mail that quotes them and the links that show them. Who decided what stays."""
    requests = ApprovalRequest.objects.filter(hold__run=run)
    Decision.objects.filter(request__in=requests).update(comment="")
    Comment.objects.filter(request__in=requests).delete()
    Link.objects.filter(request__in=requests).delete()
    Message.objects.filter(request__in=requests).delete()
    Message.objects.filter(run=run).delete()


@receiver([post_save, post_delete], sender=PolicyRule)
@receiver(m2m_changed, sender=User.groups.through)
@receiver(m2m_changed, sender=Team.members.through)
@receiver([post_save, post_delete], sender=Ownership)
@receiver(post_save, sender=Delegation)
def note_policy_change(**_: object) -> None:
    """Mark open requests for review, so that who is shown and asked follows the policy that a decision will meet."""
    ApprovalRequest.objects.filter(due_at__isnull=False).update(policy_changed=True, due_at=timezone.now())


@receiver([post_save, post_delete], sender=Budget)
def note_budget_change(**_: object) -> None:
    """Wake held runs after the commit, since a run is locked before its budgets. If that is lost, they look hourly."""
    transaction.on_commit(api.wake_budget_holds, robust=True)


@receiver(post_save, sender=User)
@receiver(post_save, sender=Installation)
def note_new_deciders(update_fields: frozenset[str] | None, **_: object) -> None:
    if update_fields is None or update_fields & {"is_approver", "is_active", "solo"}:
        note_policy_change()


@receiver(names_wanted)
def existing_names(**_: object) -> dict[str, list[str]]:
    """Tell the engine what a policy rule may name, since people and saved workflows are the console's."""
    classes = {action.id: action.action_class.value for action in api.catalog().actions()}
    classes |= {f"runner.{runner.name}": runner.action_class for runner in Runner.objects.all()}
    return {
        "connections": list(Connection.objects.values_list("name", flat=True)),
        "actions": list(classes),
        "irreversible_actions": [action for action, kind in classes.items() if kind == ActionClass.IRREVERSIBLE],
        "workflows": list(SavedWorkflow.objects.values_list("name", flat=True)),
        "users": list(User.objects.values_list("username", flat=True)),
        "groups": list(Group.objects.values_list("name", flat=True)),
    }
