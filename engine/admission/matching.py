"""Match the calls that a list asks for with those that earlier rounds made. It reads no database."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from engine.models import EffectState, Reason


class Asked(NamedTuple):
    """A call that a list asks for. `content` digests its action, arguments and `once_key`, and `item` its row."""

    position: int
    content: str
    item: str
    recipient: str


class Earlier(NamedTuple):
    """An effect that the step already has."""

    id: int
    number: int  # its index
    generation: int = 0
    identity: str = ""
    round: int = 0
    state: str = EffectState.PENDING
    reason: str = ""
    position: int | None = None
    item: str = ""
    recipient: str = ""
    content: str = ""

    @property
    def is_unsent(self) -> bool:
        """Whether a retry may send it: it certainly did not happen, and nobody has ruled it out."""
        return self.state == EffectState.FAILED or self.reason == Reason.NOT_REACHED

    @property
    def is_dealt_with(self) -> bool:
        """Whether it happened, may have, or was kept from happening by an approver."""
        if self.state == EffectState.SKIPPED:
            return self.reason in (Reason.LEFT_OUT, Reason.ALREADY_SENT)
        return self.state not in (EffectState.FAILED, EffectState.PENDING)


def match(earlier: Iterable[Earlier], asked: Iterable[Asked]) -> dict[int, Earlier]:
    """Pair positions with effects of equal content, as a multiset: two equal rows stay two.

    An effect keeps its own row and place where it can. When a list has fewer equal rows than before, those that were
    sent are paired first, so that the remaining row is not paid again.
    """
    pairs: dict[int, Earlier] = {}
    effects, calls = list(earlier), list(asked)
    for by_row in (True, False):
        groups = defaultdict[tuple[str, str], list[Earlier]](list)
        places = defaultdict[tuple[str, str], list[int]](list)
        for effect in effects:
            groups[effect.content, effect.item if by_row else ""].append(effect)
        for call in calls:
            places[call.content, call.item if by_row else ""].append(call.position)
        for key in groups.keys() & places.keys():
            kept = sorted(groups[key], key=lambda effect: (not effect.is_dealt_with, effect.number))[: len(places[key])]
            free = set(places[key])
            staying = {
                effect.position: effect for effect in kept if effect.position is not None and effect.position in free
            }
            moving = [
                effect for effect in kept if effect.position is None or staying.get(effect.position) is not effect
            ]
            pairs |= staying | dict(zip(sorted(free - staying.keys()), moving, strict=False))
        paired = {effect.id for effect in pairs.values()}
        effects = [effect for effect in effects if effect.id not in paired]
        calls = [call for call in calls if call.position not in pairs]
    return pairs


def cannot_tell(earlier: Iterable[Earlier], asked: Iterable[Asked], pairs: dict[int, Earlier]) -> set[int]:
    """Find the numbers of the effects that have no pair, though an equal call whose row has changed may be theirs."""
    guessed = {call.content for call in asked if call.position in pairs and pairs[call.position].item != call.item}
    paired = {effect.id for effect in pairs.values()}
    return {effect.number for effect in earlier if effect.content in guessed and effect.id not in paired}
