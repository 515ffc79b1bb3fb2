"""Approve, reject or expire a hold. The console decides who may; this applies what follows."""

from collections.abc import Sequence

from django.db import transaction

from engine.admission.doubt import being_checked, resume_doubt
from engine.admission.holds import GRANTS_ITEMS, SEALS_A_PIN, require_quorum, verdict_at
from engine.commands.amounts import apply_amounts
from engine.commands.outcomes import settle_by_answer
from engine.commands.preview import Grant
from engine.core.data import Json, printable
from engine.core.errors import Conflict
from engine.ledger.effects import leave_to_a_person, skip_pending
from engine.ledger.ending import end_as_asked
from engine.ledger.holds import close_hold, lock_hold
from engine.ledger.items import leave_items_out
from engine.ledger.pins import Approver, seal_pin
from engine.ledger.runs import move_run, start_run, update_run, wake
from engine.models import EffectState, Hold, HoldKind, HoldState, Reason, Run, RunState, Step, Stop
from engine.models.holds import BudgetDetails
from engine.planning.allowances import Allowance
from engine.planning.plan import Plan
from engine.sealing.canonical import timestamp
from engine.store.crash_points import crash_point
from engine.store.frozen import CHUNK
from engine.store.pins import verified_pin
from engine.store.registry import binding_of


@transaction.atomic
def grant(hold: Hold, granted: Grant, *, approvers: Sequence[Approver], comment: str = "") -> None:
    fresh = lock_hold(hold.id)
    run, seen = fresh.run, fresh.document
    if granted.hold_id != fresh.id:
        raise Conflict("This grant was worked out for another request.")
    close_hold(fresh, HoldState.APPROVED, [approver.name for approver in approvers], comment)
    plan = run.stored_plan()
    verdict = verdict_at(run, plan, granted.allowances)
    require_quorum(verdict, approvers)
    if subject := _next_subject(fresh, plan):
        if start := granted.terms.not_before:  # an earlier approval's start time still holds
            subject["not_before"] = max(timestamp(start), subject.get("not_before", ""))
        approvals = [approver.to_json() for approver in approvers]
        seal_pin(
            run, subject, granted.allowances, basis="people", approvals=approvals, hold=fresh.digest, rule=verdict.rule
        )
    apply_amounts(run, granted.lowered)
    for node, indexes in granted.left_out.items():
        _leave_out(run, run.steps.get(node=node), sorted(indexes))
    if step := fresh.step:
        step.refresh_from_db(fields=["tally", "left_out"])
        if fresh.kind == HoldKind.FAILURES:
            Step.with_rechecks.filter(pk=step.pk).update(recent="")
        elif fresh.kind == HoldKind.UNKNOWN_OUTCOME:
            settle_by_answer(
                run, plan, step, granted.terms.outcomes, granted.records, [each.name for each in approvers]
            )
        elif fresh.call_index is not None:
            if not granted.size:
                skip_pending(run, step, step.effects.filter(index=fresh.call_index), Reason.LEFT_OUT)
        elif fresh.kind in GRANTS_ITEMS and step.type != "agent":
            _withhold(step, granted.allowances[step.node])
        elif fresh.kind in GRANTS_ITEMS and granted.size.to_json() != seen["requested"]:
            skip_pending(run, step, step.effects.filter(writes=True), Reason.LEFT_OUT)
    if run.ended:  # it was reconciled, and stays as it ended
        wake(run)
    else:
        resume_doubt(run)
        start_run(run)
    crash_point("before", "grant")
    hold.refresh_from_db()


def _next_subject(hold: Hold, plan: Plan) -> Json | None:
    """Work out what the next pin binds, for the holds whose approval seals one."""
    seen = hold.document
    if hold.kind == HoldKind.PLAN:
        return dict(seen["subject"])
    if hold.kind not in SEALS_A_PIN:
        return None
    subject = verified_pin(hold.run).subject
    if isinstance(details := hold.details, BudgetDetails):
        over = details.over or {str(details.budget): details.amount}
        leave = {key: hold.run.over_budgets.get(key, 0) + amount for key, amount in over.items()}
        subject["budgets"] = subject["budgets"] | leave
    elif hold.kind == HoldKind.DRIFT:
        for node in plan.nodes:
            for action, name in node.uses.items():
                if binding_of(subject, action, name) != binding_of(seen["bindings"], action, name):
                    # A key means nothing to another account, and a lookup there proves nothing: only a person can tell.
                    leave_to_a_person(being_checked(hold.run).filter(step__node=node.id, action=action))
        subject |= seen["bindings"] | {"standing": None}
    return subject


def _leave_out(run: Run, step: Step, indexes: Sequence[int]) -> None:
    """Skip the excluded items now, so that no later request or round brings them back."""
    for start in range(0, len(indexes), CHUNK):
        chunk = indexes[start : start + CHUNK]
        if step.is_each:
            leave_items_out(run, step, step.items.filter(index__in=chunk))
        else:
            skip_pending(run, step, step.effects.filter(index__in=chunk), Reason.LEFT_OUT)


def _withhold(step: Step, allowance: Allowance) -> None:
    """Take the due time from items that were waiting to be tried again, and are not in the grant."""
    due = step.effects.filter(state=EffectState.PENDING, due_at__isnull=False)
    withheld = [index for index in due.values_list("index", flat=True) if not allowance.covers(index)]
    due.filter(index__in=withheld).update(due_at=None, reason="")


@transaction.atomic
def refuse(hold: Hold, *, by: str, comment: str = "") -> None:
    _end(hold, HoldState.REJECTED, [by], comment, f"Rejected by {by}" + (f": {comment}" if comment else "."))


@transaction.atomic
def expire(hold: Hold) -> None:
    _end(hold, HoldState.EXPIRED, [], "", "Nobody decided before the request expired.")


def _end(hold: Hold, state: HoldState, by: list[str], comment: str, why: str) -> None:
    fresh = lock_hold(hold.id)
    close_hold(fresh, state, by, comment)
    if not fresh.run.ended:
        _stop(fresh, why)
    hold.refresh_from_db()


def _stop(refused: Hold, why: str) -> None:
    run = refused.run
    if not run.ending:
        update_run(run, stop=Stop.REJECT, error=printable(why, 50_000))
    if refused.kind != HoldKind.UNKNOWN_OUTCOME and run.tally[EffectState.UNKNOWN]:
        move_run(run, RunState.RUNNING)  # its doubt is looked up, or put to a person, before it ends
        resume_doubt(run)
    else:
        end_as_asked(run)
    wake(run)
