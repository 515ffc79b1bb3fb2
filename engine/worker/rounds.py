"""Storing a node's list in a later round: what is recorded stands, what failed is renewed, and what is new is added."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from engine.actions.lowering import with_amount
from engine.actions.protocol import BadArgument
from engine.admission.freezing import digest_after, in_chunks, row_digest
from engine.core.data import printable
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Money
from engine.models import Effect, EffectState, Reason, Step
from engine.models.runs import Review
from engine.planning.items import item_problem, list_for
from engine.planning.plan import Item
from engine.store import bulk
from engine.store.frozen import CHUNK, FrozenEffect, original_of
from engine.store.rows import run
from engine.worker.lease import RunLease
from engine.worker.matching import Asked, Earlier, match
from engine.workflow.nodes import CallNode
from engine.workflow.templates import Scope

_COLUMNS = (
    "id",
    "index",
    "generation",
    "identity",
    "round",
    "state",
    "reason",
    "position",
    "item",
    "recipient",
    "once_key",
    "args",
    "original",
)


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
            for *row, once_key, args, original in bulk.select(effects, _COLUMNS):
                asked = json.loads(original)["args"] if original else json.loads(args)  # the list still asks for all
                yield Earlier._make([*row, self.freezer.content_of(asked) + once_key])

    def render(self, scope: Scope, rows: Sequence[Any]) -> Iterator[Item | Problem]:
        return self.freezer.render(self.node, scope, self.lease.workflow.currency, rows)

    def asked_by(self, item: Item, rows: Sequence[Any]) -> Asked:
        content = self.freezer.content_of(item.args) + self.freezer.once_key_of(item)
        return Asked(item.position, content, row_digest(rows[item.position]), printable(item.recipient, 200))

    def read(self, *, wanted: bool = True) -> None:
        """Work out the list and match it. If the node's condition no longer holds, that only keeps its results."""
        self._scope, self._rows, self.asked = self.lease.scope(), list[Any](), list[Asked]()
        with suppress(*() if wanted else (Invalid,)):
            rows = self._rows = list(list_for(self.node, self._scope))
            chunks = in_chunks(self.node, self.render(self._scope, rows))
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
                step.review, step.list_digest = review, digest_after(step, f"round {step.round}")
                step.save(update_fields=["review", "list_digest"])
        moved = [
            (each.id, each.state, places.get(each.id)) for each in self.earlier if each.position != places.get(each.id)
        ]
        for start in range(0, len(moved), CHUNK):
            with lease.commit("freeze"):
                run(bulk.transition(Effect, ("position",), moved[start : start + CHUNK]))
        self._drop([effect for effect in gone if effect.state == EffectState.FAILED])
        taken, spare = {effect.number for effect in self.earlier}, count(max(step.list_length, len(self._rows)))
        rows = [row if position in verdicts else None for position, row in enumerate(self._rows)]
        for chunk in in_chunks(self.node, self.render(self._scope, rows)):
            effects = []
            for item in chunk:
                position = item.position
                if was := self.pairs.get(position):
                    effect = self._renewed(was, item, rows[position])
                else:
                    effect = freezer.new(item, next(spare) if position in taken else position, rows[position])
                effect.reason = verdicts[position]
                effects.append(effect)
            freezer.store(
                effects, [item for item in chunk if not (item.position in self.pairs or verdicts[item.position])]
            )
        freezer.finish(len(rows))

    def _renewed(self, was: Earlier, item: Item, row: Any) -> FrozenEffect:
        """Make an item's next generation, for no more than an approver lowered it to."""
        most, original = self.lease.pin.allowance(self.step.node).amounts.get(was.number), None
        if most and item.money and item.money.minor > most:
            money, original = Money(most, item.money.currency), original_of(item.money.minor, item.args)
            try:
                item = item._replace(args=with_amount(self.freezer.action, item.args, money), money=money)
            except BadArgument as error:
                raise Invalid([item_problem(self.node, error, f"item {was.number + 1}")]) from None
        effect = self.freezer.make(item, was.number, was.generation + 1, was.identity, row_digest(row), row)
        effect.original = original
        return effect

    def _drop(self, failures: list[Earlier]) -> None:
        """Replace failures that the list no longer has with effects that say so."""
        for start in range(0, len(failures), CHUNK):
            effects = []
            for was in Effect.objects.filter(id__in=[each.id for each in failures[start : start + CHUNK]]):
                item = Item(was.index, was.args, was.units, was.money, was.recipient, None)
                effect = self.freezer.make(item, was.index, was.generation + 1, was.identity, was.item, was.source)
                effect.position, effect.reason = None, Reason.NO_LONGER_WANTED
                effect.original = was.original and original_of(**was.original)
                effects.append(effect)
            self.freezer.store(effects)
