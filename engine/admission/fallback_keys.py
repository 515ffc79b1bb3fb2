"""Let a fallback that moves money stand in for the writes that were refused, so that no run sends both.

It takes their `once_key`s and, where it pays the same amount, counts as that write in the check for repeats.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from engine.actions.protocol import BadArgument
from engine.admission.freezing import Freezer
from engine.core.errors import Invalid
from engine.models import EffectState
from engine.planning.arguments import ArgumentBinder
from engine.planning.items import once_keys
from engine.planning.plan import Item
from engine.store import bulk
from engine.store.items import StageCall, StoredItem, calls_of
from engine.store.once_keys import own_keys
from engine.workflow.nodes import CallNode
from engine.workflow.templates import ItemScope, Scope


class Refusals:
    """The writes that one stage has had refused, for a chunk of items. Nothing is read until a handler pays."""

    def __init__(self, node: CallNode, freezer: Freezer, scope: Scope, items: Sequence[StoredItem]) -> None:
        self._freezer, self._items = freezer, items
        self._keys_of = once_keys(ArgumentBinder(node, freezer.action, scope))

    @cached_property
    def _calls(self) -> dict[int, list[StageCall]]:
        return calls_of(self._freezer.step, self._items)

    @cached_property
    def _fingerprints(self) -> dict[tuple[object, ...], list[int]]:
        """Those of the refused writes, by item and price."""
        found = defaultdict[tuple[object, ...], list[int]](list)
        indexes = [call.number for calls in self._calls.values() for call in calls]
        refused = self._freezer.step.failures.filter(index__range=(min(indexes, default=0), max(indexes, default=0)))
        for *key, fingerprint in bulk.select(refused, ["position", "amount", "currency", "fingerprint"]):
            found[tuple(key)].append(fingerprint)
        return found

    def stand_in(self, call: Item, scope: ItemScope) -> Item:
        """Give a handler's call the key of its own subitem, even if that was sent, or else all that were refused."""
        calls = self._calls.get(scope.number, ())
        was_refused = {own_keys(one.once_key): one.state == EffectState.FAILED for one in calls}
        keys = [key for key, refused in was_refused.items() if key and refused]
        with suppress(BadArgument, Invalid):
            if len(was_refused) > 1 and (own := self._freezer.key_digests(self._keys_of(scope))) in was_refused:
                keys = [own]
        equal = self._fingerprints.get((scope.number, *call.money)) if call.money else None
        return call._replace(
            stands_in_for=(*call.stands_in_for, *keys), counts_as=equal.pop() if equal else call.counts_as
        )
