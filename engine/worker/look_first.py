"""Looking first: a run's leading reads go under a pin that allows no write, and the plan is then made again."""

from dataclasses import replace
from itertools import takewhile
from typing import NoReturn

from engine.admission.freezing import freeze_known
from engine.admission.plans import estimate_of, put_to_policy
from engine.ledger.runs import update_run
from engine.models import RunSource, StepState
from engine.planning.plan import Estimate, Plan
from engine.planning.policy import evaluate, facts_of
from engine.store.records import output_of
from engine.store.registry import plan_here, rules
from engine.worker.lease import RunLease, Suspend
from engine.workflow.nodes import CallNode, Node, TransformNode, Workflow


def ends_the_look(plan: Plan, node: Node) -> bool:
    """A read after a write may depend on it, and a model's call costs money."""
    planned = plan.node(node.id)
    return not (isinstance(node, TransformNode) or (isinstance(node, CallNode) and planned and not planned.writes))


def may_look(workflow: Workflow, plan: Plan, *, submitter: str, name: str) -> bool:
    """Only where there is something to see, and policy would let those reads run by themselves."""
    leading = list(takewhile(lambda node: not ends_the_look(plan, node), workflow.nodes))
    reads = tuple(planned for node in leading if (planned := plan.node(node.id)))
    if plan.decision != "require_human" or not reads or len(leading) == len(workflow.nodes):
        return False
    alone = replace(plan, nodes=reads, count=Estimate("exact", 0), spend=Estimate("exact", {}))
    return evaluate(facts_of(alone, submitter=submitter, workflow=name), rules()).decision == "auto_approve"


def plan_again(lease: RunLease) -> NoReturn:
    run, pairs = lease.run, list(zip(lease.steps, lease.workflow.nodes, strict=True))
    planned = plan_here(
        lease.workflow,
        lease.inputs,
        submitter=run.submitter,
        name=run.saved_name,
        outputs={node.id: output_of(lease.key, step, node) for step, node in pairs if step.state == StepState.DONE},
        skipped=[step.node for step in lease.steps if step.state == StepState.SKIPPED],
    )
    freeze_known(lease.key, lease.workflow, planned, lease.steps, lease.setup.catalog, lambda: lease.commit("freeze"))
    with lease.commit("plan") as run:
        RunSource.objects.filter(run=run).update(plan=planned.plan.to_json())
        update_run(run, looking=False, estimate=estimate_of(planned.plan))
        put_to_policy(run, planned.plan, lease.steps, lease.setup.bindings())
    raise Suspend(None)
