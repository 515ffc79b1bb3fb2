"""Deciding what a retry leaves out: what fresh reads no longer ask for, and what another step has made up for."""

from collections.abc import Callable, Iterable

from engine.core.errors import Invalid
from engine.models import EffectState, Reason, Step, StepState
from engine.models.effects import METERED
from engine.models.runs import Review
from engine.planning.items import list_for
from engine.planning.plan import Item
from engine.store import bulk
from engine.worker.lease import RunLease
from engine.worker.matching import Asked, Earlier, match
from engine.worker.rounds import RoundList
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, JudgedNode, Node, TransformNode

RunNode = Callable[[RunLease, Step, Node], None]


class Recheck:
    """Judges the unsent calls of one list. Two calls concern the same subject if they share a row or a recipient."""

    def __init__(self, listing: RoundList, run_node: RunNode) -> None:
        self._list, self._lease, self._step, self._run_node = listing, listing.lease, listing.step, run_node
        self._nodes = self._lease.workflow.nodes
        self._items = {call.item for call in listing.asked} - {""}
        self._pays = self._moves_money(self._step)
        self.review = ""

    def verdicts(self, unsent: list[Asked]) -> dict[int, str]:
        """Give each call that gets an effect its reason for being skipped, or "" if it is to be sent."""
        lease, step, known = self._lease, self._step, self._list.pairs
        fallbacks = [later for later in lease.steps[step.position + 1 :] if self._depends(later, step)]
        # A list that comes from a record still has the items that an earlier step has since paid.
        retried = lease.steps[: self._last_record(step)] if self._pays else []
        made_up, may_be = self._paid(fallbacks), self._paid(fallbacks, METERED)
        paid_since = self._paid(retried, round=step.round, generation__gt=0)
        gone = self._no_longer_asked() if lease.run.retry_terms.get("recheck") else set()
        verdicts: dict[int, str] = {}
        for call in unsent:
            if _concerns(call, made_up) or (call.position in known and _concerns(call, paid_since)):
                verdicts[call.position] = Reason.MADE_UP_FOR
            elif not (call.position in known and _concerns(call, may_be)):  # that one stays failed for now
                verdicts[call.position] = Reason.NO_LONGER_WANTED if call.position in gone else ""
        if all(verdicts.values()):
            self.review = ""
        return verdicts

    def _moves_money(self, step: Step) -> bool:
        planned = self._lease.plan.node(step.node)
        return planned is not None and planned.writes and bool(planned.spend.value != {} or step.used.spend)

    def _writes(self, node: Node) -> bool:
        planned = self._lease.plan.node(node.id)
        return planned is not None and (
            planned.writes or (isinstance(node, CallNode) and self._lease.action(planned.action).writes)
        )

    def _last_record(self, step: Step) -> int:
        """Find the position of the last read or model that a step depends on. It may have seen any write before it."""
        sources = with_sources({step.node}, self._nodes)
        looks = [
            isinstance(node, JudgedNode) or (isinstance(node, CallNode) and not self._writes(node))
            for node in self._nodes
        ]
        return max((n for n, node in enumerate(self._nodes) if looks[n] and node.id in sources), default=0)

    def _depends(self, later: Step, earlier: Step) -> bool:
        if not (later.used and self._moves_money(later)):
            return False
        return earlier.node in with_sources({later.node}, self._nodes) or self._last_record(later) > earlier.position

    def _subject(self, item: str, recipient: str) -> str:
        return item if item in self._items else recipient

    def _paid(self, steps: Iterable[Step], states: Iterable[str] = (EffectState.SUCCEEDED,), **more: int) -> set[str]:
        """Collect the subjects for which these steps have moved money."""
        paying = [
            step.effects.filter(writes=True, state__in=states, **more) for step in steps if self._moves_money(step)
        ]
        return {self._subject(*row) for effects in paying for row in bulk.select(effects, ["item", "recipient"])} - {""}

    def _no_longer_asked(self) -> set[int]:
        """Make the reads again, and find the positions that they no longer ask for.

        A source drops what this run has paid too, so the rest of a paid item's work goes on, unless it pays again.
        """
        lease, step, asked = self._lease, self._step, self._list.asked
        fresh, upstream = self._read_again()
        paid, gone = self._paid(lease.steps[: step.position]), set[int]()
        if self._reads_any(step, fresh):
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
            if isinstance(node, CallNode) and self._reads_any(earlier, fresh):
                listing, pays = RoundList(lease, earlier, node), self._moves_money(earlier)
                listed = [effect for effect in listing.earlier if effect.position is not None]
                lost = set(listed) - set(self._still_asked(listing, listed))
                subjects |= {
                    self._subject(each.item, each.recipient) for each in lost if not (pays and each.state in METERED)
                }
        if self._pays and subjects - self._items - ({call.recipient for call in asked} - paid):
            self.review = Review.UNMATCHED
        subjects = (subjects if self._pays else subjects & self._items) - paid - {""}
        return gone | {call.position for call in asked if _concerns(call, subjects)}

    def _as_effect(self, call: Asked) -> Earlier:
        """Number a call by its position, so that new ones can be matched too."""
        blank = Earlier(0, 0, 0, "", 0, EffectState.PENDING, "", None, "", "", "")
        return self._list.pairs.get(call.position, blank)._replace(
            id=call.position, number=call.position, **call._asdict()
        )

    def _reads_any(self, step: Step, fresh: set[str]) -> bool:
        node = self._nodes[step.position]
        return bool({*node.reads, node.parent} & fresh)

    def _still_asked(self, listing: RoundList, effects: list[Earlier]) -> Iterable[Earlier]:
        lease = self._lease
        if not lease.is_wanted(listing.step, fresh=True):
            return ()
        scope = lease.scope(fresh=True)
        rows = list_for(listing.node, scope)
        return match(
            effects, (listing.asked_by(item, rows) for item in listing.render(scope, rows) if isinstance(item, Item))
        ).values()

    def _read_again(self) -> tuple[set[str], list[Step]]:
        """Run again the reads and transforms that the step depends on. Returns their ids, and the fan-outs that write.

        A fan-out's results and a model's answer fit the recorded list, so whatever reads one is not run on fresh data.
        """
        lease, sources = self._lease, with_sources({self._step.node}, self._nodes)
        fresh, recorded, upstream = set[str](), set[str](), list[Step]()
        for step, node in zip(lease.steps[: self._step.position], self._nodes, strict=False):
            if node.id not in sources or step.state != StepState.DONE:
                continue
            if self._writes(node) and isinstance(node, CallNode) and node.for_each is None:
                continue
            if self._writes(node) or isinstance(node, JudgedNode) or node.reads & recorded:
                recorded.add(node.id)
                upstream += [step] if self._writes(node) else []
            elif (isinstance(node, CallNode | TransformNode) and self._reads_any(step, fresh)) or (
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
            advice = "Retry later, or without fresh reads."
            raise Invalid(
                f'node "{self._step.node}" sent nothing, as its data could not be read again. {advice} {invalid}'
            ) from None


def _concerns(call: Asked, subjects: set[str]) -> bool:
    return call.item in subjects or call.recipient in subjects
