"""Hold a run when its actions, connections or approval no longer stand as its pin says."""

from django.utils import timezone

from engine.admission.standing import is_in_force
from engine.core.data import Json
from engine.core.sizes import Size
from engine.models import EffectState, Step, StepState
from engine.models.holds import DriftDetails
from engine.planning.gate import Demand
from engine.store.frozen import pending_chunks
from engine.store.prices import stale_price
from engine.store.registry import changes
from engine.worker.lease import RunLease


def drift_of(lease: RunLease) -> tuple[list[str], Json]:
    """Say what has changed since the pin was sealed, and give the bindings as they now are."""
    pin, bindings = lease.pin, lease.setup.bindings()
    for name in lease.setup.without_secret:  # a secret that is missing here is nothing to seal
        bindings["connections"][name] = pin.document["connections"].get(name)
    found = lease.setup.unset_secrets() + changes(pin.document, bindings) + lease.setup.redefined_tools(pin.document)
    unfinished = [step for step in lease.steps if not step.is_finished_in(lease.run.round)]
    expired = timezone.now() >= pin.expires_at
    unbacked = pin.document["standing"] and not is_in_force(pin.document["standing"])
    if (expired or unbacked) and not all(_has_nothing_to_send(lease, step) for step in unfinished):
        expiry = f"The approval expired on {pin.expires_at:%Y-%m-%d at %H:%M} UTC."
        found.append("The standing approval that it ran under has been revoked or has expired." if unbacked else expiry)
    return found, bindings


def check_for_drift(lease: RunLease) -> None:
    found, bindings = drift_of(lease)
    if not found:
        return
    pin, unfinished = lease.pin, [step for step in lease.steps if not step.is_finished_in(lease.run.round)]
    for action_id, definition in bindings["actions"].items():
        if definition != pin.document["actions"].get(action_id):
            _check_prices(lease, unfinished, action_id)
    left = [pin.allowance(step.node).size - step.used for step in unfinished]
    demand = Demand(size=sum((size for size in left if size.count > 0), Size()))
    lease.hold(None, " ".join(found), DriftDetails(found), demand, bindings=bindings)


def _has_nothing_to_send(lease: RunLease, step: Step) -> bool:
    """Whether a step needs no fresh approval, as when it only follows a payment that takes days to settle."""
    planned = lease.plan.node(step.node)
    if planned is None or not step.is_call:
        return planned is None
    unsent = step.tally.get(EffectState.PENDING) or step.tally.get(EffectState.UNKNOWN)
    return not unsent and (step.state == StepState.ACTIVE or not planned.writes)


def _check_prices(lease: RunLease, steps: list[Step], action_id: str) -> None:
    for step in steps:
        for chunk in pending_chunks(step, action=action_id):
            if why := stale_price(step, chunk, lease.setup.catalog, lease.workflow):
                lease.fail(step, why)
