"""Decide whether another effect's hold on a `once_key` keeps a write from being sent."""

import json
import uuid
from collections.abc import Sequence

from engine.core.data import data_digest
from engine.models import Effect, EffectState, Reason
from engine.store import bulk
from engine.store.frozen import FrozenEffect
from engine.store.once_keys import Owner, digests_in, owners_of, refused_keys


class KeyClaims:
    """The keys that one transaction has read, and the rows of those that it has `taken`."""

    def __init__(self, run_id: uuid.UUID) -> None:
        self._run_id, self._read = run_id, {""}
        self._owners: dict[str, Owner] = {}
        self._positions: dict[int, int | None] = {}  # of stored fallbacks, by id
        self.taken: list[bulk.Row] = []

    def read_ahead(self, effects: Sequence[FrozenEffect]) -> None:
        if unread := {effect.once_key for effect in effects} - self._read:
            self._owners |= owners_of(unread)
            self._read |= unread
        if ids := [one.id for one in effects if one.id and "+" in one.once_key and one.id not in self._positions]:
            self._positions |= Effect.objects.filter(id__in=ids).values_list("id", "position")

    def rival(self, effect: FrozenEffect) -> tuple[str, Owner] | None:
        """Find the first of an effect's keys that another has, and its owner.

        An item's fallback may be several payments. One holds the refused key, and the rest go once it has succeeded.
        """
        for digest in digests_in(effect.once_key):
            if (owner := self._owners.get(digest)) and owner.effect_id != effect.id:
                item = self._run_id, self._positions.get(effect.id, effect.position), EffectState.SUCCEEDED
                shared = all(digest in refused_keys(one.once_key) for one in (effect, owner))
                if not (shared and (owner.run_id, owner.position, owner.state) == item):
                    return digest, owner
        return None

    def take(self, effect: FrozenEffect) -> None:
        owner = Owner(effect.id, _args_digest(effect), EffectState.SENDING, self._run_id, None, effect.once_key)
        for digest in digests_in(effect.once_key):
            if digest not in self._owners:
                self._owners[digest] = owner
                self.taken.append((digest, effect.id, owner.args_digest))

    def after_it_was_sent(self, effect: FrozenEffect, digest: str, owner: Owner) -> tuple[str, str, str]:
        """Give the state, reason and error of an effect whose rival has succeeded."""
        where = "this run" if owner.run_id == self._run_id else f"run {owner.run_id}"
        if _args_digest(effect) in (owner.args_digest, owner.asked_digest):
            return EffectState.SKIPPED, Reason.ALREADY_SENT, f"Its once_key was already sent by {where}."
        if not any(digest in refused_keys(one.once_key) for one in (effect, owner)):
            return EffectState.FAILED, "", f"Its once_key was sent by {where} with other arguments."
        if effect.amount and (effect.amount, effect.currency) == (owner.amount, owner.currency):
            return EffectState.SKIPPED, Reason.MADE_UP_FOR, f"Its once_key was paid in another way by {where}."
        return EffectState.FAILED, "", f"Its once_key was taken by {where}, which may have paid it in another way."


def _args_digest(effect: FrozenEffect) -> str:
    return data_digest(json.loads(effect.args))
