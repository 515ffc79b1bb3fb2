"""Sizes and outcomes in words, the same in mail, pages and errors. Figures come from the hold's frozen document."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from engine.core.data import Json
from engine.core.sizes import Size
from engine.core.values import sentence_case
from engine.models import Hold, HoldKind, HoldState
from engine.planning.plan import Estimate
from engine.planning.wording import WRITES, count_words, size_words, spend_words


def count_text(count: int, noun: Sequence[str] = WRITES) -> str:
    return count_words(Estimate("exact", count), noun)


def size_text(size: Size | Json, noun: Sequence[str] = WRITES) -> str:
    """Word a size: `10,000 charges, $500,000.00`."""
    size = size if isinstance(size, Size) else Size.from_json(size)
    return size_words(Estimate("exact", size.count), Estimate("exact", size.spend), noun)


def granted_text(size: Size | Json, noun: Sequence[str] = WRITES) -> str:
    """Word a size as `size_text` does, but an empty one as "nothing"."""
    return size_text(size, noun) if (size if isinstance(size, Size) else Size.from_json(size)) else "nothing"


def estimate_text(count: Json, spend: Json, noun: Sequence[str] = WRITES) -> str:
    """Word a plan's two estimates: `at most 1 charge, at most $50.00`. What is unknown never reads as 0."""
    return size_words(Estimate(**count), Estimate(**spend), noun)


def noun_of(hold: Hold) -> Sequence[str]:
    return hold.document.get("noun") or WRITES


def headline(hold: Hold) -> str:
    """Say what is at stake, in the few words that open a page or a mail."""
    document, noun = hold.document, noun_of(hold)
    match hold.kind:
        case HoldKind.PLAN if document["plan"]["count"]["value"] == 0:
            return "A run that writes nothing"
        case HoldKind.PLAN:
            size = sentence_case(estimate_text(document["plan"]["count"], document["plan"]["spend"], noun))
            if undoing := document.get("undoing"):  # money that the plan's spend leaves out
                also = "" if document["plan"]["spend"]["value"] == {} else "also "
                return f"{size}, {also}undoing {spend_words(Estimate(**undoing))}"
            return size
        case HoldKind.UNKNOWN_OUTCOME:
            return f"{count_text(len(hold.doubts), noun)} with an unknown outcome"
        case HoldKind.JUDGE:
            return "An output that its judge did not accept"
        case HoldKind.BLOCKED_TASK:
            return "A blocked task"
        case HoldKind.DRIFT if not Size.from_json(document["requested"]):
            return "A change since the run was approved"
    return size_text(document["requested"], noun) + (", amount unknown" if document.get("unpriced") else "")


def outcome_text(hold: Hold) -> str:
    """Say what became of a closed request: `Rejected by NAME on 3 May 2027 at 14:05 UTC`."""
    by = f" by {names_text(hold.closed_by)}" if hold.closed_by and hold.state != HoldState.EXPIRED else ""
    return f"{hold.get_state_display()}{by}" + (f" on {moment_text(hold.closed_at)}" if hold.closed_at else "")


def names_text(names: Iterable[str]) -> str:
    *others, last = list(names) or ["nobody"]
    return f"{', '.join(others)} and {last}" if others else last


def moment_text(moment: datetime) -> str:
    moment = moment.astimezone(UTC)
    return f"{moment.day} {moment:%B %Y} at {moment:%H:%M} UTC"
