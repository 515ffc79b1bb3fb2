"""Storing a node's rendered, priced items as effects. From then on its list is never fetched again."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import islice
from typing import Any

from engine.actions.catalog import Catalog
from engine.actions.protocol import Action
from engine.core import limits
from engine.core.data import Json, data_digest, dumps, printable, sorted_dumps
from engine.core.errors import Invalid, Problem
from engine.ledger.effects import add_effects
from engine.ledger.runs import append_event
from engine.models import Connection, Run, Step
from engine.planning.items import items, list_for
from engine.planning.plan import Item
from engine.planning.planner import Planned
from engine.planning.systems import action_of
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK, FrozenEffect, seal_prefix
from engine.store.once_keys import once_digest
from engine.store.records import output_seal
from engine.store.repeats import fingerprint
from engine.store.sources import stored_row
from engine.workflow.nodes import CallNode, Workflow
from engine.workflow.templates import Scope

Commit = Callable[[], AbstractContextManager[Run]]

_PROBLEMS_NAMED = 200


def row_digest(row: Any) -> str:
    """Name a list's row, so that two nodes can be seen to work on the same item. A lone call has no row."""
    return "" if row == {} else data_digest(row)[:16]


def in_chunks(node: CallNode, rendered: Iterator[Item | Problem]) -> Iterator[list[Item]]:
    """Yield the items in chunks until one is wrong, and then raise `Invalid` with every row that is."""
    problems, unnamed = list[Problem](), 0
    while chunk := list(islice(rendered, CHUNK)):
        problems += [entry for entry in chunk if isinstance(entry, Problem)]
        unnamed += len(problems[_PROBLEMS_NAMED:])
        del problems[_PROBLEMS_NAMED:]
        if not problems:
            yield [entry for entry in chunk if isinstance(entry, Item)]
    if problems:
        raise Invalid(problems + ([Problem(f'node "{node.id}"', f"and {unnamed:,} more.")] if unnamed else []))


class Freezer:
    """Makes one step's effects of one action. Each commit stores a chunk, so the work can be cut off anywhere."""

    def __init__(self, key: MasterKey, step: Step, action: Action, connection: str, commit: Commit) -> None:
        self._key, self._step, self.action, self._connection, self._commit = key, step, action, connection, commit
        self._prefix = seal_prefix(step)

    def freeze_list(self, node: CallNode, scope: Scope, currency: str) -> None:
        """Store a list for the first time, going on from where an earlier try stopped."""
        rows = list_for(node, scope)
        for chunk in in_chunks(node, self.render(node, scope, currency, rows, self._step.list_length)):
            self.store([self.new(item, item.position, rows[item.position]) for item in chunk], chunk)
        self.finish(len(rows))

    def render(
        self, node: CallNode, scope: Scope, currency: str, rows: Sequence[Any], start: int = 0
    ) -> Iterator[Item | Problem]:
        """Render rows, if they fit the limit on all of the run's arguments."""
        steps = Step.with_rechecks.filter(run=self._step.run_id)
        counted = steps if start else steps.exclude(pk=self._step.pk)
        used = sum(counted.values_list("argument_bytes", flat=True)) if len(rows) > 1 else 0
        return items(node, self.action, scope, currency, rows, start, used_bytes=used)

    def content_of(self, args: Json) -> str:
        """Digest what a call does. The digest is keyed, since it reaches the provider and outlives an erasure."""
        step = self._step
        return self._key.seal(f"content {step.recheck and step.round} {self.action.id} {sorted_dumps(args)}")

    def once_key_of(self, item: Item) -> str:
        return once_digest(self.action.id, self._connection, item.once_key)

    @cached_property
    def _occurrences(self) -> Counter[int]:
        first = self._step.effects.filter(generation=0).exclude(identity="")
        found = bulk.select(first, ["identity"]) if self._step.list_length else ()
        return Counter(int(identity[:16], 16) for (identity,) in found)

    def new(self, item: Item, index: int, row: Any) -> FrozenEffect:
        """Make an item's first effect. Its key comes from its content and occurrence, not from its place."""
        content = self.content_of(item.args)[:16]
        occurrence = self._occurrences[number := int(content, 16)]
        self._occurrences[number] += 1
        return self.make(item, index, 0, f"{content}-{occurrence}", row_digest(row), row)

    def make(self, item: Item, index: int, generation: int, identity: str, row: str, source: Any) -> FrozenEffect:
        """Make and seal an effect. `source` is the list's row that it is for, and `row` that row's digest."""
        action, node, (amount, currency) = self.action, self._step.node, item.money or (0, "")
        if amount > limits.SIGNED_INTEGER or index >= limits.NODE_ITEMS:
            cause = "the amount is too large." if index < limits.NODE_ITEMS else "its rounds have had too many items."
            raise Invalid([Problem(f'node "{node}", item {index}', cause, node)])
        once, args = self.once_key_of(item), dumps(item.args)
        effect = FrozenEffect(
            0, index, generation, identity, action.id, action.writes, item.units, amount, currency, once, args
        )
        effect.seal = effect.expected_seal(self._key, self._prefix)
        effect.position, effect.item, effect.recipient = item.position, row, printable(item.recipient, 200)
        effect.source = None if self._step.recheck else stored_row(source)
        effect.recipients = action.recipients(item.args)
        if action.writes and (amount or (unpriced_fields(action, item.args, item.money) and self._may_move_money)):
            effect.fingerprint = fingerprint(self._connection, action.id, amount, currency, item.args)
        return effect

    @cached_property
    def _may_move_money(self) -> bool:
        options = Connection.objects.filter(name=self._connection).values_list("options", flat=True).first()
        return may_move_money(self.action, options or {})

    def store(self, effects: Sequence[FrozenEffect], new: Iterable[Item] = ()) -> None:
        """Commit effects. `new` are their items that no approver can have seen, which change the list's digest."""
        step, shared = self._step, None
        for item in new:
            shared = item.args if shared is None else shared
            if shared:
                shared = {
                    name: value for name, value in shared.items() if name in item.args and item.args[name] == value
                }
        if shared is not None:
            constants = {name: data_digest(value) for name, value in shared.items()}
            step.constants = dict(constants.items() & (constants if step.constants is None else step.constants).items())
            step.list_digest = digest_after(step, "".join(effect.seal for effect in effects))
        step.gated_pin, step.list_length = 0, max(step.list_length, *(effect.index + 1 for effect in effects))
        step.argument_bytes += sum(len(effect.args) for effect in effects if not effect.generation)
        with self._commit() as run:
            add_effects(run, step, effects)
            step.save(update_fields=["constants", "list_digest", "list_length", "gated_pin", "argument_bytes"])

    def finish(self, length: int) -> None:
        step = self._step
        with self._commit() as run:
            step.frozen, step.output_length, step.list_length = True, length, max(step.list_length, length)
            step.save(update_fields=["frozen", "output_length", "list_length"])
            if not step.recheck:
                append_event(run, "node.frozen", node=step.node, length=length, list=step.list_digest)


def digest_after(step: Step, change: str) -> str:
    return hashlib.sha256((step.list_digest + change).encode()).hexdigest()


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
            freezer = Freezer(key, step, action_of(node, workflow, catalog), known.uses[known.action], commit)
            freezer.freeze_list(node, planned.scope, workflow.currency)
