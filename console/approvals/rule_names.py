"""Tell the engine what a policy rule may name, since people and saved workflows are the console's."""

from django.contrib.auth.models import Group
from django.dispatch import receiver

from console.models.accounts import User
from console.models.workflows import SavedWorkflow
from engine import api
from engine.actions.protocol import ActionClass
from engine.models import Connection, Runner
from engine.signals import names_wanted


@receiver(names_wanted)
def existing_names(**_: object) -> dict[str, list[str]]:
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
