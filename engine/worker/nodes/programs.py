"""The worker's part in a `program` node. The gateway makes each call's first try, and a worker does the rest."""

from dataclasses import replace
from datetime import timedelta

from django.db.models import Min, QuerySet
from django.utils import timezone

from engine.ledger.effects import skip_pending
from engine.ledger.runs import move_step
from engine.models import Effect, EffectState, Program, Reason, Step, StepState
from engine.models.holds import FailuresDetails
from engine.models.programs import refused_words
from engine.worker.dispatch import breaker
from engine.worker.dispatch.dispatcher import Dispatcher
from engine.worker.gate import demand_of
from engine.worker.lease import RunLease, Suspend
from engine.worker.sending import ask_about_unknowns
from engine.workflow.nodes import EntryNode, Listing

_WHILE_IT_RUNS = timedelta(seconds=3)  # the gateway may die with a call in flight, and then nobody wakes the run
_WHILE_CALLS_END = timedelta(seconds=0.25)


def run_program(lease: RunLease, step: Step) -> None:
    """Return once the program has finished and every call of it is final."""
    entries, asked = _await_finish(lease, step), Program.objects.get(step=step).writes_asked_for()
    for entry in entries:
        why = "The program was refused, and did not ask again."
        _skip(lease, entry, asked.filter(step=entry), Reason.NOT_REACHED, why)
        _skip(lease, entry, entry.effects.all())
    refused = asked.filter(state=EffectState.SKIPPED, reason=Reason.NOT_REACHED).count()
    with lease.commit("node") as run:
        for entry in entries:
            move_step(run, entry, StepState.DONE, round=run.round)
        move_step(run, step, StepState.DONE, round=run.round, error=refused_words(refused) if refused else "")


def rehearse(lease: RunLease, step: Step) -> None:
    """Return once the rehearsal is over, with its lists frozen and given to the workflow that is planned next."""
    entries, listings = _await_finish(lease, step), {}
    start = Program.objects.get(step=step).start
    for entry in entries:
        dropped = entry.calls.filter(answered_in__lt=start)  # only an earlier start of the rehearsal made these
        _skip(lease, entry, entry.effects.filter(index__in=dropped.values("index")))
        with lease.commit("freeze"):
            dropped.delete()
            entry.calls.update(key="", status=None, body=b"")
        if lease.node_plan(entry).writes:
            entry.refresh_from_db()
            demand, waiting = demand_of(lease, entry), entry.effects.filter(state=EffectState.PENDING)
            actions = frozenset(waiting.values_list("action", flat=True).distinct())
            listings[entry.node] = Listing(actions, demand.size, demand.largest, demand.unpriced)
            if not entry.frozen:
                lease.freezer(entry, lease.node_plan(entry).action).finish(entry.list_length)
    nodes = (replace(n, listing=listings.get(n.id)) if isinstance(n, EntryNode) else n for n in lease.workflow.nodes)
    lease.workflow = replace(lease.workflow, nodes=tuple(nodes))


def _await_finish(lease: RunLease, step: Step) -> list[Step]:
    entries = [
        each for each in lease.steps if each.is_entry and lease.workflow.nodes[each.position].parent == step.node
    ]
    if step.state == StepState.WAITING:
        for entry in entries:
            lease.enter(entry)
        with lease.commit("node") as run:
            Program.objects.get_or_create(step=step)
            for each in [step, *entries]:
                move_step(run, each, StepState.ACTIVE)
    program = Program.objects.get(step=step)  # read first: once it has finished, the gateway starts nothing
    for entry in entries:
        _follow(lease, entry)
    effects, now = Effect.objects.filter(step__in=entries), timezone.now()
    dues = [now + _WHILE_IT_RUNS] if program.key_hash else []
    if program.finished and effects.filter(state=EffectState.SENDING).exists():
        dues.append(now + _WHILE_CALLS_END)
    if due_at := effects.filter(due_at__isnull=False).aggregate(first=Min("due_at"))["first"]:
        dues.append(max(due_at, now + _WHILE_CALLS_END))
    if dues or not program.finished:
        raise Suspend(min(dues, default=max(lease.pin.expires_at, now + _WHILE_IT_RUNS)))
    return entries


def _follow(lease: RunLease, entry: Step) -> None:
    """Resend, look up or follow what the gateway has handed over, and ask about what that cannot settle."""
    if breaker.tripped(entry.recent):
        failed, of = entry.recent.count("x"), len(entry.recent)
        reason = f"{failed} of the program's last {of} calls failed or ended in doubt, so its next ones are refused."
        lease.hold(entry, reason, FailuresDetails(failed, of))
    if entry.list_length and lease.node_plan(entry).writes:
        for action_id in set(entry.effects.filter(due_at__lte=timezone.now()).values_list("action", flat=True)):
            Dispatcher(lease, entry, action_id, may_send=True).run()
        ask_about_unknowns(lease, entry, may_resend=True)


def _skip(
    lease: RunLease,
    entry: Step,
    effects: QuerySet[Effect],
    reason: Reason = Reason.NO_LONGER_WANTED,
    why: str = "The program did not ask for it again.",
) -> None:
    while effects.filter(state=EffectState.PENDING).exists():
        with lease.commit("skip") as run:
            entry.read_meter()
            skip_pending(run, entry, effects, reason, why)
