"""Run one node. Each function returns once its step has ended, and can be entered again after any commit.

A node that fails as a whole raises `Invalid`.
"""

from django.utils import timezone

from engine.core.errors import Invalid
from engine.ledger.effects import skip_pending
from engine.models import EffectState, Reason, Step, StepState
from engine.worker.gate import ask_about_bad_rows
from engine.worker.lease import RunLease, Suspend
from engine.worker.nodes.attempts import Tried, try_node
from engine.worker.nodes.each import run_each, skip_each
from engine.worker.nodes.programs import run_program
from engine.worker.recheck import Recheck
from engine.worker.rounds import RoundList
from engine.worker.sending import send_effects
from engine.workflow.dependencies import with_sources
from engine.workflow.nodes import CallNode, Node, ProgramNode, TransformNode, WaitNode
from engine.workflow.transforms import run_transform
from engine.workflow.waits import wait_until

_BEFORE_THE_RETRY = "it had already run on the results from before the retry, so what it does for the rest is missing."


def run_node(lease: RunLease, step: Step, node: Node) -> None:
    if step.state == StepState.WAITING and not lease.is_wanted(step):
        if step.is_each:
            skip_each(lease, step)
        else:
            _skip(lease, step, node)
    elif step.is_each:
        run_each(lease, step, run_node)
    elif isinstance(node, CallNode):
        _call(lease, step, node)
    elif isinstance(node, TransformNode):
        _transform(lease, step, node)
    elif isinstance(node, ProgramNode):
        run_program(lease, step)
    elif isinstance(node, WaitNode):
        _wait(lease, step, node)
    elif step.output_seal:  # a model, an agent or a task that ran in an earlier round
        sources = with_sources(node.reads, lease.workflow.nodes)
        missed = lease.node_plan(step).writes and _wrote_this_round(
            lease, [s for s in lease.steps if s.node in sources]
        )
        lease.move(step, StepState.DONE, error=_BEFORE_THE_RETRY if missed else step.error)
    else:
        assert isinstance(node, Tried)
        try_node(lease, step, node)


def _skip(lease: RunLease, step: Step, node: Node) -> None:
    """Skip a node whose condition does not hold. What it sent in an earlier round stays its output."""
    _skip_pending(lease, step, "The node's condition did not hold.")
    has_output = False
    if isinstance(node, CallNode) and step.round > 1 and step.list_length:
        listing = RoundList(lease, step, node)
        listing.read(wanted=False)
        listing.store({})
        has_output = step.effects.filter(state=EffectState.SUCCEEDED, writes=True).exists()
    lease.move(step, StepState.DONE if has_output else StepState.SKIPPED)


def _skip_pending(lease: RunLease, step: Step, why: str = "", **which: int) -> None:
    pending = step.effects.filter(state=EffectState.PENDING, **which)
    while step.list_length and pending.exists():
        with lease.commit("skip") as run:
            skip_pending(run, step, pending, Reason.NOT_REACHED, why)


def _call(lease: RunLease, step: Step, node: CallNode) -> None:
    action = lease.node_plan(step).action
    if step.state != StepState.ACTIVE:
        if not step.frozen:
            lease.move_later(step, StepState.FREEZING)
            if step.round == 1 or step.recheck:
                lease.freezer(step, action).freeze_list(node, lease.scope(fresh=step.recheck), lease.workflow.currency)
            else:
                _freeze_again(lease, step, node)
        lease.move_later(step, StepState.ACTIVE)
    lease.drop_inputs()
    if step.bad_rows and not (step.recheck or lease.action(action).writes):  # a write's gate asks, with its size
        ask_about_bad_rows(lease, step)
    send_effects(lease, step, action)
    state, error = EffectState.SUCCEEDED.value, ""
    if node.for_each is None and not lease.saw_all_succeed(step):
        state, error = step.effects.values_list("state", "error").get(superseded=False, position=0)
    if state == EffectState.FAILED:
        raise Invalid(f'node "{node.id}": {error}')
    move = lease.move_later if step is lease.steps[-1] and step.round == 1 else lease.move
    move(step, StepState.SKIPPED if state == EffectState.SKIPPED else StepState.DONE)


def _freeze_again(lease: RunLease, step: Step, node: CallNode) -> None:
    _skip_pending(lease, step, round__lt=step.round)  # the retry came before a worker had skipped them all
    listing = RoundList(lease, step, node)
    listing.read()
    if (unsent := listing.unsent()) and listing.freezer.action.writes:
        recheck = Recheck(listing, run_node)
        listing.store(recheck.verdicts(unsent), recheck.review)
    else:
        listing.store({call.position: "" for call in unsent})


def _transform(lease: RunLease, step: Step, node: TransformNode) -> None:
    if step.output_seal and step.round == 1:  # its output was frozen with the plan
        lease.move(step, StepState.DONE)
    else:
        lease.finish(step, run_transform(node, lease.scope(fresh=step.recheck)))


def _wait(lease: RunLease, step: Step, node: WaitNode) -> None:
    """Wait. A retry waits again only if it has sent something before this node, so that its items wait as long."""
    before = lease.steps[: step.position]
    if step.wait_until is None or (step.state == StepState.WAITING and _wrote_this_round(lease, before)):
        lease.move(step, StepState.ACTIVE, wait_until=wait_until(node, lease.scope(), timezone.now()))
    assert step.wait_until
    if step.wait_until > timezone.now():
        raise Suspend(step.wait_until)
    lease.finish(step, {"until": step.wait_until.isoformat()})


def _wrote_this_round(lease: RunLease, steps: list[Step]) -> bool:
    return lease.run.effects.filter(
        step__in=steps, writes=True, state=EffectState.SUCCEEDED, round=lease.run.round
    ).exists()
