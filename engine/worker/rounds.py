"""Store a node's list in a later round: what is recorded stands, what failed is renewed, and what is new is added."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from engine.admission.freezing import ask_for_review, in_chunks, row_digest
from engine.admission.matching import Asked, Earlier, match
from engine.core.data import printable
from engine.core.errors import Invalid, Problem
from engine.models import Effect, EffectState, Step
from engine.models.runs import Review
from engine.planning.items import list_for
from engine.planning.plan import Item
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.store.rows import run
from engine.worker.lease import RunLease
from engine.workflow.nodes import CallNode
from engine.workflow.templates import Scope


class RoundList:
    """One call node's list in this round, beside the effects that it already has.

    Storing it again after a crash changes nothing, since this round's own effects are then among those that match.
    """

    def __init__(self, lease: RunLease, step: Step, node: CallNode) -> None:
        self.lease, self.step, self.node = lease, step, node
        self.freezer = lease.freezer(step, lease.node_plan(step).action)
        self.earlier = list(self._read_effects())

    def _read_effects(self) -> Iterator[Earlier]:
        for start in range(0, self.step.list_length, CHUNK):
            effects = self.step.effects.filter(superseded=False, index__range=(start, start + CHUNK - 1))
            yield from self.freezer.earlier(effects)

    def render(self, scope: Scope, rows: Sequence[Any]) -> Iterator[Item | Problem]:
        return self.freezer.render(self.node, scope, self.lease.workflow.currency, rows)

    def asked_by(self, item: Item, rows: Sequence[Any]) -> Asked:
        content = self.freezer.asked(item)
        return Asked(item.position, content, row_digest(rows[item.position]), printable(item.recipient, 200))

    def read(self, *, wanted: bool = True) -> None:
        """Work out the list and match it. If the node's condition no longer holds, that only keeps its results."""
        self._scope, self._rows, self.asked = self.lease.scope(), list[Any](), list[Asked]()
        with suppress(*() if wanted else (Invalid,)):
            rows = self._rows = list(list_for(self.node, self._scope))
            chunks = in_chunks(self.render(self._scope, rows))
            self.asked = [self.asked_by(item, rows) for chunk in chunks for item in chunk]
        self.pairs = match(self.earlier, self.asked)
        if not wanted:
            self.pairs = {position: effect for position, effect in self.pairs.items() if not effect.is_unsent}
            self.asked = [call for call in self.asked if call.position in self.pairs]

    def unsent(self) -> list[Asked]:
        """Find the calls that this round would send: the new ones, and those that failed or were not reached."""
        only = self.lease.run.retry_terms.get("only")
        chosen = None if only is None else set(only.get(self.step.node, ()))

        def is_due(effect: Earlier) -> bool:
            picked = chosen is None or effect.state != EffectState.FAILED or effect.number in chosen
            return effect.is_unsent and effect.round < self.step.round and picked

        return [call for call in self.asked if call.position not in self.pairs or is_due(self.pairs[call.position])]

    def store(self, verdicts: dict[int, str], review: str = "") -> None:
        """Commit the list. `verdicts` has each position that gets an effect, with its reason if it is to be skipped."""
        lease, step, freezer = self.lease, self.step, self.freezer
        places = {effect.id: position for position, effect in self.pairs.items()}
        gone = [effect for effect in self.earlier if effect.id not in places]
        adds = any(not reason and position not in self.pairs for position, reason in verdicts.items())
        if adds and freezer.action.writes and any(effect.is_dealt_with for effect in gone):
            review = Review.CHANGED
        if review:
            with lease.commit("freeze"):
                ask_for_review(step, review)
        moved = [
            (each.id, each.state, places.get(each.id)) for each in self.earlier if each.position != places.get(each.id)
        ]
        for start in range(0, len(moved), CHUNK):
            with lease.commit("freeze"):
                run(bulk.transition(Effect, ("position",), moved[start : start + CHUNK]))
        self._drop([effect for effect in gone if effect.state == EffectState.FAILED])
        taken, spare = {effect.number for effect in self.earlier}, count(max(step.list_length, len(self._rows)))
        rows = [row if position in verdicts else None for position, row in enumerate(self._rows)]
        for chunk in in_chunks(self.render(self._scope, rows)):
            effects = []
            for item in chunk:
                position = item.position
                if was := self.pairs.get(position):
                    effect = freezer.renew(was, item, rows[position], lease.pin.allowance(step.node).amounts)
                else:
                    effect = freezer.new(item, next(spare) if position in taken else position, rows[position])
                effect.reason = effect.reason or verdicts[position]
                effects.append(effect)
            freezer.store(
                effects, [item for item in chunk if not (item.position in self.pairs or verdicts[item.position])]
            )
        freezer.finish(len(rows))

    def _drop(self, failures: list[Earlier]) -> None:
        """Replace failures that the list no longer has with effects that say so."""
        for start in range(0, len(failures), CHUNK):
            effects = self.freezer.withdraw(failures[start : start + CHUNK])
            for effect in effects:
                effect.position = None
            self.freezer.store(effects)
