"""Give a fallback that moves money the `once_key`s of the writes that it stands in for, so that no run sends both."""

from collections.abc import Sequence
from contextlib import suppress

from engine.actions.protocol import BadArgument
from engine.admission.freezing import Freezer
from engine.core.errors import Invalid
from engine.models import EffectState
from engine.planning.arguments import ArgumentBinder
from engine.planning.items import once_keys
from engine.store.items import StoredItem, calls_of
from engine.store.once_keys import own_keys
from engine.workflow.nodes import CallNode
from engine.workflow.templates import ItemScope, Scope


class RefusedKeys:
    """The keys of the writes that one stage has had refused, for a chunk of items."""

    def __init__(self, node: CallNode, freezer: Freezer, scope: Scope, items: Sequence[StoredItem]) -> None:
        self._freezer, self._keys_of = freezer, once_keys(ArgumentBinder(node, freezer.action, scope))
        self._was_refused = {
            number: {own_keys(call.once_key): call.state == EffectState.FAILED for call in calls}
            for number, calls in calls_of(freezer.step, items).items()
        }

    def of(self, scope: ItemScope) -> list[str]:
        """List those that a handler's call stands in for: that of its own subitem, even if it was sent, or else all."""
        keys = self._was_refused.get(scope.number, {})
        with suppress(BadArgument, Invalid):
            if len(keys) > 1 and (key := self._freezer.key_digests(self._keys_of(scope))) in keys:
                return [key]
        return [key for key, refused in keys.items() if refused]
