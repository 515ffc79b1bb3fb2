"""Turn a runner's report, or its way of ending without one, into the outcome of its attempt."""

import os
from collections.abc import Iterable
from pathlib import Path

from engine.actions.secrets import hide
from engine.core.data import Json, printable
from engine.core.errors import Invalid
from engine.models import AttemptOutcome
from engine.worker.nodes.attempt_policy import Draw
from engine.worker.nodes.history import Ending
from engine.worker.nodes.landlock import NOT_STARTED
from engine.worker.nodes.supervisor import LOG_BYTES
from engine.workflow.reader import read_json
from engine.workflow.templates import as_text

REPORT_BYTES = 16 * 1024 * 1024
RATE_LIMITED_STATUS = 75
_NEVER_SECRET = ("HOME", "PATH", "LANG", "TMPDIR", "USER")
_ENDED_BY = {
    "time": "It ran past its time limit and was ended.",
    "lease": "Its worker went silent, so it was ended.",
    "signal": "It was ended by a signal.",
    "start": "Its program could not be started.",
}


def read_ending(report: Path, process: Json, variables: Iterable[str]) -> Ending:
    """Read how an attempt ended. A valid report counts however the process did, so finished work is not redone."""

    def shown(text: str, limit: int) -> str:
        for name in variables:
            text = text if name in _NEVER_SECRET else hide(text, os.environ.get(name, ""))
        return printable(text, limit)

    status = process.get("status")
    facts = {"exit_status": status, "log": shown(process.get("log", ""), 2 * LOG_BYTES)}
    try:
        said = _read(report)
    except Invalid as invalid:
        fault = shown(str(invalid), 500)
    else:
        if said["status"] == "done":
            return Ending(AttemptOutcome.SUCCEEDED, facts=facts | {"output": said.get("output")})
        reason = shown(as_text(said.get("reason") or "It gave no reason."), 2000)
        return Ending(AttemptOutcome.FAILED, Draw.BLOCKED, reason, facts)
    if status is None or process["ended_by"]:
        cause = _ENDED_BY.get(process.get("ended_by", ""), "It was lost with the process that watched it.")
        return Ending(AttemptOutcome.CRASHED, Draw.FAILURE, cause, facts)
    if status == 0:
        return Ending(AttemptOutcome.PROTOCOL_VIOLATION, Draw.VIOLATION, f"It exited with status 0. {fault}", facts)
    if status == RATE_LIMITED_STATUS:
        return Ending(AttemptOutcome.RATE_LIMITED, Draw.RATE_LIMIT, "It was rate limited.", facts)
    cause = f"It exited with status {status}." if status > 0 else f"It was killed by signal {-status}."
    cause += " A program could not be started." if status == NOT_STARTED else ""
    return Ending(AttemptOutcome.CRASHED, Draw.FAILURE, cause, facts)


def _read(report: Path) -> Json:
    if report.is_symlink() or not report.is_file():  # a link could point at what the runner may not read
        raise Invalid("It wrote no report.")
    try:
        with report.open("rb") as file:
            said = read_json(file.read(REPORT_BYTES + 1), "Its report", REPORT_BYTES)
    except OSError as error:
        raise Invalid(f"Its report cannot be read: {error.strerror}.") from None
    if not (isinstance(said, dict) and said.get("status") in ("done", "blocked")):
        raise Invalid('Its report is not an object whose status is "done" or "blocked".')
    return said
