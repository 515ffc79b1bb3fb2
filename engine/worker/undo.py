"""Plan an undo: the compensating actions of what another run has done, newest first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from engine.admission.holds import refusals
from engine.admission.known import freeze_known
from engine.admission.plans import estimate_of, planned_findings, put_to_policy, steps_for
from engine.admission.undo import compensation_of, undo, why_not_undo
from engine.core.data import Json, data_digest, printable
from engine.core.errors import Invalid
from engine.core.money import format_money
from engine.ledger.effects import discard_steps
from engine.ledger.ending import end_run
from engine.ledger.runs import update_run
from engine.models import Effect, EffectState, HoldKind, ItemState, Run, RunSource, RunState, Step
from engine.planning.calls import has_price
from engine.store.frozen import CHUNK, check_seals, load
from engine.store.keys import master_key
from engine.store.registry import Setup, catalog, changes, plan_here
from engine.store.repeats import NO_REPEATS
from engine.store.sources import cells_of, chosen, name_in
from engine.worker.lease import RunLease
from engine.workflow.parse import parse


def plan_undo(lease: RunLease, original: Run) -> None:
    """Give an undo its workflow, lists and plan. Nothing has been sent, so a try that was cut off starts afresh."""
    run = lease.run
    try:
        discard_steps(run, lambda: lease.commit("plan"))
        document, inputs, warnings, unpriced = _compensation(original)
        workflow = parse(document)
        planned = plan_here(workflow, inputs, submitter=run.submitter, name="", warnings=warnings)
        setup, steps = Setup(planned.plan), steps_for(run, workflow)
        if unset := setup.unset_secrets():
            raise Invalid(" ".join(unset))
        with lease.commit("plan"):
            Step.objects.bulk_create(steps)
        freeze_known(lease.key, workflow, planned, steps, setup.catalog, lambda: lease.commit("freeze"))
    except Invalid as invalid:
        with lease.commit("end") as run:
            return end_run(run, RunState.FAILED, f"The undo could not be planned, and nothing was sent. {invalid}")
    digests = {"workflow_digest": data_digest(workflow.document), "inputs_digest": data_digest(inputs)}
    findings = planned_findings(run, planned.plan, workflow, steps, setup.catalog)
    kind = "at_most" if any(earlier.has_written for earlier in original.undos.all()) else "exact"
    facts = {"undoing": {"kind": kind, "value": dict(unpriced)}} if unpriced else {}
    with lease.commit("plan") as run:
        RunSource.objects.filter(run=run).update(plan=planned.plan.to_json(), workflow=workflow.document, inputs=inputs)
        update_run(run, looking=False, estimate=estimate_of(planned.plan), **digests)
        return put_to_policy(run, planned.plan, steps, setup.bindings(), findings, NO_REPEATS, **facts)


def undo_on_failure(run: Run) -> None:
    """Ask for the undo of a workflow with `on_failure: undo`: once, and not if a person ended or narrowed its run."""
    stopped = any(hold.kind != HoldKind.FAILURES for hold in refusals(run))
    steps = list(run.steps.all())
    failed = (
        run.state == RunState.FAILED
        or any(step.tally.get(EffectState.FAILED) for step in steps if not step.within)
        or any(step.items.filter(state=ItemState.FAILED).exists() for step in steps if step.is_each)
    )
    if failed and not (stopped or run.undos.exists() or why_not_undo(run)):
        undo(run.id, by=run.submitter)


def _compensation(run: Run) -> tuple[Json, Json, list[str], Counter[str]]:
    """Build an undo's workflow, inputs and warnings, and sum the money that it undoes by calls with no price."""
    if run.erased_at:
        raise Invalid("The data of the run that it undoes has been erased.")
    plan, written = run.stored_plan(), parse(run.stored("workflow")).nodes
    nodes, inputs, warnings = list[Json](), dict[str, list[Json]](), list[str]()
    within, unpriced = dict[str, str](), Counter[str]()
    for step in reversed(run.steps.all()):
        planned = plan.node(step.node)
        if planned is None or not step.tally:
            continue
        calls, lasting = _undoing_calls(step, getattr(written[step.position], "show", ()), unpriced)
        for (action, undoer), rows in calls.items():
            name = f"undo_{len(nodes) + 1}"
            inputs[name], within[name] = rows, step.within
            nodes.append(
                {
                    "id": name,
                    "label": f"Undo {step.node}",
                    "type": "effect",
                    "action_id": undoer,
                    "connection": planned.uses[action],
                    "for_each": f"{{{{ctx.{name}}}}}",
                    "args": "{{ctx.item.args}}",
                    "show": [f"original.{column}" for column in rows[0]["original"]],
                    "once_key": "undo {{ctx.item.undoes}}",
                }
            )
        warnings += [f'{n:,} of node "{step.node}" ({action}) cannot be undone.' for action, n in lasting.items()]
        if unsettled := sum(step.tally.get(state, 0) for state in (EffectState.SETTLING, EffectState.UNKNOWN)):
            warnings.append(f'{unsettled:,} of node "{step.node}" are not settled, and this does not undo them.')
    if not nodes:
        raise Invalid(" ".join(["Nothing is left that can be undone.", *warnings]))
    drifted = changes(run.pins.latest("number").document, Setup(plan).bindings())
    warnings += [f"Since the run that this undoes: {change}" for change in drifted]
    document = {"title": f"Undo: {run.title}"[:200], "nodes": list(_item_by_item(nodes, inputs, within))}
    return document, inputs, warnings, unpriced


def _item_by_item(nodes: list[Json], inputs: dict[str, list[Json]], within: dict[str, str]) -> Iterator[Json]:
    """Join the nodes that undo several stages of one `each` into an `each`, so that an item stops where it fails."""
    for each, group in groupby(nodes, key=lambda node: within[node["id"]]):
        stages = list(group)
        if not each or len(stages) == 1:
            yield from stages
            continue
        name, items = f"{stages[0]['id']}_items", dict[int, Json]()
        for stage in stages:
            for row in inputs.pop(stage["id"]):
                item = items.setdefault(row["item"], {"original": row["original"]} | {one["id"]: [] for one in stages})
                item[stage["id"]].append({"undoes": row["undoes"], "args": row["args"]})
            stage["for_each"] = f"{{{{ctx.item.{stage['id']}}}}}"
            stage |= {"args": "{{ctx.subitem.args}}", "once_key": "undo {{ctx.subitem.undoes}}"}
        inputs[name] = [items[number] for number in sorted(items, reverse=True)]
        yield {"id": name, "label": f"Undo {each}", "type": "each", "for_each": f"{{{{ctx.{name}}}}}", "nodes": stages}


def _undoing_calls(
    step: Step, show: Sequence[str], unpriced: Counter[str]
) -> tuple[dict[tuple[str, str], list[Json]], Counter[str]]:
    """Group the compensating calls by action and undoing action, and count each action's writes that have none.

    The money of each write whose undoing action has no price is added to `unpriced`.
    """
    actions, key = catalog(), master_key()
    calls, lasting = defaultdict[tuple[str, str], list[Json]](list), Counter[str]()
    for start in reversed(range(0, step.list_length, CHUNK)):
        done = step.effects.filter(state=EffectState.SUCCEEDED, writes=True, index__range=(start, start + CHUNK - 1))
        check_seals(key, step, load(done))
        for effect in done.order_by("-index"):
            if opposite := compensation_of(effect, actions):
                row = {"undoes": effect.key, "args": opposite[1], "original": _as_known(effect, show)}
                calls[effect.action, opposite[0]].append(row | ({"item": effect.position} if step.within else {}))
                if (
                    (money := effect.money)
                    and (undoer := actions.get(opposite[0]))
                    and not has_price(undoer, money.currency)
                ):
                    unpriced[money.currency] += money.minor
            else:
                lasting[effect.action] += 1
    return calls, lasting


def _as_known(effect: Effect, show: Sequence[str]) -> dict[str, str]:
    """Say whose write is being undone, and of what amount: its own arguments may be only a provider's ids."""
    cells = cells_of(effect.source)
    known = chosen(cells, show) or {"name": name_in(cells)}
    known |= {"recipient": effect.recipient, "amount": format_money(*effect.money) if effect.money else ""}
    return {
        name: printable(cell, 200) for name, cell in known.items() if cell and name.isprintable() and len(name) < 100
    }
