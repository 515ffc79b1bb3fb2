"""Choose the recipients of each notification about a request and its run, and queue it.

Someone who has only been asked gets asks and nothing else. Those who signed are told the outcome in full and with no
link: many approvers never sign in, and it keeps a link in their mail meaning one thing, that a decision waits.
"""

from collections.abc import Iterable
from dataclasses import replace

from django.db.models import Q

from console.approvals.eligibility import deciders, shortfall, yet_to_sign
from console.approvals.summary import narrowed, proposed_text, request_notice
from console.approvals.wording import headline, moment_text, outcome_text
from console.config.addresses import address_of
from console.models.accounts import User
from console.models.approvals import ApprovalRequest, Deadlines
from console.models.outbox import Channel, Message
from console.notifications import notices
from console.notifications.notices import Notice
from console.teams.access import may_see, teams_of
from engine import api
from engine.core.data import Json
from engine.core.money import format_spend
from engine.models import Hold, HoldState, Run, RunState

_ENDINGS: dict[str, str] = {
    RunState.SUCCEEDED: "Finished",
    RunState.PARTIAL: "Finished in part",
    RunState.FAILED: "Failed",
    RunState.REJECTED: "Rejected",
    RunState.CANCELLED: "Cancelled",
}

_holds_and_signers = api.Prepared(
    lambda run_id: Hold.objects.filter(run=run_id).values_list("state", "request__decisions__user__username")
)
_wants_outcomes = api.Prepared(lambda: Channel.objects.filter(enabled=True, outcomes=True).values_list("pk")[:1])
_active_user = api.Prepared(lambda name: User.objects.filter(is_active=True, username=name))


def ask(request: ApprovalRequest, occasion: str) -> None:
    """Ask those who may decide and have not. If they are too few, tell the people who can mend that."""
    notices.ask(yet_to_sign(request), request, occasion)
    notice = request_notice(request, occasion, address_of("request", request.pk))
    notices.announce(
        f"request.{occasion}", notice, _request_data(request), teams_of(request.hold.run), while_open=request
    )
    if occasion != "reminder" and shortfall(request):
        _alert(request, User.objects.with_role("admin"), "Too few approvers")


def ask_newly_needed(request: ApprovalRequest, verdict: Json) -> None:
    """Ask those whom a change of policy or of people makes necessary, and say so if they are now too few."""
    before, was_short = set(yet_to_sign(request)), shortfall(request)
    request.verdict = verdict
    asks = request.messages.filter(kind__in=Message.ASKS).exclude(state=Message.State.DROPPED)
    aware = set(deciders(request).filter(Q(pk__in=asks.values("user")) | Q(pk__in=request.decisions.values("user"))))
    # A newcomer is not mailed the whole queue, only the requests that cannot be met without them.
    spared = before if len(aware) >= request.quorum else before & aware
    notices.ask(set(yet_to_sign(request)) - spared, request, "opened")
    if shortfall(request) and not was_short:
        _alert(request, User.objects.with_role("admin"), "Too few approvers")


def escalate(request: ApprovalRequest) -> None:
    """Tell the escalation group about a request. It lets nobody decide who could not before."""
    group = Deadlines.get().escalate_to
    run = request.hold.run
    chosen = [user for user in User.objects.filter(is_active=True, groups__name=group) if may_see(user, run)]
    notices.ask(yet_to_sign(request), request, "reminder")
    notice = _alert(request, chosen if group and chosen else User.objects.with_role("admin"), "Nobody has decided")
    notices.announce("request.escalated", notice, _request_data(request), teams_of(run), while_open=request)


def request_closed(request: ApprovalRequest) -> None:
    hold, run = request.hold, request.hold.run
    granted = hold.state == HoldState.APPROVED and narrowed(request)
    what = proposed_text(request)
    paragraphs = [outcome_text(hold) + "."]
    if granted:
        paragraphs.append(f"The request was for: {headline(hold)}.")
    if hold.comment:
        paragraphs.append(f"{'Reason' if hold.state == HoldState.REJECTED else 'Comment'}: {hold.comment}")
    if hold.state in (HoldState.REJECTED, HoldState.EXPIRED):
        paragraphs.append(
            "The run stays as it ended, and these calls stay in doubt."
            if hold.is_reconciliation
            else "The run ends here, and nothing that was waiting for this approval is sent."
        )
    heading = f"{hold.get_state_display()}: {what}"
    notice = _about(run, heading, paragraphs, [])
    notices.announce("request.closed", notice, _request_data(request), teams_of(run), outcome=True, run=run)
    if hold.state != HoldState.CANCELLED:  # the end of the run tells of that
        signers = list(request.decisions.values_list("user__username", flat=True))
        decider = signers[-1:] if hold.state != HoldState.EXPIRED else []
        _tell(run, notice, signers, knows=decider)


def run_ended(run: Run) -> None:
    answers = _holds_and_signers(run.pk)
    holds, signers = {state for state, _ in answers}, [name for _, name in answers if name]
    if run.state == RunState.SUCCEEDED and not holds:
        return  # it needed nobody and went well
    effects, spent = run.totals
    tally = {state: count for state, count in effects.items() if count}
    facts = [("Writes", ", ".join(f"{count:,} {state}" for state, count in tally.items()) or "None")]
    if spent:
        facts.append(("Spent", format_spend(spent)))
    if run.ended_at:
        facts.append(("Ended", moment_text(run.ended_at)))
    notice = _about(run, f"{_ENDINGS[run.state]}: {run.title}", [run.error] if run.error else [], facts)
    notice = replace(notice, subject=notice.heading)

    if _wants_outcomes():
        data = {"run": str(run.pk), "state": run.state, "effects": effects, "spent": spent}
        notices.announce("run.ended", notice, data, teams_of(run), outcome=True, run=run)
    if run.state == RunState.REJECTED and holds & {HoldState.REJECTED, HoldState.EXPIRED}:
        return  # they were told when the request closed
    _tell(run, notice, signers)


def _about(run: Run, heading: str, paragraphs: list[str], facts: list[tuple[str, str]]) -> Notice:
    facts = [("Workflow", run.title), ("Asked by", run.submitter), ("Run", run.pk.hex[:8]), *facts]
    return Notice(f"{heading} ({run.title})", heading, paragraphs, facts, address_of("run", run.pk), "See the run")


def _tell(run: Run, notice: Notice, signers: Iterable[str], knows: Iterable[str] = ()) -> None:
    people = [user for name in sorted({run.submitter, *signers} - {*knows}) for user in _active_user(name)]
    notices.notify([each for each in people if each.username == run.submitter], notice, run=run)
    notices.notify([each for each in people if each.username != run.submitter], replace(notice, url=""), run=run)


def _alert(request: ApprovalRequest, people: Iterable[User], cause: str) -> Notice:
    """Tell these people and the submitter, less those who are being asked."""
    notice = request_notice(request, "reminder", address_of("request", request.pk))
    notice = replace(notice, subject=f"{cause}: {notice.heading} ({request.hold.run.title})", button="See the request")
    readers = {*people, *User.objects.filter(is_active=True, username=request.hold.run.submitter)}
    notices.notify(readers - set(deciders(request)), notice, while_open=request)
    return notice


def _request_data(request: ApprovalRequest) -> Json:
    hold = request.hold
    return {
        "request": str(hold.pk),
        "run": str(hold.run_id),
        "kind": hold.kind,
        "state": hold.state,
        "approved": hold.document["approved"],
        "requested": hold.document["requested"],
    }
