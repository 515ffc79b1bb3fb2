"""The gate of an `each`: its items go through only when all that they could do, in every stage, fits the pin."""

from dataclasses import replace
from functools import cached_property
from typing import NoReturn

from engine.admission.each import CallStage, Each
from engine.core.data import data_digest
from engine.core.sizes import Size, max_spend
from engine.ledger.items import leave_items_out
from engine.models.holds import CheckpointDetails, OverrunDetails
from engine.models.runs import Review
from engine.planning.allowances import Allowance
from engine.planning.gate import Demand, Excess, SpendLimit, gate
from engine.store import bulk
from engine.store.item_demand import StageDemand, at_the_gate, demand_by_stage
from engine.store.items import waiting, windows
from engine.worker.gate import NO_REPEAT, explain, lets_a_repeat_go, unseen_bad_rows
from engine.worker.lease import RunLease

_ASKS = "The workflow asks for a person at this step."


class EachGate:
    """Checks an `each`'s stages together, and early. Each still passes its own gate, and each call `reserve()`."""

    def __init__(self, lease: RunLease, each: Each) -> None:
        self._lease, self._each, self._step = lease, each, each.step
        self._stages = {stage.node.id: stage for stage in each.calls}
        self._own = lease.pin.allowance(each.node.id)
        self._outside = waiting(each.step).filter(admitted=False)

    def admit(self) -> None:
        """Let in the items that the pin names, if they fit. Those that it does not name are left out, or wait."""
        lease, step, own = self._lease, self._step, self._own
        if step.gated_pin == lease.pin.number:
            return
        is_approved_list = own.list_digest == step.list_digest
        if self._outside.exists() or step.bad_rows:
            mosts = (most for index, most in at_the_gate(step, lease.pin.allowances) if own.covers(index))
            named = self._demands if own.items is None else demand_by_stage(mosts)
            if self._reasons(named) or (not is_approved_list and (own.list_digest or step.review)):
                self._ask(overrun=True)
            if unseen_bad_rows(lease, step) or self._repeats():
                self._ask(overrun=False)
        for window in windows(step, self._outside):
            indexes = () if own.items is None else bulk.select(window, ["index"])
            others = [index for (index,) in indexes if not own.covers(index)]
            with lease.commit("gate") as run:
                window.exclude(index__in=others).update(admitted=True)
                if others and own.rest == "skip":
                    leave_items_out(run, step, window)
            if others and own.rest == "skip":
                for stage in self._each.calls:
                    stage.step.refresh_from_db(fields=["tally", "left_out"])
        vars(self).pop("_demands", None)
        with lease.commit("gate"):
            step.gated_pin = lease.pin.number
            step.save(update_fields=["gated_pin"])

    @cached_property
    def _demands(self) -> dict[str, StageDemand]:
        """Sum, by stage, the most that all the items outside the gate could do."""
        return demand_by_stage(most for _, most in at_the_gate(self._step, self._lease.pin.allowances))

    def may_ask_about(self, stage: CallStage) -> bool:
        """Whether a request about the list may yet come, and would cover this stage."""
        step, pin = self._step, self._lease.pin
        if step.gated_pin == pin.number or self._own.list_digest == step.list_digest:
            return False
        return stage.node.id in self._demands

    def ask_for_the_rest(self) -> None:
        if self._outside.exists():
            self._ask(overrun=False)

    def _repeats(self) -> str:
        ahead = self._each.ahead
        return NO_REPEAT if ahead and lets_a_repeat_go(self._lease, ahead.step, self._own) else ""

    def _reasons(self, demands: dict[str, StageDemand]) -> list[str]:
        """Say, stage by stage, how these demands exceed the pin."""
        reasons = []
        for name, demand in demands.items():
            allowance = replace(self._lease.pin.allowance(name), known={}, list_digest=None)
            asked = Demand(size=demand.size, largest=demand.largest)
            stage = self._stages[name]
            excess = gate(asked, allowance, stage.step.used, SpendLimit())
            if any(one.measure != "count" or not (stage.action.measured and allowance.size) for one in excess):
                reasons.append(f'Node "{name}": {explain(excess, allowance)}')
        if limits := self._over_the_limit(demands):
            reasons.append(explain(limits, Allowance(size=Size(1))))
        return reasons + self._unbounded_models()

    def _over_the_limit(self, demands: dict[str, StageDemand]) -> tuple[Excess, ...]:
        limit, spend = self._lease.spend_limit(self._step), sum((one.size for one in demands.values()), Size()).spend
        sizes = [(code, limit.left(code, {}), minor) for code, minor in spend.items()]
        return tuple(
            Excess("limit", code, left, minor) for code, left, minor in sizes if left is not None and minor > left
        )

    def _unbounded_models(self) -> list[str]:
        """Say why its models must be asked about. No allowance counts their calls, so the list's length bounds them."""
        each = self._lease.plan.each_of(self._step.node)
        bound = (each and each.count.value) or 0
        asks_a_model = any(stage.planned.model_calls for stage in self._each.calls)
        if asks_a_model and self._own.list_digest is None and (count := self._outside.count()) > bound:
            return [f"It would ask a model about {count:,} items, and the plan said at most {bound:,}."]
        return []

    def _ask(self, *, overrun: bool) -> NoReturn:
        lease, step, own, demands = self._lease, self._step, self._own, self._demands
        is_approved_list = own.list_digest == step.list_digest
        if own.items and is_approved_list and not overrun:
            reasons = [unseen_bad_rows(lease, step) or "The part that was approved has run."]
        else:
            excess = self._reasons(demands)
            review = [str(Review(step.review).label)] if step.review and not is_approved_list else []
            unasked = "Its list has items that the approval did not name." if overrun else _ASKS
            reasons = list(filter(None, [*review, *excess, unseen_bad_rows(lease, step), self._repeats()])) or [unasked]
            overrun = bool(excess) or (overrun and not review)
        under_way = waiting(step).filter(admitted=True).exists()
        by_stage = {
            name: {"requested": demand.size.to_json(), "wanted": self._wanted(name, demand, under_way).to_json()}
            for name, demand in demands.items()
        }
        largest: dict[str, int] = {}
        for demand in demands.values():
            largest = max_spend(largest, demand.largest)
        size = sum((demand.size for demand in demands.values()), Size())
        whole = Demand(size=size, largest=largest, list_digest=step.list_digest)
        details = OverrunDetails() if overrun else CheckpointDetails()
        lease.hold(step, " ".join(reasons), details, whole, excess=self._over_the_limit(demands), by_stage=by_stage)

    def _wanted(self, name: str, demand: StageDemand, under_way: bool) -> Allowance:
        """Build a stage's allowance if all that waits is granted. Items `under_way` keep the room that they have."""
        stage, old = self._stages[name], self._lease.pin.allowance(name)
        return Allowance(
            size=(old.size if under_way else stage.step.used) + demand.size,
            largest=max_spend(old.largest or {}, demand.largest),
            known={argument: data_digest(value) for argument, value in stage.planned.known.items()},
            unpriced=old.unpriced,
            repeats=old.repeats,
            amounts=old.amounts,
        )
