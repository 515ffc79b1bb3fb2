"""Store a node's rendered, priced items as effects. From then on its list is never fetched again."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from engine.actions.lowering import with_amount
from engine.actions.protocol import Action, BadArgument
from engine.admission.matching import Earlier
from engine.core import limits
from engine.core.data import Json, data_digest, dumps, printable, sorted_dumps
from engine.core.errors import Invalid, Problem
from engine.core.sizes import Money
from engine.core.values import at_node
from engine.ledger.effects import add_effects
from engine.ledger.runs import append_event
from engine.models import Connection, Effect, Reason, Run, Step
from engine.planning.items import BadRow, items, list_for
from engine.planning.plan import Item, OnceKeys
from engine.planning.unpriced import may_move_money, unpriced_fields
from engine.sealing.keys import MasterKey
from engine.store import bulk
from engine.store.frozen import CHUNK, FrozenEffect, original_of, seal_prefix
from engine.store.once_keys import once_digests, own_keys
from engine.store.repeats import fingerprint
from engine.store.sources import stored_row
from engine.workflow.nodes import CallNode
from engine.workflow.templates import Scope

Commit = Callable[[], AbstractContextManager[Run]]

_ABOUT_THE_LIST = ("constants", "list_digest", "list_length", "gated_pin", "argument_bytes", "bad_rows", "review")
_EARLIER = (
    *("id", "index", "generation", "identity", "round", "state", "reason", "position", "item", "recipient"),
    *("once_key", "args", "original"),
)


def row_digest(row: Any) -> str:
    """Hash a list's row, so that two nodes can be seen to work on the same item. A lone call has no row."""
    return "" if row == {} else data_digest(row)[:16]


def in_chunks(rendered: Iterator[Item | Problem]) -> Iterator[list[Item]]:
    """Yield the items in chunks, a bad row as one that makes no call. Raises `Invalid` for any other mistake."""
    while chunk := list(islice(rendered, CHUNK)):
        if problems := [entry for entry in chunk if not isinstance(entry, Item | BadRow)]:
            raise Invalid(problems)
        yield [
            Item(entry.position, {}, 0, None, "", fault=str(entry)) if isinstance(entry, BadRow) else entry
            for entry in chunk
            if isinstance(entry, Item | BadRow)
        ]


class Freezer:
    """Makes one step's effects of one action. Each commit stores a chunk, so the work can be cut off anywhere."""

    def __init__(self, key: MasterKey, step: Step, action: Action, connection: str, commit: Commit) -> None:
        self._key, self._step, self.action, self._connection, self._commit = key, step, action, connection, commit
        self._prefix = seal_prefix(step)

    @property
    def step(self) -> Step:
        return self._step

    def freeze_list(self, node: CallNode, scope: Scope, currency: str) -> None:
        """Store a list for the first time, going on from where an earlier try stopped."""
        rows = list_for(node, scope)
        for chunk in in_chunks(self.render(node, scope, currency, rows, self._step.list_length)):
            self.store([self.new(item, item.position, rows[item.position]) for item in chunk], chunk)
        self.finish(len(rows))

    def render(
        self, node: CallNode, scope: Scope, currency: str, rows: Sequence[Any], start: int = 0
    ) -> Iterator[Item | Problem]:
        """Render rows, if they fit the limit on all of the run's arguments."""
        steps = Step.with_rechecks.filter(run=self._step.run_id)
        counted = steps if start or node.stage else steps.exclude(pk=self._step.pk)
        used = sum(counted.values_list("argument_bytes", flat=True)) if len(rows) > 1 else 0
        return items(node, self.action, scope, currency, rows, start, used_bytes=used)

    def content_of(self, args: Json) -> str:
        """Digest what a call does. The digest is keyed, since it reaches the provider and outlives an erasure."""
        step = self._step
        return self._key.seal(f"content {step.recheck and step.round} {self.action.id} {sorted_dumps(args)}")

    def key_digests(self, keys: OnceKeys) -> str:
        return once_digests(self.action.id, self._connection, keys)

    def moves_money(self, item: Item) -> bool:
        """Whether a call has a price, or may move money that has none."""
        if item.money and item.money.minor:
            return self.action.writes
        return self.action.writes and bool(unpriced_fields(self.action, item.args, item.money)) and self._may_move_money

    @cached_property
    def _occurrences(self) -> Counter[int]:
        first = self._step.effects.filter(generation=0).exclude(identity="")
        found = bulk.select(first, ["identity"]) if self._step.list_length else ()
        return Counter(int(identity[:16], 16) for (identity,) in found)

    def new(self, item: Item, index: int, row: Any, row_text: str = "") -> FrozenEffect:
        """Make an item's first effect. Its key comes from its content and occurrence, not from its place."""
        content = self.content_of(item.args)[:16]
        occurrence = self._occurrences[number := int(content, 16)]
        self._occurrences[number] += 1
        return self.make(item, index, 0, f"{content}-{occurrence}", row_digest(row), stored_row(row, row_text))

    def make(
        self, item: Item, index: int, generation: int, identity: str, row: str, source: str | None
    ) -> FrozenEffect:
        """Make and seal an effect. `source` is the text of the row that it is for, and `row` that row's digest."""
        action, node, (amount, currency) = self.action, self._step.node, item.money or (0, "")
        if amount > limits.SIGNED_INTEGER or index >= limits.NODE_ITEMS:
            cause = "the amount is too large." if index < limits.NODE_ITEMS else "its rounds have had too many items."
            raise Invalid([Problem(f'node "{node}", item {index}', cause, node)])
        once, args = self.key_digests(item.once_keys), dumps(item.args)
        if item.stands_in_for:
            once += "+" + " ".join(item.stands_in_for)
        effect = FrozenEffect(
            0, index, generation, identity, action.id, action.writes, item.units, amount, currency, once, args
        )
        effect.seal = effect.expected_seal(self._key, self._prefix)
        effect.position, effect.item, effect.recipient = item.position, row, printable(item.recipient, 200)
        effect.source = None if self._step.recheck else source
        if item.fault:
            effect.reason, effect.error = Reason.BAD_ROW, printable(item.fault)
            return effect
        effect.recipients = action.recipients(item.args)
        if self.moves_money(item):
            effect.fingerprint = fingerprint(self._connection, action.id, amount, currency, item.args)
            effect.lowered_fingerprint = item.counts_as
        return effect

    def earlier(self, effects: QuerySet[Effect]) -> Iterator[Earlier]:
        """Read effects of earlier rounds, to match them. One whose amount was lowered goes by what its list asks."""
        for *row, once_key, args, original in bulk.select(effects, _EARLIER):
            asked = json.loads(original)["args"] if original else json.loads(args)
            yield Earlier._make([*row, self.content_of(asked) + own_keys(once_key)])

    def asked(self, item: Item) -> str:
        """Give the content by which a list's call is matched with an earlier effect."""
        return self.content_of(item.args) + self.key_digests(item.once_keys)

    def renew(self, was: Earlier, item: Item, row: Any, lowered: Mapping[int, int]) -> FrozenEffect:
        """Make an item's next generation, for no more than an approver lowered it to."""
        most, asked, original = lowered.get(was.number), item, None
        if most and item.money and item.money.minor > most:
            money, original = Money(most, item.money.currency), original_of(item.money.minor, item.args)
            try:
                item = item._replace(args=with_amount(self.action, item.args, money), money=money)
            except BadArgument as error:
                raise Invalid(
                    [at_node(self._step.node, f"{error.cause}.", f"item {was.number + 1}", error.name)]
                ) from None
        effect = self.make(item, was.number, was.generation + 1, was.identity, row_digest(row), stored_row(row))
        if original and asked.money:
            effect.original, effect.lowered_fingerprint = original, item.counts_as or effect.fingerprint
            effect.fingerprint = fingerprint(self._connection, self.action.id, *asked.money, asked.args)
        return effect

    def withdraw(self, failures: Sequence[Earlier]) -> list[FrozenEffect]:
        """Make the next generation of failures that are no longer wanted, which says so."""
        effects = []
        for was in Effect.objects.filter(id__in=[each.id for each in failures]):
            item = Item(was.position or 0, was.args, was.units, was.money, was.recipient)
            effect = self.make(item, was.index, was.generation + 1, was.identity, was.item, stored_row(was.source))
            effect.reason, effect.original = Reason.NO_LONGER_WANTED, was.original and original_of(**was.original)
            effects.append(effect)
        return effects

    @cached_property
    def _may_move_money(self) -> bool:
        options = Connection.objects.filter(name=self._connection).values_list("options", flat=True).first()
        return may_move_money(self.action, options or {})

    def store(self, effects: Sequence[FrozenEffect], new: Sequence[Item] = ()) -> None:
        """Commit effects. `new` are their items that no approver can have seen, which change the list's digest."""
        step, shared = self._step, None
        for item in (item for item in new if not item.fault):
            shared = item.args if shared is None else shared
            if shared:
                shared = {
                    name: value for name, value in shared.items() if name in item.args and item.args[name] == value
                }
        if shared is not None:
            constants = {name: data_digest(value) for name, value in shared.items()}
            step.constants = dict(constants.items() & (constants if step.constants is None else step.constants).items())
        if new:
            step.bad_rows += sum(bool(item.fault) for item in new)
            step.list_digest = digest_after(step, "".join(effect.seal for effect in effects))
        step.gated_pin, step.list_length = 0, max(step.list_length, *(effect.index + 1 for effect in effects))
        step.argument_bytes += sum(len(effect.args) for effect in effects if not effect.generation)
        with self._commit() as run:
            add_effects(run, step, effects, _ABOUT_THE_LIST)

    def finish(self, length: int) -> None:
        step = self._step
        with self._commit() as run:
            step.frozen, step.output_length, step.list_length = True, length, max(step.list_length, length)
            step.save(update_fields=["frozen", "output_length", "list_length"])
            if not step.recheck:
                append_event(run, "node.frozen", node=step.node, length=length, list=step.list_digest)


def ask_for_review(step: Step, review: str) -> None:
    """Change a list's digest, so that no approval from before covers it."""
    step.review, step.list_digest = review, digest_after(step, f"round {step.round}")
    step.save(update_fields=["review", "list_digest"])


def digest_after(step: Step, change: str) -> str:
    return hashlib.sha256((step.list_digest + change).encode()).hexdigest()
