"""Read which effect has each `once_key`.

An effect's `once_key` column has the digests of its own keys, divided by spaces. For a fallback that moves money there
follow, after a plus sign, those of the refused writes that it stands in for.
"""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from engine.core.data import data_digest
from engine.models import EffectState, OnceKey
from engine.planning.plan import Item, OnceKeys
from engine.store import bulk


class Owner(NamedTuple):
    effect_id: int
    args_digest: str
    state: str
    run_id: uuid.UUID
    position: int | None
    once_key: str
    amount: int = 0
    currency: str = ""
    asked_digest: str = ""  # of its arguments before an approver lowered them


def once_digests(action_id: str, connection: str, keys: OnceKeys) -> str:
    return " ".join([data_digest([action_id, connection, key]) for key in keys]) if keys else ""


def own_keys(once_key: str) -> str:
    return once_key.partition("+")[0]


def refused_keys(once_key: str) -> str:
    return once_key.partition("+")[2]


def digests_in(once_key: str) -> list[str]:
    return once_key.replace("+", " ").split()


def owners_of(once_keys: Iterable[str]) -> dict[str, Owner]:
    """Find the owner of each digest in these keys that has one."""
    if not (wanted := set(digests_in(" ".join(once_keys)))):
        return {}
    names = "state", "step__run_id", "position", "once_key", "amount", "currency", "original"
    columns = [f"effect__{name}" for name in names]
    found = OnceKey.objects.filter(pk__in=wanted).values_list("digest", "effect_id", "args_digest", *columns)
    return {
        digest: Owner._make([*rest, data_digest(original["args"]) if original else ""])
        for digest, *rest, original in found
    }


def sent_before(action_id: str, connection: str, items: Sequence[Item]) -> set[int]:
    """Find the positions of the items whose `once_key` has succeeded."""
    keys = {item.position: once_digests(action_id, connection, item.once_keys) for item in items}
    sent = {digest for digest, owner in owners_of(keys.values()).items() if owner.state == EffectState.SUCCEEDED}
    return {position for position, key in keys.items() if not sent.isdisjoint(key.split())} if sent else set()


def first_results(once_keys: Sequence[str]) -> dict[str, str | None]:
    """Find, for each of these keys that has been sent, the stored text of that write's result."""
    owners = OnceKey.objects.filter(pk__in=digests_in(" ".join(once_keys)))
    results = {row[0]: row[1] for row in bulk.select(owners, ["digest", "effect__result"])} if once_keys else {}
    return {key: results[digest] for key in once_keys for digest in reversed(digests_in(key)) if digest in results}
