"""Give a fallback that moves money the `once_key` of the write that it stands in for, so that no run sends both."""

from collections.abc import Callable, Sequence

from engine.admission.freezing import Freezer
from engine.models import OnceKey
from engine.planning.arguments import ArgumentBinder
from engine.planning.items import once_keys
from engine.planning.plan import Item
from engine.store.once_keys import owners_of
from engine.workflow.nodes import CallNode
from engine.workflow.templates import ItemScope, Scope

KeyOf = Callable[[ItemScope], str]


def key_reader(node: CallNode, freezer: Freezer, scope: Scope) -> KeyOf:
    """Make a function that gives the digest of an item's `once_key` at a stage."""
    key_of = once_keys(ArgumentBinder(node, freezer.action, scope))
    return lambda item: freezer.key_digest(key_of(item))


def with_refused_keys(
    freezer: Freezer, refused_key: KeyOf, calls: Sequence[Item], scopes: Sequence[ItemScope]
) -> dict[int, Item]:
    """Give each item's first payment the refused write's key. Return the calls that have changed, by position.

    A call keeps its own key if that is taken already, or if an earlier handler has paid the item.
    """
    step, first = freezer.step, dict[int, Item]()
    for call in filter(freezer.moves_money, calls):
        scope = scopes[call.position]
        first.setdefault(scope.number, call._replace(stands_in_for=refused_key(scope)))
    earlier = OnceKey.objects.filter(effect__step__run=step.run_id, effect__step__position__lt=step.position)
    keys = [call.stands_in_for for call in first.values()]
    paid = set(earlier.filter(pk__in=keys).values_list("digest", "effect__position"))
    taken = owners_of(freezer.key_digest(call.once_key) for call in first.values())
    return {
        call.position: call
        for number, call in first.items()
        if (call.stands_in_for, number) not in paid and freezer.key_digest(call.once_key) not in taken
    }
