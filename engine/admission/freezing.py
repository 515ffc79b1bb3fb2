"""Storing a node's rendered, priced items as pending effects. From then on the list is never fetched again."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import islice

from engine.actions.catalog import Catalog
from engine.actions.protocol import Action
from engine.core import limits
from engine.core.data import data_digest, dumps, printable
from engine.core.errors import Invalid, Problem
from engine.ledger.runs import append_event
from engine.models import Effect, EffectState, Run, Step
from engine.planning.items import items, list_for
from engine.planning.plan import Item
from engine.planning.planner import Planned
from engine.planning.systems import action_of
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK, INSERTED_COLUMNS, FrozenEffect, seal_prefix
from engine.store.records import output_seal
from engine.workflow.nodes import CallNode, Workflow
from engine.workflow.templates import Scope

Commit = Callable[[], AbstractContextManager[Run]]

_PROBLEMS_NAMED = 200


class Freezer:
    def __init__(self, key: MasterKey, step: Step, action: Action, connection: str) -> None:
        self._key, self._step, self._action, self._connection = key, step, action, connection

    def freeze_list(self, node: CallNode, scope: Scope, currency: str, commit: Commit, *, refill: bool = False) -> None:
        """Carries on from where an earlier try stopped. Raises `Invalid` with every row that cannot be priced.

        To `refill` is to go through the whole list again, for the items that were null before a retry.
        """
        step, rows = self._step, list_for(node, scope)
        taken = {index for (index,) in bulk.select(step.effects.all(), ["index"])} if refill else set()
        stream = items(node, self._action, scope, currency, rows, 0 if refill else step.list_length)
        problems: list[Problem] = []
        unnamed = 0
        while chunk := list(islice(stream, CHUNK)):
            problems += [entry for entry in chunk if isinstance(entry, Problem)]
            unnamed += len(problems[_PROBLEMS_NAMED:])
            del problems[_PROBLEMS_NAMED:]
            if not problems and (fresh := [e for e in chunk if isinstance(e, Item) and e.position not in taken]):
                prepared = self.prepare(fresh)
                with commit():
                    self.store(prepared)
        if problems:
            raise Invalid(problems + ([Problem(f'node "{node.id}"', f"and {unnamed:,} more.")] if unnamed else []))
        with commit() as run:
            step.frozen, step.list_length = True, len(rows)
            step.save(update_fields=["frozen", "list_length"])
            append_event(run, "node.frozen", node=step.node, length=len(rows), list=step.list_digest)

    def prepare(self, chunk: Sequence[Item]) -> list[bulk.Row]:
        """The slow half, done outside the transaction. It moves the step on in memory; `store` makes that true."""
        step, action, prefix = self._step, self._action, seal_prefix(self._step)
        writes, shared = action.writes, dict(chunk[0].args)
        running = hashlib.sha256(step.list_digest.encode())
        rows: list[bulk.Row] = []
        for index, args, units, money, recipient, once_key in chunk:
            amount, currency = money or (0, "")
            if amount > limits.SIGNED_INTEGER:
                raise Invalid([Problem(f'node "{step.node}", item {index}', "the amount is too large.", step.node)])
            once = "" if once_key is None else data_digest([action.id, self._connection, once_key])
            effect = FrozenEffect(0, index, 0, action.id, writes, units, amount, currency, once, dumps(args))
            effect.seal = effect.expected_seal(self._key, prefix)
            running.update(effect.seal.encode())
            rows.append(effect.as_new_row(step, printable(recipient, 200)))
            if shared:
                shared = {name: value for name, value in shared.items() if name in args and args[name] == value}
        constants = {name: data_digest(value) for name, value in shared.items()}
        step.constants = constants if step.constants is None else dict(constants.items() & step.constants.items())
        step.list_digest, step.gated_pin = running.hexdigest(), 0
        step.list_length = max(step.list_length, chunk[-1].position + 1)  # undo and erasure look no further than this
        if writes:
            step.tally = step.tally | {EffectState.PENDING: step.tally.get(EffectState.PENDING, 0) + len(rows)}
        return rows

    def store(self, prepared: Sequence[bulk.Row]) -> None:
        bulk.insert(Effect, INSERTED_COLUMNS, prepared)
        self._step.save(update_fields=["constants", "list_digest", "list_length", "gated_pin", "tally"])


def freeze_known(
    key: MasterKey, workflow: Workflow, planned: Planned, steps: Sequence[Step], catalog: Catalog, commit: Commit
) -> None:
    """Store what the plan already knows: transforms' outputs, and the lists that approvers will see."""
    for step, node in zip(steps, workflow.nodes, strict=True):
        known = planned.plan.node(node.id)
        if step.ended_at or step.frozen or step.output_seal or node.id in planned.skipped:
            continue
        if node.id in planned.outputs:
            output = planned.outputs[node.id]
            step.output_seal = output_seal(key, step, output)
            with commit():
                Step.objects.filter(pk=step.pk).update(output=output, output_seal=step.output_seal)
        elif isinstance(node, CallNode) and known and known.frozen and known.writes:
            freezer = Freezer(key, step, action_of(node, workflow, catalog), known.uses[known.action])
            freezer.freeze_list(node, planned.scope, workflow.currency, commit)
