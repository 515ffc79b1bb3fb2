"""`once_key`: an effect that any run has sent, or may have, is not sent again."""

import json
from collections.abc import Sequence
from datetime import timedelta

from engine.core.data import data_digest
from engine.ledger.effects import Meter
from engine.models import EffectState, OnceKey
from engine.store import bulk
from engine.store.frozen import FrozenEffect


class OnceKeys:
    """For one transaction, under the connection's lock: keys belong to a connection, so rivals take turns."""

    def __init__(self, meter: Meter, candidates: Sequence[FrozenEffect]) -> None:
        self._meter = meter
        self._taken: list[bulk.Row] = []
        self._owners: dict[str, tuple[int, str, str, object]] = {}
        if digests := {effect.once_key for effect in candidates if effect.once_key}:
            fields = ("digest", "effect_id", "args_digest", "effect__state", "effect__step__run_id")
            self._owners = {row[0]: row[1:] for row in OnceKey.objects.filter(pk__in=digests).values_list(*fields)}

    def turns_away(self, effect: FrozenEffect) -> bool:
        """True if another effect has the key, in which case this one has been skipped, failed or told to wait."""
        owner = self._owners.get(effect.once_key)
        if owner is None or owner[0] == effect.id:
            return False
        meter, (_, args_digest, state, run_id) = self._meter, owner
        where = "this run" if run_id == meter.run.id else f"run {run_id}"
        if state != EffectState.SUCCEEDED:
            wait = timedelta(seconds=0.5 if state == EffectState.SENDING else 5)
            meter.move(effect, EffectState.PENDING, due_at=meter.now + wait)
        elif args_digest == data_digest(json.loads(effect.args)):
            meter.move(effect, EffectState.SKIPPED, error=f"Its once_key was already sent by {where}.")
        else:
            meter.move(effect, EffectState.FAILED, error=f"Its once_key was sent by {where} with other arguments.")
        return True

    def take(self, effect: FrozenEffect) -> None:
        if effect.once_key and effect.once_key not in self._owners:
            args_digest = data_digest(json.loads(effect.args))
            self._owners[effect.once_key] = (effect.id, args_digest, EffectState.SENDING, self._meter.run.id)
            self._taken.append((effect.once_key, effect.id, args_digest))

    def save(self) -> None:
        bulk.insert(OnceKey, ("digest", "effect_id", "args_digest"), self._taken)
