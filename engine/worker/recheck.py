"""Decide what a retry leaves out: what fresh reads no longer ask for, and what another step has made up for."""

from collections.abc import Callable, Iterable
from typing import Any

from django.db.models import Min

from engine.admission.freezing import row_digest
from engine.admission.matching import Asked, Earlier, match
from engine.core.errors import Invalid, Problem
from engine.models import EffectState, Reason, Step, StepState
from engine.models.effects import METERED
from engine.models.runs import Review
from engine.planning.items import BadRow, list_for, owes_nothing
from engine.planning.plan import Item
from engine.store import bulk
from engine.worker.lease import RunLease
from engine.worker.rounds import RoundList
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, EachNode, JudgedNode, Node, TransformNode

RunNode = Callable[[RunLease, Step, Node], None]

# What becomes of a failed payment once a step that it reads has skipped the same item.
_AFTER_A_SKIP = {Reason.ALREADY_SENT: Reason.MADE_UP_FOR, Reason.NO_LONGER_WANTED: Reason.NO_LONGER_WANTED}


class FreshReads:
    """What a retry can find out about one step's sources: its reads made again, and the steps that stand in for it."""

    def __init__(self, lease: RunLease, step: Step, run_node: RunNode) -> None:
        self._lease, self._step, self._run_node, self._nodes = lease, step, run_node, lease.workflow.nodes
        self._pays = any(self.moves_money(one) for one in lease.steps if step.node in (one.node, one.within))

    def fallbacks(self) -> list[Step]:
        """Find the later steps that have moved money, and may have done so because this one did not."""
        return [later for later in self._lease.steps[self._step.position + 1 :] if self._depends(later, self._step)]

    def moves_money(self, step: Step) -> bool:
        planned = self._lease.plan.node(step.node)
        return planned is not None and planned.writes and bool(planned.spend.value != {} or step.used.spend)

    def _writes(self, node: Node) -> bool:
        planned = self._lease.plan.node(node.id)
        return planned is not None and (
            planned.writes or (isinstance(node, CallNode) and self._lease.action(planned.action).writes)
        )

    def _records(self, step: Step) -> list[Step]:
        """Find the reads and models that a step depends on. Each may have seen any write before it."""
        sources = with_sources({step.node}, self._nodes)
        return [
            each
            for each, node in zip(self._lease.steps, self._nodes, strict=True)
            if node.id in sources
            and (isinstance(node, JudgedNode) or (isinstance(node, CallNode) and not self._writes(node)))
        ]

    def _reads(self, later: Step, earlier: Step) -> bool:
        return earlier.node in with_sources({later.node}, self._nodes)

    def _depends(self, later: Step, earlier: Step) -> bool:
        if not (later.tally and self.moves_money(later)):
            return False
        return self._reads(later, earlier) or any(each.position > earlier.position for each in self._records(later))

    def reads_any(self, step: Step, fresh: set[str]) -> bool:
        node = self._nodes[step.position]
        return bool({*node.reads, node.parent} & fresh)

    def read_again(self) -> tuple[set[str], list[Step]]:
        """Run again the reads and transforms that the step depends on. Return their ids, and the fan-outs that write.

        A fan-out's results and a model's answer fit the recorded list, so whatever reads one is not run on fresh data.
        """
        lease, sources = self._lease, with_sources({self._step.node}, self._nodes)
        fresh, recorded, upstream = set[str](), set[str](), list[Step]()
        for step, node in zip(lease.steps[: self._step.position], self._nodes, strict=False):
            if node.id not in sources or step.state != StepState.DONE:
                continue
            if node.within or isinstance(node, EachNode):
                recorded.add(node.id)
                continue
            if self._writes(node) and isinstance(node, CallNode) and node.for_each is None:
                continue
            notice = self._writes(node) and isinstance(node, CallNode) and not self.moves_money(step)
            if notice and self._pays and not with_sources({node.id}, self._nodes) & (fresh | recorded):
                continue  # no read made its list, so its results still fit
            if self._writes(node) or isinstance(node, JudgedNode) or node.reads & recorded:
                recorded.add(node.id)
                upstream += [step] if self._writes(node) else []
            elif (isinstance(node, CallNode | TransformNode) and self.reads_any(step, fresh)) or (
                step.effects.filter(state=EffectState.SUCCEEDED, round__lt=step.round).exists()
            ):
                self._run_again(step, node)
                fresh.add(node.id)
        return fresh, upstream

    def _run_again(self, step: Step, node: Node) -> None:
        lease = self._lease
        again = lease.recheck_of(step)
        try:
            if not again.is_finished_in(step.round):
                self._run_node(lease, again, node)
            failures = [each.effects.filter(state=EffectState.FAILED, superseded=False) for each in (again, step)]
            if failures[0].count() > failures[1].count():
                raise Invalid(f'node "{node.id}": {failures[0][0].error}')
        except Invalid as invalid:
            raise self._unread(invalid) from None

    def refuse_wrong_rows(self, problems: Iterable[Problem]) -> None:
        """Stop at a fresh row that cannot be rendered, since it may be that of an item which seems to have gone."""
        if wrong := next((problem for problem in problems if not owes_nothing(problem)), None):
            raise self._unread(wrong)

    def _unread(self, cause: Invalid | Problem) -> Invalid:
        advice = "Retry later, or without fresh reads."
        return Invalid(f'node "{self._step.node}" sent nothing, as its data could not be read again. {advice} {cause}')


class Recheck(FreshReads):
    """Judges the unsent calls of one list. Two calls concern the same subject if they share a row or a recipient."""

    def __init__(self, listing: RoundList, run_node: RunNode) -> None:
        super().__init__(listing.lease, listing.step, run_node)
        self._list = listing
        self._items = {call.item for call in listing.asked} - {""}
        self._wrong_rows: list[Problem] = []  # of the fresh data, but for those that were wrong before
        self.review = ""

    def verdicts(self, unsent: list[Asked]) -> dict[int, str]:
        """Give each call that gets an effect its reason for being skipped, or "" if it is to be sent."""
        lease, known = self._lease, self._list.pairs
        fallbacks = self.fallbacks()
        made_up = self._paid(fallbacks) | self._skipped(fallbacks, Reason.ALREADY_SENT)
        may_be, since = self._paid(fallbacks, METERED), {each.round for each in known.values()} | {1}
        overtaken = {round: self._overtaken_after(round) for round in since} if self._pays else {}
        gone = self._no_longer_asked() if lease.run.retry_terms.get("recheck") else set()
        verdicts: dict[int, str] = {}
        for call in unsent:
            was = known.get(call.position)
            earlier = overtaken.get(was.round if was else 1, {})
            reason = earlier.get(call.item) or earlier.get(call.recipient)
            if _concerns(call, made_up):
                verdicts[call.position] = Reason.MADE_UP_FOR
            elif was and reason:
                verdicts[call.position] = reason
            elif not (was and _concerns(call, may_be)):  # that one stays failed for now
                verdicts[call.position] = Reason.NO_LONGER_WANTED if call.position in gone else ""
                if reason == Reason.MADE_UP_FOR and not (self._list.earlier or call.position in gone):
                    self.review = Review.OVERLAP  # with no earlier list, a fallback looks like the item's next payment
        if any(verdicts.get(position) == Reason.NO_LONGER_WANTED for position in gone):
            self.refuse_wrong_rows(self._wrong_rows)
        if self._pays and self._paid_for_others(fallbacks):
            self.review = Review.OVERLAP
        if all(verdicts.values()):
            self.review = ""
        return verdicts

    def _overtaken_after(self, round: int) -> dict[str, str]:
        """Find the subjects that a list from this round still has, though an earlier step has since settled them.

        A null does not say why an item was not sent, and a record does not show a payment that came after it.
        """
        before = self._lease.steps[: self._step.position]
        sources, later = [each for each in before if self._reads(self._step, each)], {"generation__gt": 0}
        found = dict[str, str]()
        if any(each.state == EffectState.FAILED for each in self._list.earlier):
            paid = self._paid(sources)
            for skipped, reason in _AFTER_A_SKIP.items():
                found |= dict.fromkeys(self._skipped(sources, skipped, round__gt=round, **later) - paid, reason)
        for record in (each for each in self._records(self._step) if each.state == StepState.DONE):
            made = record.effects.filter(state=EffectState.SUCCEEDED).aggregate(first=Min("round"))["first"] or 1
            unseen, after = before[: record.position], later | {"round__gt": max(round, made)}
            paid = self._paid(unseen, [EffectState.SUCCEEDED], **after) | self._skipped(
                unseen, Reason.ALREADY_SENT, **after
            )
            found |= dict.fromkeys(paid, Reason.MADE_UP_FOR)
        return found

    def _paid_for_others(self, fallbacks: list[Step]) -> bool:
        """Whether a step that reads this one's results has paid for something that matches none of its items."""
        paid = self._paid([each for each in fallbacks if self._reads(each, self._step)], METERED)
        return bool(paid - self._items - {call.recipient for call in self._list.asked})

    def _subject(self, item: str, recipient: str) -> str:
        return item if item in self._items else recipient

    def _skipped(self, steps: Iterable[Step], reason: str, **more: Any) -> set[str]:
        return self._paid(steps, [EffectState.SKIPPED], reason=reason, position__isnull=False, **more)

    def _paid(self, steps: Iterable[Step], states: Iterable[str] = (EffectState.SUCCEEDED,), **more: Any) -> set[str]:
        """Collect the subjects for which these steps have moved money."""
        paying = [
            step.effects.filter(writes=True, state__in=states, **more) for step in steps if self.moves_money(step)
        ]
        return {self._subject(*row) for effects in paying for row in bulk.select(effects, ["item", "recipient"])} - {""}

    def _no_longer_asked(self) -> set[int]:
        """Make the reads again, and find the positions that they no longer ask for.

        A source drops what this run has paid too, so the rest of a paid item's work goes on, unless it pays again.
        """
        lease, step, asked = self._lease, self._step, self._list.asked
        fresh, upstream = self.read_again()
        paid, gone = self._paid(lease.steps[: step.position]), set[int]()
        if self.reads_any(step, fresh):
            calls = [self._as_effect(call) for call in asked]
            still = {call.number for call in self._still_asked(self._list, calls)}
            gone = {
                call.position
                for call in asked
                if call.position not in still and (self._pays or not _concerns(call, paid))
            }
        subjects = set[str]()
        for earlier in upstream:  # its list cannot be made from fresh data, but those that it comes from can
            node = self._nodes[earlier.position]
            if isinstance(node, CallNode) and self.reads_any(earlier, fresh):
                listing, pays = RoundList(lease, earlier, node), self.moves_money(earlier)
                listed = [effect for effect in listing.earlier if effect.position is not None]
                lost = set(listed) - set(self._still_asked(listing, listed))
                subjects |= {
                    self._subject(each.item, each.recipient) for each in lost if not (pays and each.state in METERED)
                }
        strays = subjects - self._items - ({call.recipient for call in asked} - paid)
        if self._pays and (strays or self._joins_changed_data(fresh, upstream)):
            self.review = Review.UNMATCHED
        subjects = (subjects if self._pays else subjects & self._items) - paid - {""}
        return gone | {call.position for call in asked if _concerns(call, subjects)}

    def _joins_changed_data(self, fresh: set[str], upstream: list[Step]) -> bool:
        """Whether a read has changed that reaches the list only through a transform which cannot run on fresh data."""
        stale = with_sources({self._step.node}, self._nodes) - fresh
        joined = {name for n in self._nodes if n.id in stale and isinstance(n, TransformNode) for name in n.reads}
        unchecked = (joined & fresh) - with_sources((each.node for each in upstream), self._nodes)
        then, now = self._lease.scope(), self._lease.scope(fresh=True)
        return any(then.find(("nodes", name)) != now.find(("nodes", name)) for name in unchecked)

    def _as_effect(self, call: Asked) -> Earlier:
        """Number a call by its position, so that new ones can be matched too."""
        blank = Earlier(0, 0, 0, "", 0, EffectState.PENDING, "", None, "", "", "")
        return self._list.pairs.get(call.position, blank)._replace(
            id=call.position, number=call.position, **call._asdict()
        )

    def _still_asked(self, listing: RoundList, effects: list[Earlier]) -> Iterable[Earlier]:
        lease = self._lease
        if not lease.is_wanted(listing.step, fresh=True):
            return ()
        scope = lease.scope(fresh=True)
        rows = list_for(listing.node, scope)
        asked, known = list[Asked](), {each.item for each in listing.earlier if each.reason == Reason.BAD_ROW}
        for item in listing.render(scope, rows):
            if isinstance(item, Item):
                asked.append(listing.asked_by(item, rows))
            elif not (isinstance(item, BadRow) and row_digest(rows[item.position]) in known):
                self._wrong_rows.append(item)
        return match(effects, asked).values()


def _concerns(call: Asked, subjects: set[str]) -> bool:
    return call.item in subjects or call.recipient in subjects
