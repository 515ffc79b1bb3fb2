"""Work out what a run's later steps are known to need, so that it can hold before it has done half its job."""

from engine.admission.known import freeze_known
from engine.core.errors import Invalid
from engine.core.sizes import Size
from engine.models import EffectState, Step, StepState
from engine.planning.plan import NodePlan
from engine.planning.planner import Planned
from engine.store.frozen import pending_chunks
from engine.store.item_demand import yet_to_enter
from engine.store.registry import plan_here
from engine.worker.lease import RunLease
from engine.workflow.paths import split


def plan_with_outputs(lease: RunLease) -> Planned:
    """Plan the run again, knowing what the steps that have finished gave."""
    run, pairs = lease.run, zip(lease.steps, lease.workflow.nodes, strict=True)
    finished = [(step, node) for step, node in pairs if step.is_finished_in(run.round) and not node.within]
    records = lease.scope().records
    return plan_here(
        lease.workflow,
        lease.inputs,
        submitter=run.submitter,
        name=run.saved_name,
        outputs={node.id: records[node.id].output for step, node in finished if step.state == StepState.DONE},
        skipped=[step.node for step, _ in finished if step.state == StepState.SKIPPED],
    )


def later_writers(lease: RunLease, step: Step) -> list[Step]:
    later = (each for each in lease.steps[step.position + 1 :] if not each.is_finished_in(lease.run.round))
    return [each for each in later if (node := lease.plan.node(each.node)) and node.writes]


def unlisted_demand(lease: RunLease, step: Step, *, freeze: bool) -> dict[str, Size]:
    """Size the later steps that have no stored list, as far as is certain. A mere bound is no demand.

    With `freeze`, a list that is wholly known by now is stored instead.
    """
    unlisted = [each for each in later_writers(lease, step) if not each.frozen and each.within not in _stored(lease)]
    try:
        planned = plan_with_outputs(lease) if unlisted and step.is_call else None
    except Invalid:  # the step with the mistake reports it in its turn
        planned = None
    as_pinned = planned and [node.uses for node in planned.plan.nodes] == [node.uses for node in lease.plan.nodes]
    if planned and as_pinned and freeze and lease.run.round == 1:
        freeze_known(
            lease.key, lease.workflow, planned, lease.steps, lease.setup.catalog, lambda: lease.commit("freeze")
        )
    lease.drop_inputs()
    sizes = _later_stages(lease, step)
    lengths = {each.node: each.output_length for each in lease.steps if each.frozen and each.round == lease.run.round}
    for each in unlisted:
        node = (planned.plan if planned else lease.plan).node(each.node)
        if (
            node
            and not (each.frozen or each.node in sizes or node.hangs_on)
            and (size := _certain_size(lease, each, node, lengths))
        ):
            sizes[each.node], lengths[each.node] = size, size.count
    return sizes


def _stored(lease: RunLease) -> dict[str, Step]:
    return {step.node: step for step in lease.steps if step.is_each and step.frozen}


def _later_stages(lease: RunLease, step: Step) -> dict[str, Size]:
    """Size what the stored items of an `each` will need in its later stages, if none of them is refused."""
    sizes, stored = {}, _stored(lease)
    for stage in (one for one in later_writers(lease, step) if one.within in stored):
        if not (lease.workflow.nodes[stage.position].handles or stage.tally.get(EffectState.PENDING)):
            sizes[stage.node] = yet_to_enter(stored[stage.within], stage, lease.pin.allowance(stage.within))
    return {name: size for name, size in sizes.items() if size}


def _certain_size(lease: RunLease, step: Step, node: NodePlan, lengths: dict[str, int]) -> Size:
    if node.count.kind == "exact":
        return Size(node.count.value or 0, (node.spend.value or {}) if node.spend.kind == "exact" else {})
    listed = getattr(lease.workflow.nodes[step.position], "for_each", None)
    match split(listed)[0] if isinstance(listed, str) and lease.run.round == 1 else ():
        case ["nodes", str(source), "items" | "outcomes"] if source in lengths:  # one for each item of that step
            return Size(lengths[source], {code: minor * lengths[source] for code, minor in (node.each or {}).items()})
    return Size()


def later_demand(lease: RunLease, step: Step, unlisted: dict[str, Size]) -> dict[str, Size]:
    """Size all the later steps that are known, for a request to show."""
    listed = [each for each in later_writers(lease, step) if each.frozen and each.tally.get(EffectState.PENDING)]
    return unlisted | {each.node: waiting_size(each) for each in listed}


def waiting_size(step: Step) -> Size:
    return sum((effect.price for chunk in pending_chunks(step, writes=True) for effect in chunk), Size())
