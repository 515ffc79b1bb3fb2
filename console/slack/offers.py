"""What one button in Slack would approve, or why the request needs its page."""

from typing import Final, NamedTuple

from console.approvals.eligibility import proves
from console.approvals.request_summary import button_text, rest_text
from console.models.approvals import ApprovalRequest
from engine import api
from engine.core.errors import Conflict, Invalid
from engine.core.sizes import Size
from engine.models import HoldKind
from engine.planning.plan import Plan

PROOF: Final = "link"  # Slack's sign-in is not Planpin's, so it proves as much as a mailbox does
_NEEDS_READING = {
    HoldKind.UNKNOWN_OUTCOME: "say what became of each write",
    HoldKind.JUDGE: "read the output",
    HoldKind.BLOCKED_TASK: "give the task its guidance",
}
_NEEDS_PROOF = {"sign_in": "sign in, as policy asks", "second_factor": "use your second factor, as policy asks"}


class Offer(NamedTuple):
    """`text` is that of the page's own button. Without one, `note` says why the page is needed."""

    text: str
    note: str


def offer_of(request: ApprovalRequest) -> Offer:
    hold, terms = request.hold, api.Terms.from_json(request.terms)
    if hold.kind in _NEEDS_READING:
        return _page_only(_NEEDS_READING[HoldKind(hold.kind)])
    if hold.repeats:
        return _page_only("say whether to skip or send its repeats")
    size, proof = Size.from_json(request.size), request.verdict["proof"]
    if not terms:  # else its size was worked out when it was proposed, perhaps over a million items
        try:
            grant = api.preview(hold, terms)
        except (Invalid, Conflict):
            return _page_only("choose its terms")
        size, proof = grant.size, grant.verdict.proof
    if not proves(PROOF, proof):
        return _page_only(_NEEDS_PROOF[proof])
    plan = Plan.from_json(hold.document["plan"]) if hold.kind == HoldKind.PLAN else hold.run.stored_plan()
    return Offer(button_text(hold, plan, size, terms), rest_text(hold, plan, size, terms))


def _page_only(task: str) -> Offer:
    return Offer("", f"To approve this, open its page and {task}.")
