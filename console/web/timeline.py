"""A run's events in words: who decided what, and why."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from console.approvals.decision_words import decision_text
from console.approvals.request_summary import KIND_TITLES
from console.approvals.wording import count_text, headline
from console.models.approvals import Decision
from engine.core.data import printable
from engine.models import Event, Hold, HoldState, Run
from engine.planning.wording import ITEMS

LATEST = 60
ASKED = {"cancel": "cancelled", "pause": "paused", "resume": "resumed", "retry": "retried the failures of"}


class Entry(NamedTuple):
    number: int
    at: datetime
    text: str
    quote: str = ""
    tone: str = "neutral"
    hold: str = ""


def timeline_of(run: Run) -> list[Entry]:
    """List a run's events in words, the newest first."""
    events = run.events.exclude(kind="effects.moved").order_by("-number")[:LATEST]
    named = {event.data["hold"] for event in events if "hold" in event.data}
    holds = {str(hold.pk): hold for hold in run.holds.filter(pk__in=named)}
    decisions: dict[tuple[str, str], list[Decision]] = defaultdict(list)
    for made in Decision.objects.filter(request__in=named).select_related("user"):
        decisions[str(made.request_id), made.user.username].append(made)
    entries = (_entry(event, holds, decisions) for event in events)
    return [entry for entry in entries if entry]


def _entry(
    event: Event, holds: Mapping[str, Hold], decisions: Mapping[tuple[str, str], list[Decision]]
) -> Entry | None:
    data = event.data
    hold, by, node = holds.get(data.get("hold", "")), data.get("by"), data.get("node")

    def entry(text: str, quote: str = "", tone: str = "neutral") -> Entry:
        return Entry(event.number, event.at, printable(text), printable(quote), tone, str(hold.pk) if hold else "")

    match event.kind.split("."):
        case ["run", "submitted"]:
            return entry(f"{by} started the run")
        case ["hold", "opened"] if hold:
            return entry(f"{KIND_TITLES[hold.kind]}. Asked for approval: {headline(hold)}", tone="warn")
        case ["decision", "made"] if hold:
            # Events come newest first, so this one is that person's last decision not yet worded.
            theirs = decisions.get((str(hold.pk), by))
            made = theirs.pop() if theirs else None
            comment = made.comment if made else ""
            rejects = data["decision"] == "reject"
            said = decision_text(made, hold) if made else "rejected it" if rejects else "approved it"
            return entry(f"{by} {said}", comment, "bad" if rejects else "good")
        case ["effects", "lowered" | "settled"]:  # its decision says so
            return None
        case ["hold", "closed"]:
            decided = data["state"] in (HoldState.APPROVED, HoldState.REJECTED)
            return None if decided else entry(f"The request was closed: {data['state']}")
        case ["pin", "sealed"]:
            return entry(f"What may run was signed, as pin {data['number']}")
        case ["node", "frozen"]:
            return entry(f"The list of {node} was frozen at {data['length']:,} items") if data["length"] > 1 else None
        case ["node", "ended"]:
            return entry(f"Node {node} failed", tone="bad") if data["state"] == "failed" else None
        case ["run", verb] if verb in ASKED:
            return entry(f"{by} {ASKED[verb]} the run")
        case ["program", "started"]:
            again = " again" if data["start"] > 1 else ""
            return entry(f"{by} started the {'rehearsal' if data['rehearsal'] else 'program'}{again}")
        case ["program", "finished"]:
            return entry(f"The {'rehearsal' if data['rehearsal'] else 'program'} finished")
        case ["run", "undo"]:
            return entry(f"{by} asked for an undo")
        case ["run", "reconcile"]:
            return entry(f"{by} asked to settle what is in doubt")
        case ["run", "bounced"]:
            return entry(f"A write of {node} that had succeeded has since failed", tone="bad")
        case ["effects", "skipped"]:
            return entry(f"{data['count']:,} of {node} will not be sent. {data['why']}")
        case ["items", "left_out"]:
            return entry(f"An approver left out {count_text(data['count'], ITEMS)} of {node}")
        case ["run", "recovered"]:
            return entry("A worker stopped, and the run was taken over")
        case ["run", "ended"]:
            tone = {"succeeded": "good", "partial": "warn", "cancelled": "neutral"}.get(data["state"], "bad")
            return entry(f"The run ended: {data['state']}", tone=tone)
        case ["force_advanced"]:
            return entry(f"Node {node} was forced on, though its judge never accepted it", tone="warn")
        case ["gave_up"]:
            return entry(f"Node {node} gave up", tone="bad")
    return entry(event.kind.replace(".", " ").replace("_", " ").capitalize())
