"""What the next attempt is told about the earlier ones."""

from collections.abc import Sequence

from engine.worker.nodes.attempt_policy import Draw, Past

HOW_TO_REPORT = (
    'Before you exit, write {"status": "done", "output": ...} or {"status": "blocked", "reason": "..."} '
    "to the file named in $PLANPIN_REPORT. If the work is already done, do not do it again: only report it."
)


def guidance(history: Sequence[Past], unblocked_after: int = 0, comment: str = "") -> str | None:
    """Write the next attempt's guidance. A comment or a judge's reason stands until replaced; a setback, once."""
    told = [comment] if comment else []
    if reasons := [past.error for past in history if past.draw == Draw.REJECTION]:
        told.append(f"A judge rejected an earlier output: {reasons[-1]}")
    setbacks = [past for past in history[unblocked_after if comment else 0 :] if past.draw != Draw.RATE_LIMIT]
    if setbacks and setbacks[-1].draw == Draw.VIOLATION:
        told.append(f"The last attempt broke the protocol. {setbacks[-1].error} {HOW_TO_REPORT}")
    elif setbacks and setbacks[-1].draw == Draw.FAILURE:
        told.append(f"The last attempt did not finish. {setbacks[-1].error}")
    return "\n\n".join(told) or None
