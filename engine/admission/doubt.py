"""Effects that may or may not have happened: the question that a person is asked, and what their word does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from engine.actions.protocol import Call
from engine.core.data import Json
from engine.core.errors import Conflict
from engine.core.sizes import Size
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter
from engine.ledger.pins import refusing_a_broken_seal, verified_pin
from engine.models import AttemptOutcome, Connection, Effect, EffectState, Run, Step
from engine.planning.gate import Demand
from engine.planning.plan import Plan
from engine.store.frozen import CHUNK, check_seals, load
from engine.store.keys import master_key
from engine.store.prices import stale_price
from engine.store.registry import catalog, endpoint
from engine.worker.dispatch.retry_policy import Kind
from engine.workflow.parse import parse

_EFFECTS_IN_A_REQUEST = 200


class Question(NamedTuple):
    """The parts of an `unknown_outcome` hold."""

    reason: str
    demand: Demand
    details: Json


def followed_doubt(run: Run) -> QuerySet[Effect]:
    """What the engine still means to resend or look up. Taking its due time away leaves it to a person."""
    return Effect.objects.filter(step__in=run.steps.all(), state=EffectState.UNKNOWN, due_at__isnull=False)


def resume_doubt(run: Run) -> None:
    """Effects that could not be resent while the run stood still are due at once."""
    followed_doubt(run).update(due_at=timezone.now())


def stop_following(run: Run, step: Step, effects: QuerySet[Effect], cause: str) -> None:
    """Leave to a person those of them that are settling. The caller holds the run's lock."""
    settling = effects.filter(state=EffectState.SETTLING, due_at__isnull=False)
    while results := dict(settling.values_list("id", "result")[:CHUNK]):
        meter = Meter.without_budgets(run, step)  # they keep their reservations
        for effect in load(Effect.objects.filter(id__in=results)):
            meter.move(effect, EffectState.UNKNOWN, error=cause, result=results[effect.id])
        meter.save()


def question_about(step: Step, *, may_resend: bool) -> Question | None:
    """None unless some of its doubt is left to a person."""
    unknown = step.effects.filter(state=EffectState.UNKNOWN, due_at__isnull=True).order_by("index")
    effects = load(unknown.filter(id__in=unknown.values("id")[:_EFFECTS_IN_A_REQUEST]))
    if not effects:
        return None
    calls = "1 call" if len(effects) == 1 else f"{len(effects):,} calls"
    return Question(
        f"{calls} may or may not have happened, and nothing that the engine can ask will tell.",
        Demand(size=sum((effect.metered_size for effect in effects), Size())),
        {"effects": [effect.key(step) for effect in effects], "may_resend": may_resend},
    )


def places_to_look(step: Step, effects: Sequence[Effect]) -> list[str]:
    """For each of these effects of the step, how a person can find it at its provider."""
    node, actions = Plan.from_json(step.run.stored("plan")).node(step.node), catalog()
    uses = node.uses if node else {}
    endpoints = {each.name: endpoint(each) for each in Connection.objects.filter(name__in=uses.values())}

    def place(effect: Effect) -> str:
        action, point = actions.get(effect.action), endpoints.get(uses.get(effect.action, ""))
        if action is None or point is None:
            return "Its action or its connection has been removed. Look for it by its arguments."
        sent_at = effect.sent_at.timestamp() if effect.sent_at else 0
        return action.where_to_look(point, Call(effect.key, effect.args or {}, effect.money, sent_at))

    return [place(effect) for effect in effects]


def settle_by_word(run: Run, plan: Plan, step: Step, outcomes: Mapping[str, str], by: str) -> None:
    """The caller holds the run's lock."""
    node, pin = plan.node(step.node), verified_pin(run)
    effects = [e for e in load(step.effects.filter(state=EffectState.UNKNOWN)) if e.key(step) in outcomes]
    with refusing_a_broken_seal():  # an altered amount would be booked, or given back to a budget
        check_seals(master_key(), step, effects)
    resent = [effect for effect in effects if outcomes[effect.key(step)] == "resend"]
    if resent and (why := stale_price(step, resent, catalog(), parse(run.stored("workflow")))):
        raise Conflict(f"Nothing can be resent for {why}")
    for action in {effect.action for effect in effects}:
        budgets = Budgets.lock(run, node.uses.get(action, "") if node else "", pin.document["budgets"])
        meter = Meter(run, step, pin.number, budgets)
        for effect in (effect for effect in effects if effect.action == action):
            word = outcomes[effect.key(step)]
            if word == "happened":
                meter.move(effect, EffectState.SUCCEEDED, result={"confirmed_by": by})
            elif word == "resend":
                meter.move(effect, EffectState.PENDING)
            else:
                meter.move(effect, EffectState.FAILED, error=f"{by} confirmed that it did not happen.")
            outcome = AttemptOutcome.SUCCEEDED if word == "happened" else AttemptOutcome.FAILED
            meter.attempt(effect, outcome, Kind.PERSON, f"Settled by {by}: {word}.")
        meter.save()
