"""Put a step's pending effects to the gate, and hold the run when they do not fit."""

import json
from collections import Counter

from django.db.models import Q
from django.utils import timezone

from engine.actions.protocol import Action
from engine.core.money import format_money
from engine.core.sizes import Size
from engine.ledger.effects import skip_pending
from engine.models import EffectState, Reason, Step
from engine.models.holds import CheckpointDetails, OverrunDetails
from engine.models.runs import Review
from engine.planning.allowances import Allowance, indexes_in
from engine.planning.gate import Demand, Excess, gate
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.store import rows
from engine.store.frozen import CHUNK, check_seals, pending_chunks
from engine.store.repeats import waiting_repeats
from engine.worker.budgets import claim_budgets
from engine.worker.known_demand import later_demand, later_writers, unlisted_demand
from engine.worker.lease import RunLease, Suspend
from engine.worker.old_amounts import unseen_old_amounts

NO_REPEAT = "Only a person can send a repeat."


def demand_of(lease: RunLease, step: Step, within: Allowance | None = None) -> Demand:
    """Sum the writes that are waiting, with every seal checked: all of them, or those that an allowance names."""
    count, spend, largest = 0, Counter[str](), dict[str, int]()
    watched, unpriced = _watched_actions(lease, step), list[str]()
    for number, chunk in enumerate(pending_chunks(step, writes=True), 1):
        for effect in check_seals(lease.key, step, chunk):
            if within is None or within.covers(effect.index):
                count += effect.units
                if effect.amount:
                    spend[effect.currency] += effect.amount
                    largest[effect.currency] = max(largest.get(effect.currency, 0), effect.amount)
                elif not unpriced and effect.action in watched:
                    unpriced = unpriced_fields(watched[effect.action], json.loads(effect.args))
        if number % 20 == 0 and lease.is_disturbed():
            raise Suspend(timezone.now())
    return Demand(
        size=Size(count, dict(sorted(spend.items()))),
        largest=largest,
        constants=step.constants or {},
        list_digest=step.list_digest,
        needs_review=bool(step.review),
        unpriced=tuple(unpriced),
    )


def _watched_actions(lease: RunLease, step: Step) -> dict[str, Action]:
    """Find the step's actions whose calls may hold money that has no price."""
    if "rates" not in lease.pin.document:  # sealed when a bound covered such money, and it stands as it was approved
        return {}
    setup = lease.setup
    return {
        action_id: action
        for action_id, connection in lease.node_plan(step).uses.items()
        if (action := setup.catalog.get(action_id))
        and may_move_money(action, setup.endpoints[connection].options if connection in setup.endpoints else {})
    }


def pass_gate(lease: RunLease, step: Step, *, trial: bool = False) -> None:
    """Return only if the writes that the pin names fit what is left of it. Those outside it are skipped or wait.

    A measured action's count shows only in a `trial`, which the meter confines to what is left of the allowance.
    """
    allowance = lease.pin.allowance(step.node)
    if allowance.rest == "skip" and allowance.list_digest == step.list_digest:
        _skip_the_rest(lease, step, allowance)
    demand = demand_of(lease, step, allowance)
    excess = gate(demand, allowance, step.used, lease.spend_limit(step))
    if any(not (trial and entry.measure == "count") for entry in excess):
        ask_for_what_waits(lease, step, overrun=True)
    ask_about_repeats(lease, step)
    ask_about_bad_rows(lease, step)
    if demand.size or trial:
        if unseen_old_amounts(lease, step):
            _checkpoint(lease, step, "")
        claim_budgets(lease, step)
        _check_later_lists(lease, step)
    step.gated_pin = lease.pin.number
    lease.defer(lambda _: rows.run(rows.saving(step, "gated_pin")))


def _check_later_lists(lease: RunLease, step: Step) -> None:
    """Ask now about later lists that have repeats or pass a standing approval, and not with half the job done."""
    for later in later_writers(lease, step) if not any(each.used for each in lease.steps) else ():
        if later.frozen and later.tally.get(EffectState.PENDING) and not later.within:
            allowance = lease.pin.allowance(later.node)
            if lease.pin.document["standing"] and gate(
                demand_of(lease, later, allowance), allowance, later.used, lease.spend_limit(later)
            ):
                ask_for_what_waits(lease, later, overrun=True)
            ask_about_repeats(lease, later)


def ask_about_repeats(lease: RunLease, step: Step) -> None:
    """Hold if the pin would let a repeat go that no person has said to send."""
    if lets_a_repeat_go(lease, step, lease.pin.allowance(step.node)):
        _checkpoint(lease, step, NO_REPEAT)


def lets_a_repeat_go(lease: RunLease, step: Step, allowance: Allowance) -> bool:
    repeats = waiting_repeats(lease.run, [step], lease.pin.allowances)
    return any(map(allowance.covers, indexes_in(repeats.items.get(step.node, ()))))


def _checkpoint(lease: RunLease, step: Step, reason: str) -> None:
    demand = demand_of(lease, step)
    excess = gate(demand, lease.pin.allowance(step.node), step.used, lease.spend_limit(step))
    reason = f"{reason} {unseen_old_amounts(lease, step)}".strip()
    lease.hold(step, reason, CheckpointDetails(), demand, excess=[one for one in excess if one.measure == "limit"])


def unseen_bad_rows(lease: RunLease, step: Step) -> str:
    """Say that a list has bad rows, unless a person has approved this very list."""
    if not step.bad_rows:
        return ""
    if lease.pin.allowance(step.node).list_digest == step.list_digest and lease.pin.document["basis"] == "people":
        return ""
    rows = "1 row of its list is" if step.bad_rows == 1 else f"{step.bad_rows:,} rows of its list are"
    return f"{rows} wrong, and would be left out."


def ask_about_bad_rows(lease: RunLease, step: Step) -> None:
    if reason := unseen_bad_rows(lease, step):
        _checkpoint(lease, step, reason)


def ask_for_what_waits(lease: RunLease, step: Step, *, overrun: bool = False) -> None:
    """Hold for the writes that are still waiting, if there are any."""
    allowance, demand = lease.pin.allowance(step.node), demand_of(lease, step)
    if not demand.size:
        return
    excess = gate(demand, allowance, step.used, lease.spend_limit(step))
    after_canary = bool(allowance.items) and allowance.list_digest == step.list_digest
    review = str(Review(step.review).label) if step.review and allowance.list_digest != step.list_digest else ""
    if review:
        excess, overrun = tuple(entry for entry in excess if entry.measure != "items"), False
    old_amounts = unseen_old_amounts(lease, step)
    if overrun or (excess and not after_canary):
        later = later_demand(lease, step, unlisted_demand(lease, step, freeze=False))
        reason = " ".join(filter(None, [review, explain(excess, allowance), old_amounts]))
        lease.hold(step, reason, OverrunDetails(), demand, excess=excess, later=later)
    reason = "The part that was approved has run." if after_canary else "The workflow asks for a person at this step."
    limits = [entry for entry in excess if entry.measure == "limit"]
    lease.hold(step, f"{review or reason} {old_amounts}".strip(), CheckpointDetails(), demand, excess=limits)


def explain(excess: tuple[Excess, ...], allowance: Allowance) -> str:
    sentences = ["Nothing was approved for this step until its size was known."] if not allowance.size else []
    for measure, name, allowed, needed in excess:
        if measure == "limit":
            left = format_money(allowed, name)
            sentences.append(f"The workflow's own limit leaves {left}, so it can be approved only in part.")
        elif measure == "unpriced":
            sentences.append(f"It may move money that has no price ({name}), so people must see each item.")
        elif not allowance.size:
            continue
        elif measure == "count":
            sentences.append(f"It needs {needed:,}, and the approval leaves room for {allowed:,}.")
        elif measure == "spend":
            money = format_money(needed, name), format_money(allowed, name)
            sentences.append("It would move {}, and the approval leaves {}.".format(*money))
        elif measure == "largest":
            money = format_money(needed, name), format_money(allowed, name)
            sentences.append("Its largest amount is {}, and the largest approved is {}.".format(*money))
        elif measure == "argument":
            sentences.append(f'Its argument "{name}" is not the one that was approved.')
        else:
            sentences.append("Its list has items that the approval did not name.")
    return " ".join(sentences)


def _skip_the_rest(lease: RunLease, step: Step, allowance: Allowance) -> None:
    if allowance.items is None or tuple(allowance.items) == ((0, step.list_length - 1),):
        return
    starts = [0, *(last + 1 for _, last in allowance.items)]
    gaps = [index for start, (first, _) in zip(starts, allowance.items, strict=False) for index in range(start, first)]
    outside = [Q(index__in=gaps[start : start + CHUNK]) for start in range(0, len(gaps), CHUNK)]
    for which in [*outside, Q(index__gte=starts[-1])]:
        effects = step.effects.filter(which, writes=True)
        while effects.filter(state=EffectState.PENDING).exists():
            with lease.commit("skip") as run:
                skip_pending(run, step, effects, Reason.LEFT_OUT)
