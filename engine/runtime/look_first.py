"""Looking first: a run's leading reads go under a pin that allows no write, and the plan is then made again."""

from dataclasses import replace
from itertools import takewhile
from typing import NoReturn

from engine.models import RunSource, StepState
from engine.planning.plan import Estimate, Plan
from engine.planning.policy import evaluate, facts_of
from engine.runtime.freezing import freeze_known
from engine.runtime.plan_holds import estimate_of, put_to_policy
from engine.runtime.records import output_of
from engine.runtime.registry import plan_here, rules
from engine.runtime.runs import update_run
from engine.runtime.work import Suspend, Work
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


def plan_again(work: Work) -> NoReturn:
    run, pairs = work.run, list(zip(work.steps, work.workflow.nodes, strict=True))
    planned = plan_here(
        work.workflow,
        work.inputs,
        submitter=run.submitter,
        name=run.saved_name,
        outputs={node.id: output_of(work.key, step, node) for step, node in pairs if step.state == StepState.DONE},
        skipped=[step.node for step in work.steps if step.state == StepState.SKIPPED],
    )
    freeze_known(work.key, work.workflow, planned, work.steps, work.setup.catalog, lambda: work.commit("freeze"))
    with work.commit("plan") as run:
        RunSource.objects.filter(run=run).update(plan=planned.plan.to_json())
        update_run(run, looking=False, estimate=estimate_of(planned.plan))
        put_to_policy(run, planned.plan, work.steps, work.setup.bindings())
    raise Suspend(None)
