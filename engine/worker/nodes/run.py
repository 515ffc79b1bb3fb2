"""Running one node. Each function returns once its step has ended, and can be entered again after any commit."""

from django.utils import timezone

from engine.admission.freezing import Freezer
from engine.core.errors import Invalid
from engine.core.values import in_node
from engine.models import EffectState, Step, StepState
from engine.planning.plan import NodePlan
from engine.worker.lease import RunLease, Suspend
from engine.worker.nodes.attempts import Tried, try_node
from engine.worker.sending import send_effects
from engine.worker.steps import close_step, fail_step, finish_with_output, set_state, skip_step
from engine.workflow.conditions import holds
from engine.workflow.nodes import CallNode, Node, TransformNode, WaitNode
from engine.workflow.transforms import run_transform
from engine.workflow.waits import wait_until


def run_node(lease: RunLease, step: Step, node: Node) -> None:
    if step.state == StepState.WAITING and not _is_wanted(lease, node):
        skip_step(lease, step)
    elif isinstance(node, CallNode):
        _call(lease, step, node)
    elif isinstance(node, TransformNode):
        _transform(lease, step, node)
    elif isinstance(node, WaitNode):
        _wait(lease, step, node)
    else:
        assert isinstance(node, Tried)
        try_node(lease, step, node)


def _is_wanted(lease: RunLease, node: Node) -> bool:
    if node.parent and any(step.node == node.parent and step.state == StepState.SKIPPED for step in lease.steps):
        return False
    try:
        return node.cond is None or holds(node.cond, lease.scope())
    except Invalid as error:
        raise in_node(node.id, error) from None


def _freeze(lease: RunLease, step: Step, node: CallNode, planned: NodePlan) -> None:
    freezer = Freezer(lease.key, step, lease.action(planned.action), planned.uses[planned.action])
    refill = step.list_length > 0 and lease.run.events.filter(kind="run.retry").exists()
    freezer.freeze_list(node, lease.scope(), lease.workflow.currency, lambda: lease.commit("freeze"), refill=refill)


def _call(lease: RunLease, step: Step, node: CallNode) -> None:
    planned = lease.node_plan(step)
    if step.state != StepState.ACTIVE:
        if not step.frozen:
            with lease.commit("node"):
                set_state(step, StepState.FREEZING)
            _freeze(lease, step, node, planned)
        with lease.commit("node"):
            set_state(step, StepState.ACTIVE)
    lease.drop_inputs()
    send_effects(lease, step, planned.action)
    state, error = EffectState.SUCCEEDED.value, ""
    if node.for_each is None:
        state, error = step.effects.values_list("state", "error").get(superseded=False)
    if state == EffectState.FAILED:
        fail_step(lease, step, f'node "{node.id}": {error}')
    with lease.commit("node") as run:
        close_step(run, step, StepState.SKIPPED if state == EffectState.SKIPPED else StepState.DONE)


def _transform(lease: RunLease, step: Step, node: TransformNode) -> None:
    if not step.output_seal:
        return finish_with_output(lease, step, run_transform(node, lease.scope()))
    with lease.commit("node") as run:  # its output was frozen with the plan
        return close_step(run, step, StepState.DONE)


def _wait(lease: RunLease, step: Step, node: WaitNode) -> None:
    if step.wait_until is None:
        step.wait_until = wait_until(node, lease.scope(), timezone.now())
        with lease.commit("node"):
            set_state(step, StepState.ACTIVE, "wait_until")
    if step.wait_until > timezone.now():
        raise Suspend(step.wait_until)
    finish_with_output(lease, step, {"until": step.wait_until.isoformat()})
