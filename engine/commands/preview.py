"""Work out what approving a hold on given terms would grant. It changes nothing."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from django.db.models import QuerySet

from engine.admission.holds import GRANTS_ITEMS, SEALS_A_PIN, refuse_if_blocked, verdict_at
from engine.admission.plans import plan_allowances
from engine.commands.amounts import Lowered, lowered_by, saving_of, with_amounts
from engine.commands.call_grants import grant_call
from engine.commands.item_grants import items_of_request, part_of_plan
from engine.commands.outcomes import Records, check_answers, read_records
from engine.commands.repeat_terms import with_repeats, without_repeats
from engine.core.data import Json, data_digest
from engine.core.errors import Conflict, Invalid
from engine.core.money import format_money
from engine.core.sizes import Size, max_spend
from engine.models import Effect, EffectState, Hold, HoldKind, Step
from engine.planning.allowances import Allowance, ranges_through, total_of
from engine.planning.grants import Priced, Selection, refuse, select, within_limit
from engine.planning.plan import Plan
from engine.planning.policy import Verdict
from engine.planning.terms import Ceiling, Part, Terms
from engine.store import bulk
from engine.store.frozen import CHUNK
from engine.store.pins import refusing_a_broken_seal, verified_pin

_PRICE = ("index", "units", "amount", "currency")


@dataclass(frozen=True)
class Grant:
    """What an approval grants. `digest` names the granted set however it was worded, and `size` is that set."""

    hold_id: uuid.UUID
    terms: Terms
    digest: str
    size: Size
    verdict: Verdict
    allowances: Mapping[str, Allowance]
    left_out: Mapping[str, frozenset[int]]
    records: Records
    lowered: Mapping[str, Lowered]


def preview(hold: Hold, terms: Terms) -> Grant:
    if data_digest(hold.document) != hold.digest:
        raise Conflict("The seal is broken: this request is not as it was opened. It can only be rejected.")
    _check_terms_apply(hold, terms)
    run, size = hold.run, Size.from_json(hold.document["requested"])
    plan = Plan.from_json(hold.document.get("plan") or run.stored("plan"))
    as_given, terms = terms, without_repeats(hold, plan, terms)
    lowered = lowered_by(hold, plan, terms)
    if hold.kind == HoldKind.PLAN:
        allowances = _for_plan(hold, plan, terms, lowered)
        size = total_of(allowances)
    else:
        with refusing_a_broken_seal("This request can only be rejected."):
            allowances = dict(verified_pin(run).allowances)
        if hold.call_index is not None and (entry := plan.node(hold.document["node"])):
            allowance, size = grant_call(hold.document, entry, allowances.get(entry.id, Allowance()), terms)
            allowances |= {entry.id: allowance} if size else {}
        elif hold.kind in GRANTS_ITEMS and hold.step and hold.step.is_each and (each := plan.each_of(hold.step.node)):
            amended, size = items_of_request(hold.step, each, hold.document, terms.part, lowered)
            _check_limit(hold.document, size)
            allowances |= amended
        elif hold.kind in GRANTS_ITEMS and hold.step:
            node = hold.step.node
            old = allowances.get(node, Allowance())
            allowances[node], size = _amended(hold, hold.step, old, terms.part, lowered.get(node, {}))
    allowances = with_repeats(hold, terms, allowances)
    verdict = verdict_at(run, plan, allowances)
    refuse_if_blocked(verdict)
    granted = {node: allowance.to_json() for node, allowance in allowances.items()}
    parts = {hold.step.node: terms.part} if hold.step and terms.part else terms.parts
    left_out = {node: part.exclude for node, part in parts.items() if part.exclude}
    # With `rest: ask`, the allowance does not tell an item that is left out from one that waits.
    apart = [
        [node, sorted(left_out[node])] for node in sorted(left_out) if allowances.get(node, Allowance()).rest == "ask"
    ]
    start = [terms.to_json()["not_before"]] if terms.not_before else []
    digest = data_digest([hold.digest, granted, size.to_json(), terms.to_json().get("outcomes", {}), *apart, *start])
    records = read_records(hold.step, terms.outcomes) if hold.step else {}
    return Grant(hold.id, as_given, digest, size, verdict, allowances, left_out, records, lowered)


def _check_terms_apply(hold: Hold, terms: Terms) -> None:
    if (terms.parts or (terms.ceilings and hold.call_index is None)) and hold.kind != HoldKind.PLAN:
        raise Invalid("ceilings and parts apply only to a plan.")
    if terms.part and hold.kind not in GRANTS_ITEMS:
        raise Invalid("limit, exclude and rest apply only to an overrun or a checkpoint; on a plan, use parts.")
    if terms.not_before and hold.kind not in SEALS_A_PIN:
        raise Invalid("not_before applies only to a plan, an overrun, a checkpoint, a budget or a drift.")
    check_answers(hold, terms.outcomes)


def _select(step: Step, whole: Size, part: Part, lowered: Lowered) -> Selection | None:
    if part.limit == Ceiling() and part.items is None:
        return select(step.node, _condensed(step, whole, part), part)
    less = {index: Priced(index, new.units, new.price.spend) for index, (_, new) in lowered.items()}
    return select(step.node, (less.get(item.position, item) for item in _waiting(step)), part)


def _priced(effects: QuerySet[Effect]) -> list[Priced]:
    found = sorted(map(tuple, bulk.select(effects, _PRICE)))
    return [Priced(index, units, {currency: amount} if amount else {}) for index, units, amount, currency in found]


def _waiting(step: Step) -> Iterator[Priced]:
    pending = step.effects.filter(state=EffectState.PENDING, writes=True)
    for start in range(0, step.list_length, CHUNK):
        yield from _priced(pending.filter(index__range=(start, start + CHUNK - 1)))


def _condensed(step: Step, whole: Size, part: Part) -> Iterator[Priced]:
    """Read only the excluded items, as is enough with no limit. The others stand in as one, at the last's place."""
    pending, excluded = step.effects.filter(state=EffectState.PENDING, writes=True), sorted(part.exclude)
    for start in range(0, len(excluded), CHUNK):
        for item in _priced(pending.filter(index__in=excluded[start : start + CHUNK])):
            whole -= Size(item.units, item.spend)
            yield item
    tail = pending.order_by("-index").values_list("index", flat=True)[: len(excluded) + 1]
    if (last := next((index for index in tail if index not in part.exclude), None)) is not None:
        yield Priced(last, whole.count, whole.spend)


def _for_plan(hold: Hold, plan: Plan, terms: Terms, lowered: Mapping[str, Lowered]) -> dict[str, Allowance]:
    lists = hold.document["lists"]
    for name, ceiling in terms.ceilings.items():
        node = plan.node(name)
        if node is None or not node.writes:
            refuse(name, "the plan has no such node that writes.")
        if name in lists:
            refuse(name, "its list is known, so grant a part of it instead of typing a ceiling.")
        if node.unpriced and (ceiling.count or ceiling.spend):
            refuse(name, "it may move money that has no price, so it is approved only once its list is known.")
    allowances = plan_allowances(plan, lists, terms.ceilings)
    for name, less in lowered.items():
        allowances[name] = with_amounts(replace(allowances[name], size=allowances[name].size - saving_of(less)), less)
    for name, part in terms.parts.items():
        if (each := plan.each_of(name)) and each.id != name:
            if part == Part():
                continue
            refuse(name, f'an item is granted in all of its stages or in none, so name the part under "{each.id}".')
        if name not in lists or name not in allowances:
            refuse(name, "its list is not known yet, so no part of it can be named.")
        if allowances[name].items == () and allowances[name].rest == "ask":
            refuse(name, "it has a checkpoint of its own, so grant a part of it there.")
        if each:
            allowances |= part_of_plan(hold.run.steps.get(node=name), each, allowances, part)
        elif chosen := _select(hold.run.steps.get(node=name), allowances[name].size, part, lowered.get(name, {})):
            allowances[name] = replace(allowances[name], size=chosen.size, items=chosen.items, rest=chosen.rest)
    certain = [node.id for node in plan.nodes if node.id in allowances and node.spend.kind == "exact"]
    spend = total_of({name: allowances[name] for name in certain if name in lists}).spend
    for currency, most in plan.beyond_max_spend(spend).items():
        _refuse_over_limit(spend[currency], most, currency)
    return within_limit(allowances, plan.max_spend)


def _amended(hold: Hold, step: Step, old: Allowance, part: Part | None, lowered: Lowered) -> tuple[Allowance, Size]:
    seen: Json = hold.document
    whole = Selection(Size.from_json(seen["requested"]) - saving_of(lowered), ranges_through(step.list_length - 1))
    chosen = (part and _select(step, whole.size, part, lowered)) or whole
    _check_limit(seen, chosen.size)
    size = Size.from_json(seen["sent"]) + chosen.size
    unpriced = old.unpriced or bool(seen.get("unpriced"))
    if step.type == "agent":
        if chosen is not whole:
            return old, Size()
        # Its list is not over, and if this write fails the room made for it must not go to another.
        size = Size(max(size.count, old.size.count), max_spend(size.spend, old.size.spend))
        return replace(old, size=size, items=whole.items, rest="ask", unpriced=unpriced), chosen.size
    amended = Allowance(
        size=size,
        largest=max_spend(old.largest or {}, seen["largest"]),
        known=seen["known"],
        list_digest=seen["list"],
        items=chosen.items,
        rest=chosen.rest,
        unpriced=unpriced,
        repeats=old.repeats,
        amounts=old.amounts,
    )
    return with_amounts(amended, lowered), chosen.size


def _check_limit(seen: Json, size: Size) -> None:
    for excess in seen["excess"]:
        if excess["measure"] == "limit" and (minor := size.spend.get(excess["name"], 0)) > excess["allowed"]:
            _refuse_over_limit(minor, excess["allowed"], excess["name"])


def _refuse_over_limit(wanted: int, allowed: int, currency: str) -> None:
    raise Invalid(
        f"This would grant {format_money(wanted, currency)}, but the workflow's own limit (max_spend_cents) leaves "
        f"{format_money(allowed, currency)}, and no approval raises it. Grant a part that fits."
    )
