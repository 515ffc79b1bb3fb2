"""Running one node. Each function returns once its step has ended, and can be entered again after any commit."""

from django.utils import timezone

from engine.core.errors import Invalid
from engine.core.values import in_node
from engine.models import EffectState, Step, StepState
from engine.planning.plan import NodePlan
from engine.runtime.autonomy.trying import Tried, try_node
from engine.runtime.freezing import Freezer
from engine.runtime.sending import send_effects
from engine.runtime.steps import close_step, fail_step, finish_with_output, set_state, skip_step
from engine.runtime.work import Suspend, Work
from engine.workflow.conditions import holds
from engine.workflow.nodes import CallNode, Node, TransformNode, WaitNode
from engine.workflow.transforms import run_transform
from engine.workflow.waits import wait_until


def run_node(work: Work, step: Step, node: Node) -> None:
    if step.state == StepState.WAITING and not _is_wanted(work, node):
        skip_step(work, step)
    elif isinstance(node, CallNode):
        _call(work, step, node)
    elif isinstance(node, TransformNode):
        _transform(work, step, node)
    elif isinstance(node, WaitNode):
        _wait(work, step, node)
    else:
        assert isinstance(node, Tried)
        try_node(work, step, node)


def _is_wanted(work: Work, node: Node) -> bool:
    if node.parent and any(step.node == node.parent and step.state == StepState.SKIPPED for step in work.steps):
        return False
    try:
        return node.cond is None or holds(node.cond, work.scope())
    except Invalid as error:
        raise in_node(node.id, error) from None


def _freeze(work: Work, step: Step, node: CallNode, planned: NodePlan) -> None:
    freezer = Freezer(work.key, step, work.action(planned.action), planned.uses[planned.action])
    refill = step.list_length > 0 and work.run.events.filter(kind="run.retry").exists()
    freezer.freeze_list(node, work.scope(), work.workflow.currency, lambda: work.commit("freeze"), refill=refill)


def _call(work: Work, step: Step, node: CallNode) -> None:
    planned = work.node_plan(step)
    if step.state != StepState.ACTIVE:
        if not step.frozen:
            with work.commit("node"):
                set_state(step, StepState.FREEZING)
            _freeze(work, step, node, planned)
        with work.commit("node"):
            set_state(step, StepState.ACTIVE)
    work.drop_inputs()
    send_effects(work, step, planned.action)
    state, error = EffectState.SUCCEEDED.value, ""
    if node.for_each is None:
        state, error = step.effects.values_list("state", "error").get(superseded=False)
    if state == EffectState.FAILED:
        fail_step(work, step, f'node "{node.id}": {error}')
    with work.commit("node") as run:
        close_step(run, step, StepState.SKIPPED if state == EffectState.SKIPPED else StepState.DONE)


def _transform(work: Work, step: Step, node: TransformNode) -> None:
    if not step.output_seal:
        return finish_with_output(work, step, run_transform(node, work.scope()))
    with work.commit("node") as run:  # its output was frozen with the plan
        return close_step(run, step, StepState.DONE)


def _wait(work: Work, step: Step, node: WaitNode) -> None:
    if step.wait_until is None:
        step.wait_until = wait_until(node, work.scope(), timezone.now())
        with work.commit("node"):
            set_state(step, StepState.ACTIVE, "wait_until")
    if step.wait_until > timezone.now():
        raise Suspend(step.wait_until)
    finish_with_output(work, step, {"until": step.wait_until.isoformat()})
