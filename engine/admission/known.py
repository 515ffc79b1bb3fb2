"""Store what a plan already knows, before anyone is asked."""

from collections.abc import Sequence

from engine.actions.catalog import Catalog
from engine.admission.each import Each
from engine.admission.each_list import store_list
from engine.admission.freezing import Commit, Freezer
from engine.models import Step
from engine.planning.planner import Planned
from engine.planning.systems import action_of
from engine.sealing.keys import MasterKey
from engine.store.records import output_seal
from engine.workflow.nodes import CallNode, EachNode, Workflow


def freeze_known(
    key: MasterKey, workflow: Workflow, planned: Planned, steps: Sequence[Step], catalog: Catalog, commit: Commit
) -> None:
    """Store what the plan already knows: transforms' outputs, and the lists that approvers will see."""
    for step, node in zip(steps, workflow.nodes, strict=True):
        known = planned.plan.node(node.id)
        if step.ended_at or step.frozen or step.output_seal or node.id in planned.skipped or node.within:
            continue
        if node.id in planned.outputs:
            output = planned.outputs[node.id]
            step.output_seal = output_seal(key, step, output)
            with commit():
                Step.objects.filter(pk=step.pk).update(output=output, output_seal=step.output_seal)
        elif isinstance(node, EachNode) and (listed := planned.plan.each_of(node.id)) and listed.frozen:
            each = Each(key, workflow, planned.plan, catalog, steps, node, commit)
            store_list(each, planned.scope)
            if (first := each.ahead) and first.planned.frozen:
                for stage in each.stages[: first.number + 1]:
                    each.enter_all(stage, planned.scope)
                each.freezer(first).finish(step.list_length)
        elif isinstance(node, CallNode) and known and known.frozen and known.writes:
            freezer = Freezer(key, step, action_of(node, workflow, catalog), known.uses[known.action], commit)
            freezer.freeze_list(node, planned.scope, workflow.currency)
