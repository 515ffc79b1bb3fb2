"""Freeze the calls that a chunk of items makes at one stage of an `each`, beside those of earlier rounds."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import count

from django.db import transaction

from engine.admission.fallback_keys import Refusals
from engine.admission.freezing import Freezer, digest_after
from engine.admission.matching import Asked, Earlier, match
from engine.core.data import Json, printable
from engine.core.errors import Problem
from engine.models import EffectState, Reason
from engine.models.runs import Review
from engine.planning.item_flow import failure
from engine.planning.items import BadRow
from engine.planning.plan import Item
from engine.planning.stage_rows import StageRows
from engine.store.frozen import FrozenEffect
from engine.store.items import StoredItem
from engine.workflow.nodes import CallNode
from engine.workflow.templates import Scope


class StageCalls:
    """Freezes one stage's calls. An effect's position is its item's number. So is its index, unless it fans out."""

    def __init__(
        self,
        node: CallNode,
        freezer: Freezer,
        scope: Scope,
        currency: str,
        retry_terms: Json,
        fresh: Callable[[], Freezer] | None,
    ) -> None:
        """Set up a stage. `fresh` gives the freezer for reads that a retry makes again, if it makes any."""
        assert node.stage
        self._node, self._freezer, self._scope, self._currency = node, freezer, scope, currency
        self._step, self._fans_out = freezer.step, node.stage.subitems is not None
        self._fresh = None if freezer.action.writes or node.stage.model else fresh
        self._chosen = (retry_terms.get("only") or {}).get(node.id)  # the failed effects that a retry is limited to
        self.amounts: Mapping[int, int] = {}  # those that approvers have lowered

    @cached_property
    def _again(self) -> Freezer:
        assert self._fresh
        return self._fresh()

    def store(self, items: Sequence[StoredItem], rows: StageRows, refused: Sequence[Refusals]) -> None:
        """Freeze the calls of these items, of which `rows` has those that ask for any, and note their indexes."""
        name, asked, earlier = self._node.id, self._render(items, rows, refused), self._earlier(items)
        self._effects, self._new, self._spare = list[FrozenEffect](), list[Item](), count(self._step.list_length)
        read_again = []
        for item in items:
            note, before = item.notes.get(name), earlier.get(item.index, [])
            if note is None or note["state"] != "waiting":
                if note is None or note["state"] == "skipped":
                    self._drop(before)
            elif self._fresh and before and all(effect.state == EffectState.SUCCEEDED for effect in before):
                read_again.append(item)
            else:
                indexes = self._pair(item, asked[item.index], before)
                if self._fans_out:
                    note["calls"] = indexes
        fresh = list(self._read_again(read_again, asked))
        with transaction.atomic() if fresh and self._effects else nullcontext():  # the items move with both, or not
            if fresh:
                self._again.store(fresh)
            if self._effects:
                self._freezer.store(self._effects, self._new)

    def _render(
        self, items: Sequence[StoredItem], rows: StageRows, refused: Sequence[Refusals]
    ) -> dict[int, list[tuple[Item, object]]]:
        """Render each item's calls, with the row that they are for. An item with one that is wrong fails here."""
        asked, faults = defaultdict[int, list[tuple[Item, object]]](list), dict[int | None, Problem]()
        for call in self._freezer.render(self._node, self._scope, self._currency, rows):
            if isinstance(call, Item):
                scope = rows.scopes[call.position]
                for stage in refused if refused and self._freezer.moves_money(call) else ():
                    call = stage.stand_in(call, scope)
                asked[scope.number].append((Item(scope.number, *call[1:]), scope.item))
            else:
                faults.setdefault(rows.scopes[call.position].number if isinstance(call, BadRow) else None, call)
        for item in items if faults else ():
            fault = faults.get(item.index) or faults.get(None)
            if fault and item.notes.get(self._node.id, {}).get("state") == "waiting":
                item.notes[self._node.id] = failure(printable(str(fault)))
        return asked

    def _earlier(self, items: Sequence[StoredItem]) -> dict[int, list[Earlier]]:
        found = defaultdict[int, list[Earlier]](list)
        if self._step.round > 1 and items:
            numbers = {"position__in" if self._fans_out else "index__in": [item.index for item in items]}
            for effect in self._freezer.earlier(self._step.effects.filter(superseded=False, **numbers)):
                found[effect.position or 0].append(effect._replace(position=None, item=""))
        return found

    def _pair(self, item: StoredItem, asked: list[tuple[Item, object]], before: list[Earlier]) -> list[int]:
        """Give each call its effect: one that stands, the next generation of one that was not sent, or a new one."""
        freezer = self._freezer
        pairs: dict[int, Earlier] = {}
        if before:
            calls = [Asked(n, freezer.asked(call), "", "") for n, (call, _) in enumerate(asked)]
            pairs = match(before, calls)
            gone = [effect for effect in before if effect not in pairs.values()]
            if gone and any("step" in note for note in item.notes.values()):
                # Fresh data can take a call out of a retry, and never changes or adds one.
                self._drop(gone)
                asked = [asked[n] for n in sorted(pairs)]
                pairs = dict(enumerate(pairs[n] for n in sorted(pairs)))
                if not self._fans_out:
                    return []
            elif not self._fans_out:  # an item has one such call, and what was sent stands whatever is asked now
                pairs = {0: before[0]}
            else:
                self._drop(gone)
                if len(pairs) < len(asked) and freezer.action.writes and any(each.is_dealt_with for each in gone):
                    self._ask_for_review()
        indexes = []
        for n, (call, row) in enumerate(asked):
            was = pairs.get(n)
            indexes.append(was.number if was else next(self._spare) if self._fans_out else item.index)
            if was is None:
                self._effects.append(freezer.new(call, indexes[-1], row, item.row_text))
                self._new.append(call)
            elif self._is_due(was):
                self._effects.append(freezer.renew(was, call, row, self.amounts))
                self._new += [] if was.content == freezer.asked(call) else [call]
        return indexes

    def _is_due(self, effect: Earlier) -> bool:
        if effect.state != EffectState.FAILED:
            return effect.reason in (Reason.NOT_REACHED, Reason.NO_LONGER_WANTED)
        return not self._fans_out or self._chosen is None or effect.number in self._chosen

    def _drop(self, effects: Sequence[Earlier]) -> None:
        """Replace the failures that an item no longer asks for with effects that say so."""
        if failed := [effect for effect in effects if effect.state == EffectState.FAILED]:
            self._effects += self._freezer.withdraw(failed)

    def _ask_for_review(self) -> None:
        """Mark the list for review in memory only. The freezer saves that with the new effects, under the lease."""
        step = self._step
        step.review, step.list_digest = Review.CHANGED, digest_after(step, f"round {step.round}")

    def _read_again(
        self, items: Sequence[StoredItem], asked: dict[int, list[tuple[Item, object]]]
    ) -> Iterator[FrozenEffect]:
        spare = count(self._again.step.list_length if items else 0)
        for item in items:
            indexes = [next(spare) for _ in asked[item.index]]
            item.notes[self._node.id] |= {"step": self._again.step.id, "calls": indexes}
            for index, (call, row) in zip(indexes, asked[item.index], strict=True):
                yield self._again.new(call, index, row)
