"""Apply a person's answer about repeats: `skip` leaves them out, and `send` names them in the pin."""

from dataclasses import replace

from engine.core.errors import Invalid
from engine.models import Hold
from engine.planning.allowances import Allowance, indexes_in, ranges_of
from engine.planning.plan import Plan
from engine.planning.terms import Part, Terms


def require_answer_on_repeats(hold: Hold, terms: Terms) -> None:
    if hold.repeats and not terms.repeats:
        cause = f"{hold.repeats.count:,} of these writes equal what another run has sent"
        raise Invalid(f'repeats: {cause}. Say "skip" or "send".')


def without_repeats(hold: Hold, plan: Plan, terms: Terms) -> Terms:
    """Turn `skip` into the exclusion of those items."""
    if terms.repeats != "skip" or not hold.repeats:
        return terms
    parts = dict(terms.parts) if hold.step is None else {hold.step.node: terms.part or Part()}
    for node, indexes in hold.repeated.items():
        if (each := plan.each_of(node)) and hold.document["node"] != node:  # the item is left out of every stage
            node = each.id
        part = parts.get(node, Part())
        parts[node] = replace(part, exclude=part.exclude.union(indexes))
    return replace(terms, part=parts[hold.step.node]) if hold.step else replace(terms, parts=parts)


def with_repeats(hold: Hold, terms: Terms, allowances: dict[str, Allowance]) -> dict[str, Allowance]:
    """Name in each allowance the repeats that it grants. Those left for a later request are asked about there."""
    amended = dict(allowances)
    for node, indexes in hold.repeated.items() if terms.repeats == "send" else ():
        allowance = allowances.get(node, Allowance())
        granted = [*indexes_in(allowance.repeats), *filter(allowance.covers, indexes)]
        amended[node] = replace(allowance, repeats=ranges_of(granted))
    return amended
