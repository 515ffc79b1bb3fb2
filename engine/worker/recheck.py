"""Decide what a retry leaves out: what fresh reads no longer ask for, and what another step has made up for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from engine.admission.freezing import row_digest
from engine.admission.matching import Asked, Earlier, cannot_tell, match
from engine.core.errors import Invalid, Problem
from engine.core.values import at_node
from engine.models import EffectState, Reason, Step, StepState
from engine.models.effects import METERED
from engine.models.runs import Review
from engine.planning.items import BadRow, list_for, owes_nothing
from engine.planning.plan import Item
from engine.worker.lease import RunLease
from engine.worker.other_payments import OtherPayments, moves_money, writes
from engine.worker.rounds import RoundList
from engine.workflow.conditions import tested
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, EachNode, JudgedNode, Node, TransformNode
from engine.workflow.paths import MISSING, as_authored, follow, is_item, paths_in

RunNode = Callable[[RunLease, Step, Node], None]


class FreshReads:
    """Makes again the reads that one step depends on."""

    def __init__(self, lease: RunLease, step: Step, run_node: RunNode) -> None:
        self._lease, self._step, self._run_node, self._nodes = lease, step, run_node, lease.workflow.nodes
        self._pays = moves_money(lease, step)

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
            if writes(lease, node) and isinstance(node, CallNode) and node.for_each is None:
                continue
            notice = writes(lease, node) and isinstance(node, CallNode) and not moves_money(lease, step)
            if notice and self._pays and not with_sources({node.id}, self._nodes) & (fresh | recorded):
                continue  # no read made its list, so its results still fit
            if writes(lease, node) or isinstance(node, JudgedNode) or node.reads & recorded:
                recorded.add(node.id)
                upstream += [step] if writes(lease, node) else []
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
            failures = [again.failures, step.failures]
            if failures[0].count() > failures[1].count():
                raise Invalid(f'node "{node.id}": {failures[0][0].error}')
        except Invalid as invalid:
            raise self._unread(invalid) from None

    def has_unchecked_change(self, fresh: set[str], checked: Iterable[Step] = ()) -> bool:
        """Whether a read has changed that reaches the list only through a node which cannot run on fresh data.

        The items of the `checked` fan-outs have been compared with the fresh data one by one.
        """
        lease, own = self._lease, self._step.node
        stale = with_sources({own}, self._nodes) - fresh
        joined = {
            name
            for node in self._nodes
            if node.id in stale and own not in (node.id, node.within)
            if not (isinstance(node, CallNode) and node.for_each is None and writes(lease, node))
            for name in node.reads
        }
        unchecked = (joined & fresh) - with_sources((each.node for each in checked), self._nodes)
        then, now = lease.scope(), lease.scope(fresh=True)
        return any(then.find(("nodes", name)) != now.find(("nodes", name)) for name in unchecked)

    def lost_fields(self, node: CallNode | EachNode, rows: Sequence[Any]) -> Iterable[Problem]:
        """Yield the fields that a list's conditions read, which all its rows had and none of the fresh `rows` has."""
        then, now = self._lease.scope(), self._lease.scope(fresh=True)
        before, rows = ([row for row in some if row is not None] for some in (list_for(node, then), rows))
        for one in (one for one in self._nodes if node.id in (one.id, one.within)):
            for path in paths_in([tested(one.cond), tested(getattr(one, "item_cond", None))]):
                if is_item(path):
                    had = all(follow(row, path[2:]) is not MISSING for row in before)
                    lost = had and bool(rows) and all(follow(row, path[2:]) is MISSING for row in rows)
                else:
                    had = then.find(path) is not MISSING
                    lost = had and now.find(path) is MISSING and isinstance(now.find(path[:-1]), dict)
                if lost:
                    yield at_node(one.id, f"the fresh data has no {as_authored(path)}.", "cond")

    def refuse_wrong_rows(self, problems: Iterable[Problem]) -> None:
        """Stop at a fresh row that cannot be rendered, since it may be that of an item which seems to have gone."""
        if wrong := next((problem for problem in problems if not owes_nothing(problem)), None):
            raise self._unread(wrong)

    def _unread(self, cause: Invalid | Problem) -> Invalid:
        advice = "Retry later, or without fresh reads."
        return Invalid(f'node "{self._step.node}" sent nothing, as its data could not be read again. {advice} {cause}')


class Recheck(FreshReads):
    """Judges the unsent calls of one list."""

    def __init__(self, listing: RoundList, run_node: RunNode) -> None:
        super().__init__(listing.lease, listing.step, run_node)
        self._list = listing
        rows, recipients = [call.item for call in listing.asked], [call.recipient for call in listing.asked]
        self._others = OtherPayments(listing.lease, listing.step, rows, recipients)
        self._wrong_rows: list[Problem] = []  # of the fresh data, but for those that were wrong before
        self.review = ""

    def verdicts(self, unsent: list[Asked]) -> dict[int, str]:
        """Give each call that gets an effect its reason for being skipped, or "" if it is to be sent."""
        lease, known, others = self._lease, self._list.pairs, self._others
        failed = any(each.state == EffectState.FAILED for each in self._list.earlier)
        since = {each.round for each in known.values()} | {1}
        overtaken = {round: others.overtaken_after(round, has_failures=failed) for round in since}
        gone = self._no_longer_asked() if lease.run.retry_terms.get("recheck") else set()
        verdicts: dict[int, str] = {}
        for call in unsent:
            was = known.get(call.position)
            earlier = overtaken[was.round if was else 1]
            reason = earlier.get(call.item) or earlier.get(call.recipient)
            if _concerns(call, others.made_up):
                verdicts[call.position] = Reason.MADE_UP_FOR
            elif was and reason:
                verdicts[call.position] = reason
            elif not (was and _concerns(call, others.may_be_made_up)):  # that one stays failed for now
                verdicts[call.position] = Reason.NO_LONGER_WANTED if call.position in gone else ""
                if reason == Reason.MADE_UP_FOR and not (self._list.earlier or call.position in gone):
                    self.review = Review.OVERLAP  # with no earlier list, a fallback looks like the item's next payment
        if any(verdicts.get(position) == Reason.NO_LONGER_WANTED for position in gone):
            self.refuse_wrong_rows(self._wrong_rows)
        if others.has_strays:
            self.review = Review.OVERLAP
        if all(verdicts.values()):
            self.review = ""
        return verdicts

    def _no_longer_asked(self) -> set[int]:
        """Make the reads again, and find the positions that they no longer ask for.

        A source drops what this run has paid too, so the rest of a paid item's work goes on, unless it pays again.
        """
        lease, step, asked, others = self._lease, self._step, self._list.asked, self._others
        fresh, upstream = self.read_again()
        paid, gone, subjects = others.paid(lease.steps[: step.position]), set[int](), set[str]()
        if self.reads_any(step, fresh):
            gone = {
                call.number
                for call in self._lost(self._list, [self._as_effect(call) for call in asked])
                if self._pays or not _concerns(call, paid)
            }
        upstream = [earlier for earlier in upstream if self.reads_any(earlier, fresh)]
        for earlier in upstream:  # its list cannot be made from fresh data, but those that it comes from can
            if isinstance(node := self._nodes[earlier.position], CallNode):
                listing, pays = RoundList(lease, earlier, node), moves_money(lease, earlier)
                lost = self._lost(listing, [effect for effect in listing.earlier if effect.position is not None])
                subjects |= {others.subject(e.item, e.recipient) for e in lost if not (pays and e.state in METERED)}
        strays = subjects - others.rows - (others.recipients - paid)
        if self._pays and (strays or self.has_unchecked_change(fresh, upstream)):
            self.review = Review.UNMATCHED
        subjects = (subjects if self._pays else subjects & others.rows) - paid - {""}
        return gone | {call.position for call in asked if _concerns(call, subjects)}

    def _as_effect(self, call: Asked) -> Earlier:
        """Number a call by its position, so that new ones can be matched too."""
        was = self._list.pairs.get(call.position, Earlier(0, 0))
        return was._replace(id=call.position, number=call.position, **call._asdict())

    def _lost(self, listing: RoundList, effects: list[Earlier]) -> list[Earlier]:
        """Find the effects that fresh data does not ask for. A payment that it may ask for is put to a person."""
        lease, scope = self._lease, self._lease.scope(fresh=True)
        rows = list_for(listing.node, scope) if lease.is_wanted(listing.step, fresh=True) else []
        asked, known = list[Asked](), {each.item for each in listing.earlier if each.reason == Reason.BAD_ROW}
        for item in listing.render(scope, rows):
            if isinstance(item, Item):
                asked.append(listing.asked_by(item, rows))
            elif not (isinstance(item, BadRow) and row_digest(rows[item.position]) in known):
                self._wrong_rows.append(item)
        self._wrong_rows += self.lost_fields(listing.node, rows)
        pairs = match(effects, asked)
        unsure = cannot_tell(effects, asked, pairs) if self._pays else set()
        if any(effect.number in unsure and not effect.is_dealt_with for effect in effects):
            self.review = Review.UNMATCHED
        kept = unsure | {effect.number for effect in pairs.values()}
        return [effect for effect in effects if effect.number not in kept]


def _concerns(call: Asked | Earlier, subjects: set[str]) -> bool:
    return call.item in subjects or call.recipient in subjects
