"""Checks on runners and custom actions that the command line, the admin panel and `apply` share."""

import os
import shutil
from pathlib import Path

from engine.core.errors import Invalid, Problem
from engine.models import CustomAction


def full_command(command: list[str], folder: Path) -> list[str]:
    """Give a command's program its full path, since a worker has a folder and a PATH of its own."""
    name, *arguments = command
    program = shutil.which(folder.absolute() / name if os.path.dirname(name) else name)
    if program is None:
        raise Invalid([Problem("command", f'There is no program "{name}" that this user can run.')])
    return [os.path.abspath(program), *arguments]


def reasons_to_keep_action(action: CustomAction) -> list[str]:
    others = CustomAction.objects.exclude(pk=action.pk)
    undone = [other for other in others if (other.definition.get("undo") or {}).get("action") == action.action_id]
    return [f"It is the undo of {other}." for other in undone]
