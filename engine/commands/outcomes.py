"""Check a person's answers about calls in doubt, read the records that they name, and apply them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from engine.actions.protocol import Failed, Settling, Succeeded
from engine.admission.doubt import call_of, providers_of
from engine.core.data import printable
from engine.core.errors import Conflict, Invalid, Problem
from engine.ledger.budgets import Budgets
from engine.ledger.effects import Meter
from engine.ledger.runs import append_event
from engine.models import AttemptOutcome, Effect, EffectState, Hold, Reason, Run, Step
from engine.models.effects import LEFT_UNSENT, Kind
from engine.models.holds import DoubtDetails
from engine.planning.plan import Plan
from engine.planning.terms import Word
from engine.store.frozen import check_seals, load
from engine.store.keys import master_key
from engine.store.pins import refusing_a_broken_seal, verified_pin
from engine.store.prices import stale_price
from engine.store.registry import catalog
from engine.workflow.parse import parse

Records = Mapping[str, Succeeded | Settling]

_READERS = 4


def check_answers(hold: Hold, words: Mapping[str, Word]) -> None:
    details = hold.details
    if not isinstance(details, DoubtDetails):
        if words:
            raise Invalid("outcomes apply only to a request about unknown outcomes.")
        return
    if strange := sorted(set(words) - set(details.effects)):
        raise Invalid(f"outcomes: the effect {printable(strange[0], 100)} is not in this request.")
    missing = [effect for effect in details.effects if effect not in words]
    if hold.run.ended and not words:  # nothing waits for the others, so nobody has to guess at them
        raise Invalid("outcomes: say what became of at least one effect. The others stay in doubt.")
    if missing and not hold.run.ended:
        raise Invalid(f"outcomes: say what became of each effect. {len(missing):,} have none, such as {missing[0]}.")
    if any(word.outcome == "resend" for word in words.values()) and not details.may_resend:
        raise Invalid("outcomes: the run was cancelled or rejected, or has ended, so nothing can be sent again.")


def read_records(step: Step, words: Mapping[str, Word]) -> Records:
    """Read from the provider each record that an answer names. Raise `Invalid` if one does not bear it out."""
    named = {key: word.record for key, word in words.items() if word.record}
    if not named:
        return {}
    if len(set(named.values())) < len(named):
        raise Invalid("outcomes: one record is named for two effects.")
    providers = providers_of(step)
    effects = [effect for effect in step.effects.filter(state=EffectState.UNKNOWN) if effect.key in named]

    def read(effect: Effect) -> Succeeded | Settling | Failed | None:
        if effect.action not in providers:
            return Failed("its action or its connection has been removed, so no record can be read.")
        action, point = providers[effect.action]
        return action.retrieve(point, call_of(effect), named[effect.key])

    with ThreadPoolExecutor(_READERS) as readers:
        found = dict(zip((effect.key for effect in effects), readers.map(read, effects), strict=True))
    problems = [Problem(f"outcomes.{key}", each.cause) for key, each in found.items() if isinstance(each, Failed)]
    if problems:
        raise Invalid(problems)
    return {key: each for key, each in found.items() if isinstance(each, Succeeded | Settling)}


def settle_by_answer(
    run: Run, plan: Plan, step: Step, words: Mapping[str, Word], records: Records, names: Sequence[str]
) -> None:
    """Apply what these people said of each call, and record in the run's chain that they said it."""
    by = ", ".join(names)
    node, pin = plan.node(step.node), verified_pin(run)
    effects = [effect for effect in load(step.effects.filter(state=EffectState.UNKNOWN)) if effect.key(step) in words]
    with refusing_a_broken_seal():  # an altered amount would be booked, or given back to a budget
        check_seals(master_key(), step, effects)
    resent = [effect for effect in effects if words[effect.key(step)].outcome == "resend"]
    if resent and (why := stale_price(step, resent, catalog(), parse(run.stored("workflow")))):
        raise Conflict(f"Nothing can be resent for {why}")
    said = [[effect.index, effect.generation, words[effect.key(step)].outcome] for effect in effects]
    append_event(run, "effects.settled", node=step.node, by=list(names), outcomes=said)
    for action in {effect.action for effect in effects}:
        budgets = Budgets.lock(run, node.uses.get(action, "") if node else "", pin)
        meter = Meter(run, step, pin, budgets)
        for effect in (effect for effect in effects if effect.action == action):
            word, record = words[effect.key(step)], records.get(effect.key(step))
            if isinstance(record, Succeeded):
                meter.succeed(effect, record)
            elif record:
                meter.move(effect, EffectState.SETTLING, due_at=meter.now, result=record.result)
            elif word.outcome == "happened":  # an action that reads no records may need only the id for its undo
                result = {"confirmed_by": by} | ({"id": word.record} if word.record else {})
                meter.move(effect, EffectState.SUCCEEDED, reason="" if word.record else Reason.BY_WORD, result=result)
            elif word.outcome == "resend":
                meter.move(effect, EffectState.PENDING)
            else:
                error = f"{by} confirmed that it did not happen."
                meter.move(effect, EffectState.FAILED, error=error, code=LEFT_UNSENT)
            outcome = AttemptOutcome.SUCCEEDED if word.outcome == "happened" else AttemptOutcome.FAILED
            meter.attempt(effect, outcome, Kind.PERSON, f"Settled by {by}: {word.outcome}.")
        meter.save()
