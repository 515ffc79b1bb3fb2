"""List the commands that a run allows now. Each answer is the one that the command itself would give."""

from engine.admission.undo import why_not_undo
from engine.commands.cancel import why_not_cancel
from engine.commands.pause import why_not_pause, why_not_resume
from engine.commands.reconcile import why_not_reconcile
from engine.commands.retry import why_not_retry
from engine.models import Run

COMMANDS = {
    "cancel": why_not_cancel,
    "pause": why_not_pause,
    "resume": why_not_resume,
    "retry": why_not_retry,
    "undo": why_not_undo,
    "reconcile": why_not_reconcile,
}


def available_commands(run: Run) -> list[str]:
    return [name for name, why_not in COMMANDS.items() if not why_not(run)]
