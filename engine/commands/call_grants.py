"""What approving one call of a program does to the allowance of its entry."""

from dataclasses import replace

from engine.core.data import Json
from engine.core.money import format_money
from engine.core.sizes import Size, max_spend
from engine.planning.allowances import Allowance
from engine.planning.grants import Priced, refuse, select
from engine.planning.plan import NodePlan
from engine.planning.terms import Ceiling, Terms


def grant_call(seen: Json, node: NodePlan, old: Allowance, terms: Terms) -> tuple[Allowance, Size]:
    """Work out the next allowance, and what it grants. `seen["call"]` has the call's index and the total it needs."""
    index, total, size = seen["call"]["index"], Size.from_json(seen["call"]["total"]), Size.from_json(seen["requested"])
    if terms.part and select(node.id, [Priced(index, size.count, size.spend)], terms.part):
        if terms.ceilings:
            refuse(node.id, "a call that is left out raises no ceiling.")
        return old, Size()
    for excess in seen["excess"]:
        if excess["measure"] == "limit":
            refuse(node.id, "the call is beyond the workflow's own limit, which no approval raises. Leave it out.")
    for name, ceiling in terms.ceilings.items():
        if name not in (node.id, node.id.rpartition("/")[0]):
            refuse(name, f'this request is only about "{node.id}".')
        raised = _raised(node, total, ceiling)
        size, total = size + (raised - total), raised
    if not node.writes:
        return Allowance(size=total), size
    largest = None if old.largest is None else max_spend(old.largest, seen["largest"])
    unpriced = old.unpriced or bool(seen["unpriced"])
    return replace(old, size=total, largest=largest, unpriced=unpriced, named=(*old.named, index)), size


def _raised(node: NodePlan, total: Size, ceiling: Ceiling) -> Size:
    """Apply an approver's ceiling, which is the entry's new total, with what it has sent."""
    if node.listed is not None:
        refuse(node.id, "it is held to a list, so each call that is not on it is approved by itself.")
    if ceiling.count is not None and ceiling.count < total.count:
        refuse(node.id, f"a ceiling takes in what was approved and sent, so its count is at least {total.count:,}.")
    for code, minor in (ceiling.spend or {}).items():
        if minor < (least := total.spend.get(code, 0)):
            money = format_money(least, code)
            refuse(node.id, f"a ceiling takes in what was approved and sent, so its spend is at least {money}.")
    return Size(ceiling.count or total.count, max_spend(total.spend, ceiling.spend or {}))
