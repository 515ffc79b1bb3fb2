"""Find the reasons why a group cannot be removed."""

from django.contrib.auth.models import Group

from console.models.approvals import Deadlines
from engine.models import PolicyRule


def reasons_to_keep_group(group: Group) -> list[str]:
    reasons = [f'The rule "{rule}" asks for this group.' for rule in PolicyRule.objects.filter(group=group.name)]
    if Deadlines.get().escalate_to == group.name:
        reasons.append("Requests that are left waiting go to this group.")
    return reasons
