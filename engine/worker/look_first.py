"""Look first: a run's leading reads go under a pin that allows no write, and the plan is then made again."""

from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

from engine.admission.copies import resembling
from engine.admission.known import freeze_known
from engine.admission.plans import estimate_of, planned_findings, planned_repeats, put_to_policy
from engine.core.errors import Invalid
from engine.ledger.runs import update_run
from engine.models import Program, RunSource
from engine.planning.plan import Plan
from engine.planning.programs import rehearsed_program
from engine.worker.known_demand import plan_with_outputs
from engine.worker.lease import RunLease, Suspend


def plan_again(lease: RunLease) -> NoReturn:
    run, planned = lease.run, plan_with_outputs(lease)
    if others := planned.plan.connections - lease.setup.connections.keys():
        raise Invalid(f'Its reads lead it to the connection "{min(others)}", which its first plan did not name.')
    freeze_known(lease.key, lease.workflow, planned, lease.steps, lease.setup.catalog, lambda: lease.commit("freeze"))
    plan = resembling(run, planned.plan, lease.plan.resembles)
    plan = _asking_once(plan, {step.node for step in lease.steps if step.ended_at})
    repeats = planned_repeats(run, plan, lease.steps)
    findings = planned_findings(run, plan, lease.workflow, lease.steps, lease.setup.catalog, repeats)
    with lease.commit("plan") as run:
        RunSource.objects.filter(run=run).update(plan=plan.to_json())
        if rehearsed_program(lease.workflow):  # it is now waited for in earnest
            Program.objects.filter(step__run=run).update(finished=False)
        update_run(run, looking=False, estimate=estimate_of(plan))
        put_to_policy(run, plan, lease.steps, lease.setup.bindings(), findings, repeats)
    raise Suspend(None)


def _asking_once(plan: Plan, done: Collection[str]) -> Plan:
    """Ask nobody if no call is left to make. If the next call has a checkpoint, this request is that checkpoint."""
    if plan.decision != "require_human":
        return plan
    following = next((node for node in plan.nodes if node.id not in done and node.may_run), None)
    if following is None:
        return replace(plan, decision="auto_approve", reasons=("Its reads found nothing to do.",))
    if following.asks and following.frozen and following.writes:
        return replace(
            plan, nodes=tuple(replace(node, asks=False) if node is following else node for node in plan.nodes)
        )
    return plan
