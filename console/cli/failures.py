"""What a command says when it fails, and with which exit status."""

import re
import sqlite3

from engine.core.errors import Invalid, PlanpinError

FAILED, WRONG_CALL = 1, 2

# Errors quote users' files, and a terminal obeys the control characters in them.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    return CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def explain(error: Exception) -> tuple[int, str]:
    text = str(error) if isinstance(error, PlanpinError) else _explain_foreign(error)
    return WRONG_CALL if isinstance(error, Invalid) else FAILED, harmless(text)


def _explain_foreign(error: Exception) -> str:
    from django.db import Error as DatabaseError

    from console.config.logs import redact

    cause = redact(str(error).strip().partition("\n")[0])
    if isinstance(error, DatabaseError | sqlite3.Error):
        return f"The database cannot be used: {cause}\nRun `planpin doctor` to see what to mend."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"Unexpected {type(error).__name__}: {cause}\nSet PLANPIN_TRACEBACK=1 to see where it happened."
