"""Read, for a person who decides, the records that waiting writes would change."""

from collections.abc import Iterator, Sequence

from engine.actions.protocol import Changes, Failed
from engine.admission.doubt import call_of, providers_of
from engine.models import Effect, Step


def changes_by(step: Step, effects: Sequence[Effect]) -> Iterator[Changes | Failed | None]:
    """Ask each effect's provider how its records stand now. It stops at a read that fails, which may have been slow."""
    providers = providers_of(step)
    for effect in effects:
        if effect.action not in providers:
            found: Changes | Failed | None = Failed("Its action or its connection has been removed.")
        else:
            action, point = providers[effect.action]
            found = action.changes(point, call_of(effect))
        yield found
        if isinstance(found, Failed):
            return
