"""Summarise a request as a notice: what an approver must know in ten seconds, from the frozen document."""

from collections.abc import Iterator

from django.utils import timezone

from console.approvals.eligibility import shortfall, signatures
from console.approvals.wording import estimate_text, granted_text, headline, moment_text, names_text, noun_of, size_text
from console.models.approvals import ApprovalRequest, Comment
from console.notifications.notices import Notice
from engine.core.data import Json
from engine.core.money import format_spend
from engine.core.values import sentence_case
from engine.models import Hold, HoldKind, HoldState
from engine.models.holds import DriftDetails
from engine.planning.terms import Terms

LISTED = 10
_OCCASIONS = {"opened": "Approval needed", "changed": "Changed, and needs your approval", "reminder": "Still waiting"}


def request_notice(request: ApprovalRequest, occasion: str, url: str) -> Notice:
    hold = request.hold
    heading = proposed_text(request)
    paragraphs = [hold.document["reason"]]
    if request.proposed_by:
        paragraphs.append(f"{request.proposed_by} has set its terms, so earlier approvals no longer count.")
    if (start := Terms.from_json(request.terms).not_before) and start > timezone.now():
        paragraphs.append(f"Nothing would be sent before {moment_text(start)}.")
    if len(signatures(request)) >= request.quorum:
        paragraphs.append("Its signatures are now enough. Approve it once more to let it run.")
    if too_few := shortfall(request):
        paragraphs.append(too_few)
    facts = [("Workflow", hold.run.title), ("Asked by", hold.run.submitter), *_sizes(hold), *_signing(request)]
    subject = f"{_OCCASIONS[occasion]}: {heading} ({hold.run.title})"
    return Notice(subject, heading, paragraphs, facts, url, "Review and decide", list(_flags(hold)))


def comment_notice(comment: Comment, url: str) -> Notice:
    """Build the frame of the mail that quotes a question or an answer."""
    hold, writer = comment.request.hold, comment.user.username
    asks = writer != hold.run.submitter
    heading = f"{writer} has a question" if asks else f"{writer} has written about their request"
    facts = [("Request", headline(hold)), ("Workflow", hold.run.title)]
    facts.append(("Expires", moment_text(comment.request.expires_at)))
    return Notice(f"{heading} ({hold.run.title})", heading, [], facts, url, "Answer" if asks else "Review and decide")


def narrowed(request: ApprovalRequest) -> bool:
    return bool(request.proposed_by) and request.size != request.hold.document["requested"]


def proposed_text(request: ApprovalRequest) -> str:
    """Say what approving grants, or granted: all that is asked, unless someone has narrowed it."""
    hold = request.hold
    if not narrowed(request) or hold.state not in (HoldState.OPEN, HoldState.APPROVED):
        return headline(hold)
    return sentence_case(granted_text(request.size, noun_of(hold)))


def _flags(hold: Hold) -> Iterator[str]:
    flags = hold.findings["flags"]
    yield from (flag["text"] for flag in flags[:LISTED])
    if flags[LISTED:]:
        yield f"Its page has {len(flags) - LISTED:,} more to check."


def _sizes(hold: Hold) -> Iterator[tuple[str, str]]:
    document, noun = hold.document, noun_of(hold)
    if hold.kind == HoldKind.PLAN:
        yield from _plan(document["plan"])
        return
    if document["node"]:
        yield "Node", document["node"] + (f" ({document['action']})" if document["action"] else "")
    if hold.kind in (HoldKind.OVERRUN, HoldKind.CHECKPOINT, HoldKind.BUDGET, HoldKind.FAILURES):
        yield "Approved so far", sentence_case(granted_text(document["approved"], noun))
        yield "Requested now", size_text(document["requested"], noun)
        yield "Written so far", sentence_case(granted_text(document["sent"], noun))
    if document["largest"]:
        yield "Largest item", format_spend(document["largest"])
    for change in details.changes[:LISTED] if isinstance(details := hold.details, DriftDetails) else ():
        if change not in document["reason"]:
            yield "Changed", change
    if document["forced"]:
        yield "Rests on output that no judge accepted", ", ".join(document["forced"])


def _plan(plan: Json) -> Iterator[tuple[str, str]]:
    writes = [node for node in plan["nodes"] if node["class"] != "read"]
    for node in writes[:LISTED]:
        yield f"Node {node['id']}", f"{estimate_text(node['count'], node['spend'], node['noun'])} ({node['action']})"
    if len(writes) > LISTED:
        yield "Other nodes that write", f"{len(writes) - LISTED:,}"
    if final := sorted({node["action"] for node in writes if node["class"] == "irreversible"}):
        yield "Cannot be undone", ", ".join(final)
    for warning in plan["warnings"][:LISTED]:
        yield "Warning", warning


def _signing(request: ApprovalRequest) -> Iterator[tuple[str, str]]:
    if request.verdict.get("rule"):
        yield "Policy rule", request.verdict["rule"]
    if request.quorum > 1:
        signed = names_text(signature.user.username for signature in signatures(request))
        yield "Approvals", f"{request.quorum} needed; signed by {signed}"
    yield "Expires", moment_text(request.expires_at)
