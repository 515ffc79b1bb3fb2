"""Build the question that a person is asked about effects that may or may not have happened."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from engine.actions.protocol import Action, Call, Endpoint
from engine.core.sizes import Size
from engine.models import Connection, Effect, EffectState, Reason, Run, Step
from engine.models.holds import DoubtDetails
from engine.planning.gate import Demand
from engine.store.frozen import load
from engine.store.registry import catalog, endpoint

EFFECTS_IN_A_REQUEST = 1_000


class Question(NamedTuple):
    """The parts of an `unknown_outcome` hold."""

    reason: str
    details: DoubtDetails
    demand: Demand


def being_checked(run: Run) -> QuerySet[Effect]:
    """Find the effects in doubt that the engine still means to resend or look up."""
    return run.effects.filter(state=EffectState.UNKNOWN, reason=Reason.CHECKING)


def resume_doubt(run: Run) -> None:
    """Make due at once the effects that could not be resent while the run stood still."""
    being_checked(run).update(due_at=timezone.now())


def question_about(step: Step, *, may_resend: bool, after: int = -1, asked_by: str = "") -> Question | None:
    """Word the question about a step's doubt beyond the index `after`, if any of it is left to a person."""
    unknown = step.effects.filter(state=EffectState.UNKNOWN, reason=Reason.NEEDS_PERSON, index__gt=after)
    effects = load(Effect.objects.filter(id__in=unknown.order_by("index")[:EFFECTS_IN_A_REQUEST]))
    if not effects:
        return None
    calls = "1 call" if len(effects) == 1 else f"{len(effects):,} calls"
    return Question(
        f"{calls} may or may not have happened, and nothing that the engine can ask will tell.",
        DoubtDetails([effect.key(step) for effect in effects], may_resend, effects[-1].index, asked_by),
        Demand(size=sum((effect.metered_size for effect in effects), Size())),
    )


def providers_of(step: Step) -> dict[str, tuple[Action, Endpoint]]:
    """Look up each action that a step may call, with its connection, unless either has been removed."""
    node, actions = step.run.stored_plan().node(step.node), catalog()
    uses = node.uses if node else {}
    points = {each.name: endpoint(each) for each in Connection.objects.filter(name__in=uses.values())}
    return {
        name: (action, points[used]) for name, used in uses.items() if used in points and (action := actions.get(name))
    }


def call_of(effect: Effect) -> Call:
    return Call(effect.key, effect.args or {}, effect.money, effect.sent_at.timestamp() if effect.sent_at else 0)


def places_to_look(step: Step, effects: Sequence[Effect]) -> list[str]:
    """Say, for each of these effects of the step, how a person can find it at its provider."""
    providers = providers_of(step)

    def place(effect: Effect) -> str:
        if effect.action not in providers:
            return "Its action or its connection has been removed. Look for it by its arguments."
        action, point = providers[effect.action]
        return action.where_to_look(point, call_of(effect))

    return [place(effect) for effect in effects]
