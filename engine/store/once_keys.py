"""Read which effect has each `once_key`."""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from engine.core.data import data_digest
from engine.models import EffectState, OnceKey
from engine.planning.plan import Item


class Owner(NamedTuple):
    effect_id: int
    args_digest: str
    state: str
    run_id: uuid.UUID
    asked_digest: str = ""  # of its arguments before an approver lowered them


def once_digest(action_id: str, connection: str, key: str | None) -> str:
    return "" if key is None else data_digest([action_id, connection, key])


def owners_of(digests: Iterable[str]) -> dict[str, Owner]:
    if not (wanted := set(digests) - {""}):
        return {}
    found = OnceKey.objects.filter(pk__in=wanted)
    columns = ("digest", "effect_id", "args_digest", "effect__state", "effect__step__run_id")
    return {
        digest: Owner._make([*rest, data_digest(original["args"]) if original else ""])
        for digest, *rest, original in found.values_list(*columns, "effect__original")
    }


def sent_before(action_id: str, connection: str, items: Sequence[Item]) -> set[int]:
    """Find the positions of the items whose `once_key` has succeeded."""
    digests = {item.position: once_digest(action_id, connection, item.once_key) for item in items}
    sent = {digest for digest, owner in owners_of(digests.values()).items() if owner.state == EffectState.SUCCEEDED}
    return {position for position, digest in digests.items() if digest in sent}
