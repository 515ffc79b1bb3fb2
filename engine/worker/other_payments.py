"""Find what a run's other steps have paid for, so that a retry does not pay the same item in a second way.

Two calls concern the same subject if they share a row or, failing that, a recipient.
"""

from collections.abc import Iterable
from typing import Any

from django.db.models import Min

from engine.models import EffectState, Reason, Step, StepState
from engine.models.effects import METERED
from engine.store import bulk
from engine.worker.lease import RunLease
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, JudgedNode, Node

# What becomes of a failed payment once a step that it reads has skipped the same item.
_AFTER_A_SKIP = {Reason.ALREADY_SENT: Reason.MADE_UP_FOR, Reason.NO_LONGER_WANTED: Reason.NO_LONGER_WANTED}


def moves_money(lease: RunLease, step: Step) -> bool:
    """Whether a step may move money, or an `each` has a stage that may."""
    if step.is_each:
        return any(moves_money(lease, stage) for stage in lease.steps if stage.within == step.node)
    planned = lease.plan.node(step.node)
    return planned is not None and planned.writes and bool(planned.spend.value != {} or step.used.spend)


def writes(lease: RunLease, node: Node) -> bool:
    planned = lease.plan.node(node.id)
    return planned is not None and (
        planned.writes or (isinstance(node, CallNode) and lease.action(planned.action).writes)
    )


class OtherPayments:
    """The payments of other steps, by the subjects of one step's list, which has these `rows` and `recipients`."""

    def __init__(self, lease: RunLease, step: Step, rows: Iterable[str], recipients: Iterable[str]) -> None:
        self._lease, self._step, self._nodes = lease, step, lease.workflow.nodes
        self.rows, self.recipients = set(rows) - {""}, set(recipients)
        later = (each for each in lease.steps[step.position + 1 :] if each.within != step.node)
        fallbacks = [each for each in later if self._may_stand_in(each)]
        self.made_up = self.paid(fallbacks) | self._skipped(fallbacks, Reason.ALREADY_SENT)
        self.may_be_made_up = self.paid(fallbacks, METERED)
        readers = self.paid([each for each in fallbacks if self._reads(each, step)], METERED)
        # A step that reads this one's results has paid for something that matches none of its items.
        self.has_strays = moves_money(lease, step) and bool(readers - self.rows - self.recipients)

    def subject(self, row: str, recipient: str) -> str:
        return row if row in self.rows else recipient

    def paid(self, steps: Iterable[Step], states: Iterable[str] = (EffectState.SUCCEEDED,), **more: Any) -> set[str]:
        """Collect the subjects for which these steps have moved money."""
        paying = (step for step in steps if moves_money(self._lease, step))
        effects = [step.effects.filter(writes=True, state__in=states, **more) for step in paying]
        return {self.subject(*row) for some in effects for row in bulk.select(some, ["item", "recipient"])} - {""}

    def overtaken_after(self, round: int, *, has_failures: bool) -> dict[str, str]:
        """Find the subjects that a list from this round still has, though an earlier step has since settled them.

        A null does not say why an item was not sent, and a record does not show a payment that came after it.
        """
        if not moves_money(self._lease, self._step):
            return {}
        before, found = self._lease.steps[: self._step.position], dict[str, str]()
        sources, later = [each for each in before if self._reads(self._step, each)], {"generation__gt": 0}
        if has_failures:
            paid = self.paid(sources)
            for skipped, reason in _AFTER_A_SKIP.items():
                found |= dict.fromkeys(self._skipped(sources, skipped, round__gt=round, **later) - paid, reason)
        for record in (each for each in self._records(self._step) if each.state == StepState.DONE):
            made = record.effects.filter(state=EffectState.SUCCEEDED).aggregate(first=Min("round"))["first"] or 1
            unseen, after = before[: record.position], later | {"round__gt": max(round, made)}
            paid = self.paid(unseen, [EffectState.SUCCEEDED], **after)
            found |= dict.fromkeys(paid | self._skipped(unseen, Reason.ALREADY_SENT, **after), Reason.MADE_UP_FOR)
        return found

    def _skipped(self, steps: Iterable[Step], reason: str, **more: Any) -> set[str]:
        return self.paid(steps, [EffectState.SKIPPED], reason=reason, position__isnull=False, **more)

    def _may_stand_in(self, later: Step) -> bool:
        """Whether a later step has moved money, and may have done so because this one did not."""
        if not (later.tally and moves_money(self._lease, later)):
            return False
        step = self._step
        return self._reads(later, step) or any(each.position > step.position for each in self._records(later))

    def _reads(self, later: Step, earlier: Step) -> bool:
        return earlier.node in with_sources({later.node}, self._nodes)

    def _records(self, step: Step) -> list[Step]:
        """Find the reads and models that a step depends on. Each may have seen any write before it."""
        sources = with_sources({step.node}, self._nodes)
        return [
            each
            for each, node in zip(self._lease.steps, self._nodes, strict=True)
            if node.id in sources
            and (isinstance(node, JudgedNode) or (isinstance(node, CallNode) and not writes(self._lease, node)))
        ]
