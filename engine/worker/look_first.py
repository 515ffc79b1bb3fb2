"""Looking first: a run's leading reads go under a pin that allows no write, and the plan is then made again."""

from typing import NoReturn

from engine.admission.freezing import freeze_known
from engine.admission.plans import estimate_of, planned_repeats, put_to_policy
from engine.core.errors import Invalid
from engine.ledger.runs import update_run
from engine.models import RunSource
from engine.worker.known_demand import plan_with_outputs
from engine.worker.lease import RunLease, Suspend


def plan_again(lease: RunLease) -> NoReturn:
    run, planned = lease.run, plan_with_outputs(lease)
    if others := {name for node in planned.plan.nodes for name in node.uses.values()} - {"", *lease.setup.connections}:
        raise Invalid(f'Its reads lead it to the connection "{min(others)}", which its first plan did not name.')
    freeze_known(lease.key, lease.workflow, planned, lease.steps, lease.setup.catalog, lambda: lease.commit("freeze"))
    repeats = planned_repeats(run, planned.plan, lease.steps)
    with lease.commit("plan") as run:
        RunSource.objects.filter(run=run).update(plan=planned.plan.to_json())
        update_run(run, looking=False, estimate=estimate_of(planned.plan))
        put_to_policy(run, planned.plan, lease.steps, lease.setup.bindings(), repeats)
    raise Suspend(None)
